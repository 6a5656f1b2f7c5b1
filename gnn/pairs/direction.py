"""Predicts the direction of a link, given that it exists."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_expit

from nodelore.gnn.ensemble.boosted_trees import BoostedTrees, TreeExamples
from nodelore.gnn.pairs.edges import Edges

_FOLD_COUNT = 5
_MAX_EXAMPLE_COUNT = 20_000
_MIN_EXAMPLE_COUNT = 20
_MIN_Z_SCORE = 3
"""The validation loss must be this many standard errors below that of a constant, or scores stay symmetric."""
_HOP_COUNT = 2


@dataclass(frozen=True, eq=False)
class DirectionFeaturizer:
    """Describes each endpoint by its degrees in `edges`, its neighbours' balance and its row of `node_features`."""

    edges: Edges
    node_features: np.ndarray

    @cached_property
    def _node_table(self) -> np.ndarray:
        edges, shape = self.edges.add_reverses(), (len(self.node_features),) * 2
        edges = edges[edges.sources != edges.targets]
        adjacency = csr_array((np.ones(len(edges), np.float32), (edges.sources, edges.targets)), shape).sign()
        out_degrees, in_degrees = adjacency.sum(1), adjacency.sum(0)
        balance = (out_degrees - in_degrees) / (out_degrees + in_degrees + 1)
        columns = [np.log1p(out_degrees), np.log1p(in_degrees), balance, adjacency.multiply(adjacency.T).sum(1)]
        for matrix, degrees in ((adjacency, out_degrees), (adjacency.T, in_degrees)):
            values = balance
            for _ in range(_HOP_COUNT):
                columns.append(values := matrix @ values / (degrees + 1))
        return np.column_stack([*columns, self.node_features]).astype(np.float32)

    def compute_features(self, pairs: Edges) -> np.ndarray:
        """Return float32 [2 * pairs, features], for `pairs` and then their reverses."""
        first, second = self._node_table[pairs.sources], self._node_table[pairs.targets]
        return np.block([[first, second, first - second], [second, first, second - first]])


def select_one_way_arcs(edges: Edges, id_ranks: np.ndarray) -> Edges:
    """Return one of `edges` per ordered pair whose reverse has no edge, in the order of `id_ranks` [nodes]."""
    edges = edges.add_reverses()
    keys, reverse_keys = (
        id_ranks[arcs.sources] * len(id_ranks) + id_ranks[arcs.targets] for arcs in (edges, edges.swap_endpoints())
    )
    keys, indices = np.unique(keys, return_index=True)
    return edges[indices[keys.take(np.searchsorted(keys, reverse_keys[indices]), mode="clip") != reverse_keys[indices]]]


def fit_direction_trees(
    featurizer: DirectionFeaturizer, val_arcs: Edges, id_ranks: np.ndarray, id_hashes: np.ndarray
) -> BoostedTrees | None:
    """Fit trees that rank each one-way arc above its reverse, or return None if the direction is not predictable.

    Args:
        featurizer: That of the training edges. Each example is described without the links of its fold.
        val_arcs: The result of `select_one_way_arcs` for the validation edges.
        id_ranks: The result of `rank_ids`.
        id_hashes: uint64 [nodes], which determine the folds.
    """
    edges = featurizer.edges
    arcs = select_one_way_arcs(edges, id_ranks)
    if min(len(arcs), len(val_arcs)) < _MIN_EXAMPLE_COUNT:
        return None
    arcs, val_arcs = (part[np.argsort(part.hash_pairs(id_hashes))[:_MAX_EXAMPLE_COUNT]] for part in (arcs, val_arcs))
    edge_folds, arc_folds = (part.hash_pairs(id_hashes) % np.uint64(_FOLD_COUNT) for part in (edges, arcs))
    folds = [
        _build_examples(
            DirectionFeaturizer(edges[edge_folds != fold], featurizer.node_features), arcs[arc_folds == fold]
        )
        for fold in range(_FOLD_COUNT)
    ]
    train = TreeExamples.concatenate(folds)
    parameters = {"learning_rate": 0.15, "num_leaves": 15, "max_bin": 31, "early_stopping_round": 10}
    trees = BoostedTrees.fit(
        "binary", train, _build_examples(featurizer, val_arcs), max_rounds=100, parameters=parameters
    )
    gains = log_expit(predict_direction(trees, featurizer, val_arcs)) + np.log(2)
    return trees if gains.mean() > _MIN_Z_SCORE * gains.std() / np.sqrt(len(gains)) else None


def predict_direction(trees: BoostedTrees, featurizer: DirectionFeaturizer, pairs: Edges) -> np.ndarray:
    """Return the log-odds by `trees` of each of `pairs` against its reverse, from the features of `featurizer`."""
    forward, backward = trees.predict_outputs(featurizer.compute_features(pairs)).reshape(2, -1)
    return (forward - backward) / 2 * ~pairs.is_undirected


def _build_examples(featurizer: DirectionFeaturizer, arcs: Edges) -> TreeExamples:
    return TreeExamples(featurizer.compute_features(arcs), np.repeat([1, 0], len(arcs)))
