"""Tasks: the examples, head and inference of each prediction level."""
