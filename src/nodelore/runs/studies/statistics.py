"""The confidence interval of the difference between two scores on the same examples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class ScoreDifference:
    """The field names are keys of comparison.json."""

    mean: float
    low: float
    high: float
    noise: bool
    """Whether the interval contains zero."""


def compute_paired_difference(
    differences: Sequence[np.ndarray], split_overlap: float, is_bounded: bool = True
) -> ScoreDifference:
    """Estimate the mean difference between two configs. The interval covers example sampling and training variance.

    Args:
        differences: One array of shape [seeds, examples] per split. A row's mean is that run's difference in score.
        split_overlap: The fraction of one split's examples that another also has. These are not independent.
        is_bounded: Whether the scores are in [0, 1], unlike R².
    """
    split_count, (seed_count, example_count) = len(differences), differences[0].shape
    split_means = np.array([split.mean() for split in differences])
    mean = float(split_means.mean())
    if min(split.shape[1] for split in differences) < 2:
        return ScoreDifference(mean, -1.0, 1.0, noise=True)
    split_variance = np.mean([split.mean(0).var(ddof=1) / split.shape[1] for split in differences])
    sampling_variance = split_variance * (split_overlap + (1 - split_overlap) / split_count)

    # Part of the variance between runs comes from their examples and is counted above. Only the rest is added.
    run_means, training_variance = split_means if split_count > 1 else differences[0].mean(1), 0.0
    if len(run_means) > 1:
        explained_variance = (
            split_variance * (1 - split_overlap)
            if split_count > 1
            else differences[0].var(0, ddof=1).mean() / example_count
        )
        training_variance = max(0.0, run_means.var(ddof=1) - explained_variance) / len(run_means)

    if (variance := sampling_variance + training_variance) == 0:
        margin = 3 / example_count  # The rule of three, for a disagreement that was never observed.
    else:
        degrees_of_freedom = variance**2 / (  # Welch-Satterthwaite
            sampling_variance**2 / (example_count - 1) + training_variance**2 / max(1, len(run_means) - 1)
        )
        margin = float(stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, degrees_of_freedom) * np.sqrt(variance))
        # A continuity correction of one score step, not the usual half, so that a few examples are never significant.
        margin += 1 / (example_count * seed_count * split_count)
    bound = 1.0 if is_bounded else np.inf
    return ScoreDifference(mean, max(-bound, mean - margin), min(bound, mean + margin), noise=abs(mean) <= margin)
