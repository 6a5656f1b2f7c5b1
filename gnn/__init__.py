"""Models, their kernels, tasks and the training pipeline."""
