"""Strategies that assign nodes and edges to the training, validation and test sets."""
