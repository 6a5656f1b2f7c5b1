"""A run: its config, its steps, its storage and inference with its model."""
