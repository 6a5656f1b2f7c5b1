"""Time and peak memory of every command, Python entry point, flow, featurizer, model and task, at two sizes."""
