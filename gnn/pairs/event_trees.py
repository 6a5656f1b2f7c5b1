"""Boosted trees that predict the next edge from the features of `EdgeHistory`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nodelore.gnn.ensemble.boosted_trees import BoostedTrees, TreeExamples
from nodelore.gnn.pairs.edges import ANY_TYPE, Edges
from nodelore.gnn.pairs.history import EdgeHistory
from nodelore.gnn.pairs.negatives import NegativeSampler
from nodelore.pipeline.graph import SplitRole, TextGraph
from nodelore.pipeline.id_keys import rank_ids

_MAX_EVENT_COUNT = 60_000
_RANDOM_NEGATIVE_COUNT = 2
_HARD_NEGATIVE_RATE = 0.25
_UNTYPED_RATE = 0.2
"""These examples lose their type, so that the trees also score a pair without one."""
_CHUNK_SIZE = 32_768
_PARAMETERS = {"learning_rate": 0.1, "max_bin": 63, "feature_fraction": 0.4, "early_stopping_round": 20}


class EventExamples:
    """Samples the examples of `graph`, whose edges have `roles` and `type_names`, and whose nodes have `kinds`."""

    def __init__(self, graph: TextGraph, roles: np.ndarray, kinds: np.ndarray, type_names: Sequence[str]) -> None:
        self._id_ranks, self._type_count = rank_ids(graph.ids), len(type_names)
        self._edges = Edges.from_graph(graph, type_names).sort_by_time(self._id_ranks)
        self._roles, self._sampler = roles[self._edges.rows], NegativeSampler(self._edges, kinds, self._id_ranks)

    @cached_property
    def history(self) -> EdgeHistory:
        """All edges, for the test examples."""
        return EdgeHistory(self._edges, self._id_ranks, self._type_count)

    def sample_examples(self, role: SplitRole, rng: np.random.Generator) -> tuple[Edges, np.ndarray]:
        """Return the edges of `role` followed by a negative for each, drawn by `rng`, and their float32 `y_true`."""
        positives = self._select_events(role)
        negatives = self._sampler.replace_targets(positives, rng)
        y_true = np.repeat(np.array([1, 0], np.float32), [len(positives), len(negatives)])
        return Edges.concatenate([positives, negatives]), y_true

    def sample_training_examples(self, max_count: int, rng: np.random.Generator) -> TreeExamples:
        """Describe the latest `max_count` training edges, and negatives that `rng` draws.

        A hard negative goes to another recent contact of the source. Those negatives and a copy of their positives
        are flagged, so they teach the trees to tell contacts apart without lowering the odds of every contact.
        """
        history = self._select_history(SplitRole.TRAIN)
        positives = self._select_events(SplitRole.TRAIN)[-max_count:].add_reverses()
        if self._type_count:
            is_untyped = rng.random(len(positives)) < _UNTYPED_RATE
            positives = replace(positives, types=np.where(is_untyped, ANY_TYPE, positives.types))
        negatives = [self._sampler.replace_targets(positives, rng) for _ in range(_RANDOM_NEGATIVE_COUNT)]
        hard = replace(positives, targets=history.sample_partners(positives, rng))
        is_hard = (hard.targets >= 0) & (hard.targets != positives.targets) & self._sampler.select_negatives(hard)
        is_hard &= self._sampler.compare_kinds(hard.targets, positives.targets) & (
            rng.random(len(hard)) < _HARD_NEGATIVE_RATE
        )
        groups = [(positives, 1, False), *((part, 0, False) for part in negatives)]
        groups += [(positives[is_hard], 1, True), (hard[is_hard], 0, True)]
        return TreeExamples.concatenate(
            [
                TreeExamples(_compute_features(history, pairs, flag), np.full(len(pairs), label))
                for pairs, label, flag in groups
            ]
        )

    def describe_validation_examples(self, pairs: Edges, y_true: np.ndarray, max_count: int) -> TreeExamples:
        """Describe about `max_count` of the validation `pairs`, which have `y_true`, with the training class ratio."""
        indices = np.arange(0, len(pairs), 1 + len(pairs) // max_count)
        repeats = np.where(y_true[indices] > 0, 1, _RANDOM_NEGATIVE_COUNT)
        features = _compute_features(self._select_history(SplitRole.VAL), pairs[indices])
        return TreeExamples(features.repeat(repeats, axis=0), y_true[indices].repeat(repeats))

    def _select_events(self, role: SplitRole) -> Edges:
        return self._edges[(self._roles == role) & (self._edges.sources != self._edges.targets)]

    def _select_history(self, role: SplitRole) -> EdgeHistory:
        """Exclude the edges of higher roles, which a split column may have put before those of `role`."""
        is_higher, times = self._roles > role, self._edges.times
        if times[is_higher].min(initial=np.inf) >= times[self._roles == role].max(initial=-np.inf):
            return self.history
        return EdgeHistory(self._edges[~is_higher], self._id_ranks, self._type_count)


def fit_event_trees(
    graphs: Sequence[EventExamples], val_examples: Sequence[tuple[Edges, np.ndarray]], rng: np.random.Generator
) -> BoostedTrees:
    """Fit trees on all `graphs` with negatives from `rng`. Each graph's `val_examples` are for early stopping."""
    max_count = max(1, _MAX_EVENT_COUNT // len(graphs))
    train = TreeExamples.concatenate([graph.sample_training_examples(max_count, rng) for graph in graphs])
    validation = TreeExamples.concatenate(
        [
            graph.describe_validation_examples(*examples, max_count)
            for graph, examples in zip(graphs, val_examples, strict=True)
        ]
    )
    parameters = _PARAMETERS if len(validation.y_true) else _PARAMETERS | {"early_stopping_round": 0}
    return BoostedTrees.fit(
        "binary", train, validation, is_category=np.array([True]), max_rounds=300, parameters=parameters
    )


def predict_event_logits(trees: BoostedTrees, history: EdgeHistory, queries: Edges) -> np.ndarray:
    """Return the logit of each of `queries` at a prior of 0.5, by `trees` on the features of `history`."""
    chunks = [
        chunk.average_directions(trees.predict_outputs(_compute_features(history, chunk.add_reverses()))[:, 0])
        for chunk in queries.split_chunks(_CHUNK_SIZE)
    ]
    return np.concatenate(chunks) + np.log(_RANDOM_NEGATIVE_COUNT, dtype=np.float32)


def _compute_features(history: EdgeHistory, pairs: Edges, is_hard: bool = False) -> np.ndarray:
    """The first column is the type, as a category."""
    columns = pairs.types - ANY_TYPE, np.full(len(pairs), is_hard), history.compute_features(pairs)
    return np.column_stack([column.astype(np.float32, copy=False) for column in columns])
