"""Splits that train on the past and evaluate on the future."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.graph_config import FewShotSplit, FractionSplit
from nodelore.pipeline.splitters.base import Examples
from nodelore.pipeline.splitters.few_shot import FewShotSplitter
from nodelore.pipeline.splitters.sampling import find_nearest_ends


@dataclass(frozen=True)
class ChronologicalSplitter:
    """Assigns the earliest examples to training and the latest to testing. There is one split, whatever `repeats`."""

    config: FractionSplit | FewShotSplit

    def assign_roles(self, examples: Examples) -> np.ndarray:
        """Return int8 [1, examples] of `SplitRole`. A few-shot split takes its shots from the default periods."""
        assert examples.strata is not None and examples.times is not None
        config = self.config if isinstance(self.config, FractionSplit) else FractionSplit()
        rows, roles = np.flatnonzero(examples.strata >= 0), np.zeros((1, len(examples.strata)), np.int8)
        times = start_times = examples.times[rows]
        if examples.group_ids is not None:
            start_times = compute_start_times(times, examples.group_ids[rows])
        cutoffs = find_cutoffs(start_times, (config.train, config.val, config.test))
        roles[0, rows] = assign_periods(times, start_times, cutoffs)
        return (
            roles
            if isinstance(self.config, FractionSplit)
            else FewShotSplitter(self.config).limit_roles(roles, examples)
        )


def compute_start_times(times: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each of `times`, the earliest time of its entry of `groups`. A missing time is the earliest."""
    group_indices = np.unique(groups, return_inverse=True)[1]
    start_times = np.full(len(times), np.inf)
    np.minimum.at(start_times, group_indices, np.where(np.isnan(times), -np.inf, times))
    return start_times[group_indices]


def find_cutoffs(times: np.ndarray, fractions: Sequence[float]) -> np.ndarray:
    """Return the times [3] at which the training, validation and test periods end, exclusively.

    Equal `times` stay in one period, so the sizes approximate `fractions`. Missing times are not counted.

    Raises:
        DataError: If there are fewer distinct `times` than positive `fractions`.
    """
    distinct, counts = np.unique(times[np.isfinite(times)], return_counts=True)
    is_required = np.array(fractions) > 0
    if len(distinct) < is_required.sum():
        raise DataError(
            f"A chronological split needs {is_required.sum()} distinct times, but the examples start at only "
            f"{len(distinct)}. Use a finer time column, give a split column, or set time: false."
        )
    return np.append(distinct, np.inf)[find_nearest_ends(counts, np.cumsum(fractions) * counts.sum())]


def assign_periods(times: np.ndarray, start_times: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
    """Return the int8 `SplitRole` of each of `times`, given the `cutoffs` from `find_cutoffs`.

    An example without a time is for training. One whose group has `start_times` in an earlier period is unused.
    """
    roles = np.array([SplitRole.TRAIN, SplitRole.VAL, SplitRole.TEST, SplitRole.UNUSED], np.int8)
    periods, start_periods = (
        np.searchsorted(cutoffs, np.where(np.isnan(values), -np.inf, values), "right")
        for values in (times, start_times)
    )
    return roles[np.where(periods == start_periods, periods, -1)]
