"""Splits for link prediction: the held-out links, and the negative edges that they are ranked against.

A link is an unordered pair of distinct nodes with at least one edge. Pairs are keys from `compute_pair_keys`.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph import SplitRole, TextGraph, compute_pair_keys, deduplicate_keys
from nodelore.pipeline.id_keys import rank_ids
from nodelore.pipeline.node_kinds import NodeKinds
from nodelore.pipeline.splitters.base import Examples
from nodelore.pipeline.splitters.chronological import assign_periods, compute_start_times, find_cutoffs
from nodelore.pipeline.splitters.negatives import contains_keys, sample_matched_negatives, sample_negative_edges
from nodelore.pipeline.splitters.sampling import find_nearest_ends

_RNG_STREAM = 0x6C696E6B
"""Decorrelates the split from a synthetic graph that was generated with the same seed."""
_HELD_OUT_ROLES = SplitRole.VAL, SplitRole.TEST


@dataclass(frozen=True)
class LinkSplit:
    """One split of a graph's links."""

    train_edge_mask: np.ndarray
    """bool [edges]."""
    held_out: dict[SplitRole, tuple[np.ndarray, np.ndarray]]
    """For validation and test, if not empty: the keys of the links and of as many negatives. No negative is shared."""


@dataclass(frozen=True)
class _Links:
    """The links of `examples`, with the nodes renumbered in the order of their ids, so that row order is irrelevant."""

    examples: Examples
    nodes_by_rank: np.ndarray
    edge_keys: np.ndarray
    """int64 [edges]."""
    is_link: np.ndarray
    """bool [edges]: false for a self-loop."""
    keys: np.ndarray
    """The sorted keys of the links."""

    @classmethod
    def from_examples(cls, examples: Examples) -> Self:
        assert examples.endpoints is not None
        (sources, targets), ranks = examples.endpoints, rank_ids(examples.ids)
        edge_keys, is_link = compute_pair_keys(ranks[sources], ranks[targets], len(ranks)), sources != targets
        return cls(examples, np.argsort(ranks), edge_keys, is_link, deduplicate_keys(edge_keys[is_link]))

    def select_keys(self, edge_mask: np.ndarray) -> np.ndarray:
        """Return the sorted keys of the links that have an edge in `edge_mask`."""
        return deduplicate_keys(self.edge_keys[self.is_link & edge_mask])

    def restore_keys(self, keys: np.ndarray) -> np.ndarray:
        """Convert the non-negative `keys` to the node indices of the graph."""
        num_nodes = len(self.nodes_by_rank)
        sources, targets = self.nodes_by_rank[np.stack(np.divmod(keys[keys >= 0], num_nodes))]
        return compute_pair_keys(sources, targets, num_nodes)


class _HeldOutLinks(NamedTuple):
    val_keys: np.ndarray
    test_keys: np.ndarray
    rng: np.random.Generator
    """In its state for sampling negatives."""
    edge_roles: np.ndarray | None = None
    """int8 [edges], if the edges have times. A link may then have edges in several roles."""


@dataclass(frozen=True)
class LinkSplitter:
    """Splits links, not edges, so that no held-out edge has its reverse or a duplicate among the training edges.

    Split columns in the edge table override the fractions and `split_count`. If the edges have times, each edge is an
    event: there is one split, which holds out the latest edges, and the earlier edges of their links stay in training.
    """

    val_fraction: float
    test_fraction: float
    seed: int
    split_count: int

    def count_splits(self, graph: TextGraph) -> int:
        """Return the number of splits of `graph`."""
        return self._count_splits(Examples.from_edges(graph))

    def assign_roles(self, examples: Examples) -> np.ndarray:
        """Return int8 [splits, edges] of `SplitRole`. Only an edge with a time can be unused."""
        links = _Links.from_examples(examples)
        splits = (self._select_held_out(links, split_index) for split_index in range(self._count_splits(examples)))
        return np.stack([_assign_edge_roles(links, held_out) for held_out in splits])

    def select_visible_edges(self, graph: TextGraph) -> np.ndarray:
        """Return bool [edges]: the edges that no split holds out, and that features may therefore depend on."""
        return (self.assign_roles(Examples.from_edges(graph)) == SplitRole.TRAIN).all(axis=0)

    def sample_split(self, graph: TextGraph, split_index: int) -> LinkSplit:
        """Return split `split_index` of `graph`. Its negatives join the same kinds of node as its held-out links."""
        links = _Links.from_examples(Examples.from_edges(graph))
        held_out = self._select_held_out(links, split_index)
        negatives = np.split(_sample_negatives(graph, links, held_out), [len(held_out.val_keys)])
        roles = zip(_HELD_OUT_ROLES, (held_out.val_keys, held_out.test_keys), negatives, strict=True)
        return LinkSplit(
            _assign_edge_roles(links, held_out) == SplitRole.TRAIN,
            {role: (links.restore_keys(keys), links.restore_keys(others)) for role, keys, others in roles if len(keys)},
        )

    def check_graph(self, name: str, graph: TextGraph) -> None:
        """Raise a DataError that names the graph `name` if `graph` has too few links or too few unlinked pairs."""
        links = _Links.from_examples(Examples.from_edges(graph))
        splits = (self._select_held_out(links, index) for index in range(self.count_splits(graph)))
        held_out = max(splits, key=lambda split: len(split.val_keys) + len(split.test_keys))
        link_count, held_out_count = len(links.keys), len(held_out.val_keys) + len(held_out.test_keys)
        is_trained = links.is_link & (_assign_edge_roles(links, held_out) == SplitRole.TRAIN)
        if not is_trained.any():
            raise DataError(
                f'Graph "{name}" has {link_count} linked pairs, too few to hold some out and train on the rest. '
                "Add more edges."
            )
        if graph.edge_times is None and (
            graph.num_nodes * (graph.num_nodes - 1) // 2 - link_count < max(1, held_out_count)
            or np.count_nonzero(_sample_negatives(graph, links, held_out) >= 0) < held_out_count / 2
        ):
            raise DataError(
                f'Graph "{name}" links nearly every pair that its node kinds and parts allow ({link_count:,} links, '
                f"{graph.num_nodes:,} nodes), which leaves too few negative edges. Keep only its strong edges, or "
                "classify them with task: edge."
            )

    def _count_splits(self, examples: Examples) -> int:
        if examples.preset_roles is not None:
            return len(examples.preset_roles)
        return self.split_count if examples.times is None else 1

    def _select_held_out(self, links: _Links, split_index: int) -> _HeldOutLinks:
        """Select the validation and test links. A link with edges in several preset roles takes the highest."""
        examples, rng = links.examples, np.random.default_rng([self.seed, split_index, _RNG_STREAM])
        pretrained_keys = (
            links.keys[:0] if examples.is_pretrained is None else links.select_keys(examples.is_pretrained)
        )
        counts = np.array([max(1, round(share * len(links.keys))) for share in (self.val_fraction, self.test_fraction)])
        if examples.times is not None:
            roles = self._assign_event_roles(links, examples.times, split_index)
            val_keys, test_keys = (links.select_keys(roles == role) for role in _HELD_OUT_ROLES)
            return _HeldOutLinks(val_keys, test_keys, rng, roles)
        if examples.preset_roles is not None:
            roles = examples.preset_roles[split_index]
        elif examples.group_ids is not None:
            roles = _sample_group_roles(links, counts, rng)
        else:
            shuffled = rng.permutation(links.keys)
            if len(pretrained_keys):
                shuffled = shuffled[~contains_keys(pretrained_keys, shuffled)]
                counts[0] = min(counts[0], len(shuffled) * counts[0] // counts.sum())
            return _HeldOutLinks(shuffled[: counts[0]], shuffled[counts[0] : counts.sum()], rng)
        val_keys, test_keys = (links.select_keys(roles == role) for role in _HELD_OUT_ROLES)
        val_keys, test_keys = (keys[~contains_keys(pretrained_keys, keys)] for keys in (val_keys, test_keys))
        return _HeldOutLinks(val_keys[~contains_keys(test_keys, val_keys)], test_keys, rng)

    def _assign_event_roles(self, links: _Links, times: np.ndarray, split_index: int) -> np.ndarray:
        """Return the role of each edge at `times`, in the split `split_index`."""
        examples = links.examples
        if examples.preset_roles is not None:
            roles = _propagate_roles(examples.preset_roles[split_index], links.edge_keys, times)
        else:
            start_times = times if examples.group_ids is None else compute_start_times(times, examples.group_ids)
            fractions = 1 - self.val_fraction - self.test_fraction, self.val_fraction, self.test_fraction
            roles = assign_periods(times, start_times, find_cutoffs(start_times[links.is_link], fractions))
        is_excluded = ~links.is_link if examples.is_pretrained is None else ~links.is_link | examples.is_pretrained
        roles[is_excluded & (roles >= SplitRole.VAL)] = SplitRole.UNUSED
        return roles


def _propagate_roles(roles: np.ndarray, edge_keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Give each edge the highest of `roles` among the edges with its entry of `edge_keys` and no later `times`."""
    times, result = np.where(np.isnan(times), -np.inf, times), np.full(len(roles), SplitRole.TRAIN, np.int8)
    link_indices = np.unique(edge_keys, return_inverse=True)[1]
    for role in _HELD_OUT_ROLES:
        start_times = np.full(len(roles), np.inf)
        np.minimum.at(start_times, link_indices[roles == role], times[roles == role])
        result[times >= start_times[link_indices]] = role
    return result


def _assign_edge_roles(links: _Links, held_out: _HeldOutLinks) -> np.ndarray:
    if held_out.edge_roles is not None:
        return held_out.edge_roles
    roles = np.full(len(links.edge_keys), SplitRole.TRAIN, np.int8)
    roles[contains_keys(np.sort(held_out.val_keys), links.edge_keys)] = SplitRole.VAL
    roles[contains_keys(np.sort(held_out.test_keys), links.edge_keys)] = SplitRole.TEST
    return roles


def _sample_group_roles(links: _Links, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the role of each edge, holding out whole groups with about `counts` links for validation and test."""
    assert links.examples.groups is not None
    first_edges = np.unique(links.edge_keys, return_index=True)[1]
    groups = np.unique(links.examples.groups, return_inverse=True)[1]
    _, first_links, sizes = np.unique(groups[first_edges], return_index=True, return_counts=True)
    order = rng.permutation(np.argsort(first_links))
    ends = find_nearest_ends(sizes[order], np.append(counts.cumsum(), sizes.sum()))
    roles = np.full(len(sizes), SplitRole.TRAIN, np.int8)
    roles[order[: ends[0]]], roles[order[ends[0] : ends[1]]] = SplitRole.VAL, SplitRole.TEST
    return roles[groups]


def _sample_negatives(graph: TextGraph, links: _Links, held_out: _HeldOutLinks) -> np.ndarray:
    """Return a key for each validation link and then each test link, or -1 if its kinds have no unlinked pair."""
    kinds, positives = NodeKinds.from_graph(graph), np.append(held_out.val_keys, held_out.test_keys)
    if kinds.kind_count == 1:
        sample_count = min(len(positives), graph.num_nodes * (graph.num_nodes - 1) // 2 - len(links.keys))
        negatives = sample_negative_edges(links.keys, graph.num_nodes, sample_count, held_out.rng)
        return np.pad(negatives, (0, len(positives) - sample_count), constant_values=-1)
    return sample_matched_negatives(links.keys, positives, kinds.codes[links.nodes_by_rank], held_out.rng)
