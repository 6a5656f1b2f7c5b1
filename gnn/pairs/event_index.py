"""Finds the earlier events of any key by binary search."""

import numpy as np


class EventIndex:
    """Groups events by their non-negative int64 `keys`, in the order of their non-negative integer `steps`.

    Events with the same key and step keep their input order.

    Attributes:
        order: The input index of each event, in the order of the index.
    """

    def __init__(self, keys: np.ndarray, steps: np.ndarray) -> None:
        order = np.argsort(steps, kind="stable")
        self.order = order[np.argsort(keys[order], kind="stable")]
        sorted_keys = keys[self.order]
        is_first = np.diff(sorted_keys, prepend=-1) > 0
        # The last key is an empty group, which every unknown key maps to.
        self._keys = np.append(sorted_keys[is_first], np.iinfo(np.int64).max)
        self._starts = np.append(np.flatnonzero(is_first), [len(keys)] * 2)
        self._stride = int(steps.max(initial=0)) + 1
        self._codes = (is_first.cumsum() - 1) * self._stride + steps[self.order]

    def find_ranges(self, keys: np.ndarray, steps: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and the stop in `order` of the events with each of `keys` before each of `steps`."""
        groups = np.searchsorted(self._keys, keys)
        groups[self._keys[groups] != keys] = len(self._keys) - 1
        stops = np.searchsorted(self._codes, groups * self._stride + np.minimum(steps, self._stride))
        return self._starts[groups], stops

    def sort_values(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        """Return `values` [events, ...] in the order of the index, with `fill_value` appended for the index -1."""
        return np.concatenate([values[self.order], np.full((1, *values.shape[1:]), fill_value, values.dtype)])


def find_latest(starts: np.ndarray, stops: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Return int64 [ranges, lags]: the index `lags` before each of `stops`, or -1 if it is before its `starts`."""
    indices = stops[:, None] - lags
    return np.where(indices >= starts[:, None], indices, -1)
