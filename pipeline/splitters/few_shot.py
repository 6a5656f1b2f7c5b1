"""Random splits with a fixed number of training examples per stratum."""

from dataclasses import dataclass

import numpy as np

from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.graph_config import FewShotSplit
from nodelore.pipeline.splitters.base import Examples
from nodelore.pipeline.splitters.sampling import RandomSplitter


@dataclass(frozen=True)
class FewShotSplitter(RandomSplitter):
    """Assigns `shots` examples of each stratum to training, `val` to validation and the rest to testing."""

    config: FewShotSplit

    def limit_roles(self, roles: np.ndarray, examples: Examples) -> np.ndarray:
        """Mark as unused, in place, the training and validation `examples` in `roles` beyond the configured counts."""
        assert examples.strata is not None
        strata = examples.strata
        limits = np.diff(self._compute_boundaries(np.bincount(strata[strata >= 0])), prepend=0)
        for repeat, split in enumerate(roles):
            order = self._shuffle_keys(examples.keys, repeat)
            order = order[np.argsort(strata[order], kind="stable")]
            for index, role in enumerate((SplitRole.TRAIN, SplitRole.VAL)):
                rows = order[split[order] == role]
                ranks = np.arange(len(rows)) - np.searchsorted(strata[rows], strata[rows])
                split[rows[ranks >= limits[strata[rows], index]]] = SplitRole.UNUSED
        return roles

    def _sample_group_roles(self, examples: Examples) -> np.ndarray:
        return self.limit_roles(super()._sample_group_roles(examples), examples)

    def _find_group_ends(self, sizes: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
        """Round up to whole groups, since `limit_roles` removes the excess."""
        offsets = np.append(0, sizes.cumsum())
        train_end = np.searchsorted(offsets, boundaries[0])
        val_end = np.searchsorted(offsets, offsets[train_end] + boundaries[1] - boundaries[0])
        return np.minimum([train_end, val_end, len(sizes)], len(sizes))

    def _compute_boundaries(self, sizes: np.ndarray) -> np.ndarray:
        shots, val = self.config.shots, self.config.shots if self.config.val is None else self.config.val
        val_counts = np.rint(val * sizes) if 0 < val < 1 else val
        return np.stack(np.broadcast_arrays(shots, shots + val_counts, sizes), axis=1).astype(np.int64)
