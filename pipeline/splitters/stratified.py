"""Random splits with the same fractions in every stratum."""

from dataclasses import dataclass

import numpy as np

from nodelore.pipeline.graph_config import FractionSplit
from nodelore.pipeline.splitters.sampling import RandomSplitter


@dataclass(frozen=True)
class StratifiedSplitter(RandomSplitter):
    """Assigns a fraction of each stratum to each role."""

    config: FractionSplit

    def _compute_boundaries(self, sizes: np.ndarray) -> np.ndarray:
        fractions = [self.config.train, self.config.val, self.config.test]
        boundaries = np.rint(np.outer(sizes, np.cumsum(fractions))).astype(np.int64)
        return np.maximum(boundaries, 1) if self.config.train else boundaries  # Every class has a training example.
