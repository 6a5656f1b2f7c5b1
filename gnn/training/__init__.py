"""The training pipeline. Each stage returns a frozen value for the next, and `job.fit` runs them in order.

1. `plan.plan_training` resolves the settings and the memory plan: `TrainingPlan`.
2. `batches.build_batches` prepares one split of every graph: `SplitBatches`.
3. `loop.train_networks` runs one `Trainer` per seed: `TrainedSplit`.
4. `ensemble.fit_ensemble` calibrates or ensembles each network, and predicts: `EnsembledSplit`.
5. `evaluation.summarize_scores` aggregates all splits and seeds: `Evaluation`.

This module imports nothing, so that `keys` can be imported without torch.
"""
