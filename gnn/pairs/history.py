"""Features of a pair at a time, from the edges that are strictly earlier: activity, recency and repetition."""

import numpy as np

from nodelore.gnn.pairs.edges import ANY_TYPE, Edges
from nodelore.gnn.pairs.event_index import EventIndex, find_latest

_LAGS = np.array([1, 2, 4, 16])
"""The age of the n-th latest event measures a rate without a time unit or a window size."""
_NEIGHBOUR_LAGS = np.arange(1, 13)
"""Common neighbours are sought among this many latest contacts, so a hub costs no more than any other node."""


class _Timeline:
    """The times of the events of each key."""

    def __init__(self, keys: np.ndarray, steps: np.ndarray, times: np.ndarray) -> None:
        self.index = EventIndex(keys, steps)
        self.times = self.index.sort_values(times, np.nan)

    def describe_events(self, keys: np.ndarray, steps: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the number of events of `keys` before `steps`, and the ages at `times` of the first and the latest."""
        starts, stops = self.index.find_ranges(keys, steps)
        indices = np.column_stack([np.where(stops > starts, starts, -1), find_latest(starts, stops, _LAGS)])
        return np.column_stack([stops - starts, times[:, None] - self.times[indices]])


class EdgeHistory:
    """Indexes the `edges` of a graph whose nodes have `id_ranks`, in O(edges log edges). A query costs O(log edges).

    Args:
        edges: The edges, in any order.
        id_ranks: The result of `rank_ids`, which orders simultaneous edges.
        type_count: The number of trained edge types. With 0, types are ignored.
    """

    def __init__(self, edges: Edges, id_ranks: np.ndarray, type_count: int = 0) -> None:
        self.edges = edges = edges.add_reverses().sort_by_time(id_ranks)
        self._node_count, self._type_count = len(id_ranks), type_count
        self._distinct_times, steps = np.unique(edges.times, return_inverse=True)
        self._latest_time = max(self._distinct_times[np.isfinite(self._distinct_times)][-1:], default=0.0)
        self._outgoing, self._incoming, self._arcs = (
            _Timeline(keys, steps, edges.times) for keys in self._compute_keys(edges)
        )
        self._typed = [_Timeline(keys, steps, edges.times) for keys in self._compute_typed_keys(edges)]
        # A contact is an edge as seen from one of its endpoints, in either direction.
        contacts = edges.concatenate([edges, edges.swap_endpoints()])
        contact_steps, keys = np.tile(steps, 2), self._compute_keys(contacts)[2]
        self._contacts = _Timeline(contacts.sources, contact_steps, contacts.times)
        self._partners = self._contacts.index.sort_values(contacts.targets, -1)
        self._links = _Timeline(keys, contact_steps, contacts.times)
        order = self._links.index.order
        first = np.sort(order[np.diff(keys[order], prepend=-1) > 0])
        self._new_contacts = _Timeline(contacts.sources[first], contact_steps[first], contacts.times[first])
        self._new_partners = self._new_contacts.index.sort_values(contacts.targets[first], -1)

    def find_steps(self, times: np.ndarray) -> np.ndarray:
        """Return the number of distinct edge times before each of `times`."""
        return np.searchsorted(self._distinct_times, times)

    def compute_features(self, queries: Edges) -> np.ndarray:
        """Return float32 [queries, features], with NaN where an event does not exist."""
        steps = self.find_steps(queries.times)
        times = np.where(queries.times == np.inf, self._latest_time, queries.times)
        columns = []
        for edges in (queries, queries.swap_endpoints()):
            sources, _, arcs = self._compute_keys(edges)
            timelines = self._outgoing, self._incoming, self._new_contacts
            outgoing, incoming, new = (timeline.describe_events(sources, steps, times) for timeline in timelines)
            repeats = self._arcs.describe_events(arcs, steps, times)
            counts = outgoing[:, 0] + incoming[:, 0]
            shares = [part[:, 0] / (counts + 1) for part in (outgoing, new, repeats)]
            columns += [outgoing, incoming, new, repeats, *shares, self._describe_contacts(edges, steps, times)]
        if self._type_count:
            typed = zip(self._typed, self._compute_typed_keys(queries), strict=True)
            columns += [timeline.describe_events(keys, steps, times) for timeline, keys in typed]
        return np.column_stack(columns).astype(np.float32)

    def sample_partners(self, queries: Edges, rng: np.random.Generator) -> np.ndarray:
        """Return one of the latest earlier contacts of each source of `queries`, drawn by `rng`, or -1 for none."""
        starts, stops = self._contacts.index.find_ranges(queries.sources, self.find_steps(queries.times))
        lags = 1 + rng.integers(np.clip(stops - starts, 1, 4 * len(_NEIGHBOUR_LAGS)))
        return self._partners[find_latest(starts, stops, lags[:, None])[:, 0]]

    def _describe_contacts(self, queries: Edges, steps: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Relate each target to the source's latest contacts: is it one of them, and is it linked to any?"""
        sources, targets = queries.sources, queries.targets[:, None]
        starts, stops = self._contacts.index.find_ranges(sources, steps)
        is_target = self._partners[find_latest(starts, stops, _NEIGHBOUR_LAGS)] == targets
        new_starts, new_stops = self._new_contacts.index.find_ranges(sources, steps)
        neighbours = self._new_partners[find_latest(new_starts, new_stops, _NEIGHBOUR_LAGS)]
        keys = np.where(neighbours >= 0, targets * self._node_count + neighbours, -1)
        link_starts, link_stops = self._links.index.find_ranges(keys, steps[:, None])
        is_common = link_stops > link_starts
        latest_times = np.fmax.reduce(self._links.times[np.where(is_common, link_stops - 1, -1)], axis=1)
        recency_weights = 1 / _NEIGHBOUR_LAGS
        shares = is_target @ recency_weights, is_common @ recency_weights, is_common.sum(1)
        return np.column_stack([*shares, times - latest_times])

    def _compute_keys(self, edges: Edges) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return edges.sources, edges.targets, edges.sources * self._node_count + edges.targets

    def _compute_typed_keys(self, edges: Edges) -> list[np.ndarray]:
        if not self._type_count:
            return []
        return [keys * (self._type_count + 1) + edges.types - ANY_TYPE for keys in self._compute_keys(edges)]
