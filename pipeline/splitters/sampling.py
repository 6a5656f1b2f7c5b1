"""The shuffling that the stratified and few-shot splitters share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.graph_config import RandomSplit
from nodelore.pipeline.lookup import mix_bits
from nodelore.pipeline.neighbours import group_indices
from nodelore.pipeline.splitters.base import Examples

_ROLE_ORDER = (SplitRole.TRAIN, SplitRole.VAL, SplitRole.TEST, SplitRole.UNUSED)


@dataclass(frozen=True)
class RandomSplitter(ABC):
    """Orders each stratum by a seeded hash of the examples' keys, so that roles do not depend on row order."""

    config: RandomSplit

    def assign_roles(self, examples: Examples) -> np.ndarray:
        """Return int8 [repeats, examples] of `SplitRole`. The edges of a pair count once, in their highest stratum."""
        assert examples.strata is not None
        if examples.group_ids is not None:
            return self._sample_group_roles(examples)
        if examples.groups is None:
            return self._sample_roles(examples.keys, examples.strata)
        groups, group_indices = np.unique(examples.groups, return_inverse=True)
        keys, strata = np.zeros(len(groups), np.uint64), np.full(len(groups), -1)
        np.maximum.at(keys, group_indices, examples.keys)
        np.maximum.at(strata, group_indices, examples.strata)
        return self._sample_roles(keys, strata)[:, group_indices]

    @abstractmethod
    def _compute_boundaries(self, sizes: np.ndarray) -> np.ndarray:
        """Return int64 [strata, 3]: the end offsets of training, validation and testing in strata of these `sizes`."""

    def _shuffle_keys(self, keys: np.ndarray, repeat: int) -> np.ndarray:
        """Return the indices of `keys` in the random order of split `repeat`."""
        return np.argsort(mix_bits(keys + np.uint64(self.config.seed << 32 | repeat)))

    def _sample_group_roles(self, examples: Examples) -> np.ndarray:
        """Assign whole groups, each in its most frequent stratum, so that the row counts approximate the config."""
        assert examples.strata is not None and examples.groups is not None
        roles = np.zeros((self.config.repeats, len(examples.strata)), np.int8)
        if not len(rows := np.flatnonzero(examples.strata >= 0)):
            return roles
        _, groups, sizes = np.unique(examples.groups[rows], return_inverse=True, return_counts=True)
        keys = np.zeros(len(sizes), np.uint64)
        np.maximum.at(keys, groups, examples.keys[rows])
        strata = _find_modes(groups, examples.strata[rows])
        is_required = np.diff(np.minimum(self._compute_boundaries(np.array([len(rows)]))[0], len(rows)), prepend=0) > 0
        if len(sizes) < is_required.sum():
            raise DataError(
                f"The labelled rows form only {len(sizes)} of the {is_required.sum()} groups that the split needs, "
                "because rows with the same `group`, `parts` or free text share a role. Give a split column, "
                "or group by a finer column."
            )
        for repeat, split in enumerate(roles):
            order = self._shuffle_keys(keys, repeat)
            group_roles = self._fill_roles(order, sizes, strata)
            if not np.isin(np.array(_ROLE_ORDER[:3])[is_required], group_roles).all():  # Too few groups per stratum.
                group_roles = self._fill_roles(order, sizes, np.zeros_like(strata))
            split[rows] = group_roles[groups]
        return roles

    def _fill_roles(self, order: np.ndarray, sizes: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """Return the role of each group, taking the groups of `sizes` rows in `order` within each of `strata`."""
        roles = np.zeros(len(sizes), np.int8)
        for indices in group_indices(strata[order]):
            members = order[indices]
            total = sizes[members].sum()
            boundaries = np.minimum(self._compute_boundaries(np.array([total]))[0], total)
            ends = self._find_group_ends(sizes[members], boundaries)
            roles[members] = np.repeat(_ROLE_ORDER, np.diff(ends, prepend=0, append=len(members)))
        return roles

    def _find_group_ends(self, sizes: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
        """Convert the row offsets `boundaries` to offsets among groups of `sizes` rows."""
        return find_nearest_ends(sizes, boundaries)

    def _sample_roles(self, keys: np.ndarray, strata: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(strata >= 0)
        sizes = np.bincount(strata[rows])
        counts = np.diff(np.minimum(self._compute_boundaries(sizes), sizes[:, None]), prepend=0, append=sizes[:, None])
        roles = np.repeat(np.tile(_ROLE_ORDER, len(sizes)), counts.ravel())
        splits = np.zeros((self.config.repeats, len(keys)), np.int8)
        for repeat, split in enumerate(splits):
            shuffled = rows[self._shuffle_keys(keys[rows], repeat)]
            split[shuffled[np.argsort(strata[shuffled], kind="stable")]] = roles
        return splits


def find_nearest_ends(sizes: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    """Return the offsets among consecutive groups of `sizes` rows that are nearest to the row offsets `boundaries`.

    Each non-empty interval gets a group. If there are too few, the first intervals get them.
    """
    ends = np.searchsorted(sizes.cumsum() - sizes / 2, boundaries)
    is_required, previous_end = np.diff(boundaries, prepend=0) > 0, 0
    for index, required in enumerate(is_required):
        if required:
            end = min(ends[index], len(sizes) - is_required[index + 1 :].sum())
            previous_end = min(max(int(end), previous_end + 1), len(sizes))
        ends[index] = previous_end
    return ends


def _find_modes(groups: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return the most frequent of `strata` for each of the consecutively numbered `groups`."""
    pairs, counts = np.unique(groups * (strata.max() + 1) + strata, return_counts=True)
    pair_groups, pair_strata = np.divmod(pairs, strata.max() + 1)
    return pair_strata[np.lexsort((counts, pair_groups))][np.bincount(pair_groups).cumsum() - 1]
