"""The popularity of each target over time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nodelore.gnn.recommendation.history import Histories

_WINDOWS = {"short": 0.01, "long": 0.08}
"""Durations, as fractions of the time span of the training edges."""


@dataclass(frozen=True, eq=False)
class Trends:
    """Counts the links in `histories` within windows that are fractions of `time_span`."""

    histories: Histories
    time_span: float

    @cached_property
    def _ages(self) -> np.ndarray:
        """The time since each link, at the latest link and in units of `time_span`."""
        return (self.latest_time - self.histories.times) / self.time_span

    @cached_property
    def latest_time(self) -> float:
        return self.histories.times.max() if len(self.histories.times) else 0.0

    @cached_property
    def _target_features(self) -> dict[str, np.ndarray]:
        targets, target_count = self.histories.targets, self.histories.target_count
        counts = {
            name: np.bincount(targets, np.exp(-self._ages / size), target_count) for name, size in _WINDOWS.items()
        }
        ages = np.zeros(target_count)
        np.maximum.at(ages, targets, self._ages)
        return {f"trend.{name}": values for name, values in counts.items()} | {"target.age": ages}

    @cached_property
    def order(self) -> np.ndarray:
        """The targets, in descending order of their recent links."""
        return np.argsort(-self._target_features["trend.short"], kind="stable")

    @cached_property
    def _link_counts(self) -> np.ndarray:
        return np.bincount(self.histories.targets, minlength=self.histories.target_count)

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.sort(_encode_keys(self.histories.targets, self._ages))

    def compute_features(self, histories: Histories, rows: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
        """Return the features of the pairs of `rows` of `histories` and `targets`.

        `period.*` counts the target's links in a window that ends at the source's latest link.
        """
        idle_times = np.nan_to_num((self.latest_time - histories.latest_times) / self.time_span).clip(0)[rows]
        features = {name: values[targets] for name, values in self._target_features.items()}
        start_indices = np.searchsorted(self._keys, _encode_keys(targets, idle_times))
        for name, size in _WINDOWS.items():
            stop_indices = np.searchsorted(self._keys, _encode_keys(targets, idle_times + size), "right")
            features[f"period.{name}"] = stop_indices - start_indices
        features["target.period_fraction"] = features["period.long"] / self._link_counts[targets].clip(1)
        return features | {"source.idle_time": idle_times}


def _encode_keys(targets: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Return floats that sort by `targets`, and then by the non-negative `ages`."""
    return targets + ages / (1 + ages)
