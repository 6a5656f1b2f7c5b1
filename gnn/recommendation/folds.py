"""Holds out recent training links, as the examples that the reranker learns from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nodelore.gnn.recommendation.history import Histories
from nodelore.gnn.recommendation.relation import RelationGraph

_HELD_OUT_FRACTION = 0.1
_MAX_HIDDEN_FRACTION = 0.3
"""Of all links in one fold. With fewer visible links, the features would differ from those at prediction."""
_MAX_FOLD_COUNT = 4
_MAX_QUERY_COUNT = 8000
_MAX_PERIOD_QUERY_COUNT = 4000


class Fold(NamedTuple):
    """Some training links, and the edges from which to predict them.

    Attributes:
        edge_mask: bool [edges]: the visible edges.
        nodes: The sources that have held-out links.
        held_out: Those links, with one row per entry of `nodes`.
    """

    edge_mask: np.ndarray
    nodes: np.ndarray
    held_out: Histories


def iter_folds(relation_graph: RelationGraph, train_mask: np.ndarray, rng: np.random.Generator) -> Iterator[Fold]:
    """Yield the folds of the edges of `relation_graph` in `train_mask`, sampling sources with `rng`.

    Fold N holds out the Nth latest tenth of each source's links, or a random tenth without times. With times, the last
    fold holds out the latest tenth of all links, in which the sources and targets may be new.
    """
    histories = relation_graph.select_histories(train_mask)
    has_times = bool(np.ptp(histories.times))
    nodes_by_id, sizes = np.argsort(relation_graph.id_ranks), np.ceil(_HELD_OUT_FRACTION * histories.lengths)
    tenths, remaining_count = histories.positions // sizes[histories.rows], _MAX_QUERY_COUNT
    for index in range(_MAX_FOLD_COUNT):
        nodes = rng.permutation(nodes_by_id[(histories.lengths > (index + 1) * sizes)[nodes_by_id]])
        hidden_counts = (sizes[nodes] * (index + 1 if has_times else 1)).cumsum()
        nodes = nodes[hidden_counts <= _MAX_HIDDEN_FRACTION * len(histories.targets)][:remaining_count]
        if len(nodes):
            is_selected = np.isin(histories.rows, nodes)
            is_held_out = is_selected & (tenths == index)
            hidden = histories.select_links(is_selected & (tenths <= index) if has_times else is_held_out)
            edge_mask = train_mask & ~_select_revealing_edges(relation_graph, hidden)
            yield Fold(edge_mask, nodes, histories.select_links(is_held_out).select_rows(nodes))
            remaining_count -= len(nodes)
    cutoff = np.quantile(histories.times, 1 - _HELD_OUT_FRACTION, method="lower")
    if len((held_out := histories.select_links(histories.times > cutoff)).targets):
        nodes = rng.permutation(nodes_by_id[held_out.lengths[nodes_by_id] > 0])[:_MAX_PERIOD_QUERY_COUNT]
        yield Fold(train_mask & (relation_graph.times <= cutoff), nodes, held_out.select_rows(nodes))


def _select_revealing_edges(relation_graph: RelationGraph, hidden: Histories) -> np.ndarray:
    """Return bool [edges]: the links in `hidden`, their duplicates and reverses, and their sources' later edges."""
    graph, times = relation_graph.graph, relation_graph.times
    node_cutoffs = np.full(graph.num_nodes, np.inf)
    np.minimum.at(node_cutoffs, hidden.rows, hidden.times)
    cutoffs = np.minimum(node_cutoffs[graph.sources], node_cutoffs[graph.targets])
    is_revealing, ties = times > cutoffs, np.flatnonzero(times == cutoffs)
    is_revealing[ties] = np.isin(relation_graph.pair_keys[ties], relation_graph.pair_keys[hidden.edge_indices])
    return is_revealing
