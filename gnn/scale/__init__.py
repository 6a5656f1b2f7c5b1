"""Support for long or large training jobs: memory plans, mini-batches, process groups and checkpoints."""
