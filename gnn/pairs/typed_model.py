"""Scores the edges of a knowledge graph: a linear model on the features of `ArcFeaturizer`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.ensemble.solver import minimize_lbfgs
from nodelore.gnn.pairs.edges import Edges
from nodelore.gnn.pairs.typed_graph import TypedGraph, group_by_type, to_arcs
from nodelore.gnn.pairs.typed_rules import FEATURE_COUNT, ArcFeaturizer, TypedRules

_MAX_CHUNK_SCORES = 2**22
_NEGATIVE_COUNT = 48
"""Of each kind per training arc: the highest-scoring, and random ones."""
_MAX_STEPS = 60
_WEIGHT_PENALTY = 0.5


@dataclass(frozen=True, eq=False)
class TypedModel:
    """Applies to any graph with the trained edge types, since it has no parameter per node.

    Attributes:
        rules: The statistics of the training graph.
        weights: float32 [FEATURE_COUNT].
        calibration: float32 [2]: the scale and the offset from a score to a logit at a prior of 0.5.
    """

    rules: TypedRules
    weights: np.ndarray
    calibration: np.ndarray

    @classmethod
    def fit(
        cls, graph: TypedGraph, known: TypedGraph, examples: Edges, negatives: Edges, id_hashes: np.ndarray
    ) -> Self:
        """Fit the weights by a sampled softmax, twice: the first weights select the hard negatives of the second fit.

        Args:
            graph: The training graph without the links of `examples`.
            known: The whole training graph, whose arcs are no negatives.
            examples: The edges to rank, in both directions.
            negatives: Random negative edges, for the calibration.
            id_hashes: uint64 [nodes], which determine all samples.
        """
        model = cls(TypedRules.fit(graph, id_hashes), np.ones(FEATURE_COUNT, np.float32), np.array([1, 0], np.float32))
        if not len(examples) or not len(negatives):
            return model
        for _ in range(2):
            model = replace(model, weights=_fit_softmax(*model._sample_candidates(graph, known, examples, id_hashes)))
        scores = model.score_edges(graph, examples.concatenate([examples, negatives]))
        # The two classes of a softmax over (0, logit) are those of a logistic regression.
        features = np.stack(
            [np.zeros((len(scores), 2)), np.column_stack([scores - scores.mean(), np.ones_like(scores)])], 1
        )
        features[: len(examples)] = features[: len(examples), ::-1].copy()
        scale, offset = _fit_softmax(features.astype(np.float32), np.zeros(features.shape[:2], np.float32))
        scale = max(scale, 1e-2)  # The calibration must not reverse the ranking.
        return replace(model, calibration=np.array([scale, offset - scale * scores.mean()], np.float32))

    def score_edges(self, graph: TypedGraph, edges: Edges) -> np.ndarray:
        """Return the logit of each of `edges` in `graph`: the mean score of its target and of its source."""
        arcs = to_arcs(edges.add_reverses())
        scores = np.zeros(len(arcs), np.float32)
        for arc_type, indices in group_by_type(arcs):
            featurizer = ArcFeaturizer(self.rules, graph, arc_type)
            for chunk in np.array_split(indices, 1 + len(indices) * graph.vectors.shape[1] // _MAX_CHUNK_SCORES):
                scores[chunk] = featurizer.compute_features(arcs.sources[chunk], arcs.targets[chunk]) @ self.weights
        return edges.average_directions(scores.reshape(2, -1).mean(0)) * self.calibration[0] + self.calibration[1]

    def score_new_targets(
        self, graph: TypedGraph, known: TypedGraph, arcs: Edges
    ) -> Iterator[tuple[ArcFeaturizer, np.ndarray, np.ndarray, np.ndarray]]:
        """Score every node of `graph` as the target of each of `arcs`, in chunks.

        Yields:
            The featurizer, the chunk's indices in `arcs`, the scores [chunk] of their own targets, and the scores
            [chunk, nodes] of all targets, with -inf for the source itself and for its targets in `known`.
        """
        for arc_type, indices in group_by_type(arcs):
            featurizer, known_arcs = ArcFeaturizer(self.rules, graph, arc_type), known.select_arcs(arc_type)
            chunk_count = min(len(indices), 1 + len(indices) * graph.node_count // _MAX_CHUNK_SCORES)
            for chunk in np.array_split(indices, chunk_count):
                sources, rows = np.unique(arcs.sources[chunk], return_inverse=True)
                scores = featurizer.score_all_targets(sources, self.weights)
                target_scores = scores[rows, arcs.targets[chunk]]
                scores[known_arcs[sources].nonzero()] = scores[np.arange(len(sources)), sources] = -np.inf
                yield featurizer, chunk, target_scores, scores[rows]

    def compute_filtered_ranks(self, graph: TypedGraph, known: TypedGraph, edges: Edges) -> np.ndarray:
        """Rank the target, and then the source, of each of `edges` among the nodes that give no edge of `known`.

        `known` includes `edges`, and `graph` does not. Ties share their mean rank.
        """
        ranks = np.zeros(2 * len(edges))
        for _, chunk, target_scores, scores in self.score_new_targets(graph, known, to_arcs(edges)):
            counts = (
                np.count_nonzero(compare(scores, target_scores[:, None]), axis=1)
                for compare in (np.greater, np.greater_equal)
            )
            ranks[chunk] = 1 + sum(counts) / 2
        return ranks

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the model's arrays by name."""
        matrix = self.rules.confidences
        arrays = {"weights": self.weights, "calibration": self.calibration, **vars(self.rules)}
        arrays |= {
            "confidences": matrix.data,
            "indices": matrix.indices,
            "indptr": matrix.indptr,
            "shape": matrix.shape,
        }
        return {name: torch.tensor(array) for name, array in arrays.items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Restore the model from `tensors`, which include the result of `to_tensors`."""
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        confidences = csr_array((arrays["confidences"], arrays["indices"], arrays["indptr"]), tuple(arrays["shape"]))
        rules = TypedRules(confidences, arrays["cooccurrences"], arrays["projections"])
        return cls(rules, arrays["weights"], arrays["calibration"])

    def _sample_candidates(
        self, graph: TypedGraph, known: TypedGraph, examples: Edges, id_hashes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return features [arcs, candidates, FEATURE_COUNT] with the true target first, and each one's log weight."""
        arcs, count, nodes = to_arcs(examples), min(_NEGATIVE_COUNT, graph.node_count), np.argsort(id_hashes)
        features = np.zeros((len(arcs), 1 + 2 * count, FEATURE_COUNT), np.float32)
        log_weights = np.zeros(features.shape[:2], np.float32)
        random_targets = nodes[np.random.default_rng(0).integers(len(nodes), size=(len(arcs), count))]
        for featurizer, chunk, _, scores in self.score_new_targets(graph, known, arcs):
            hard_scores, hard_targets = (tensor.numpy() for tensor in torch.from_numpy(scores).topk(count))
            np.put_along_axis(scores, hard_targets, -np.inf, axis=1)
            random_scores = np.take_along_axis(scores, random_targets[chunk], axis=1)
            # A random negative stands for nodes / count of them, so the sum estimates the softmax over all nodes.
            log_weights[chunk, 1 + count :] = np.log(len(nodes) / count)
            log_weights[chunk, 1:] += np.where(np.hstack([hard_scores, random_scores]) == -np.inf, -np.inf, 0)
            targets = np.column_stack([arcs.targets[chunk], hard_targets, random_targets[chunk]])
            rows = featurizer.compute_features(arcs.sources[chunk].repeat(targets.shape[1]), targets.ravel())
            features[chunk] = rows.reshape(*targets.shape, -1)
        return features, log_weights


def _fit_softmax(features: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Return the weights [columns] under which the first of `features` [queries, candidates, columns] is likeliest."""
    inputs, offsets = torch.from_numpy(features), torch.from_numpy(log_weights)
    scales = inputs.square().mean((0, 1)).sqrt().clamp_min(1e-3)
    weights, y_true = torch.zeros_like(scales), torch.zeros(len(inputs), dtype=torch.int64)

    def compute_loss() -> Tensor:
        loss = functional.cross_entropy(inputs @ (weights / scales) + offsets, y_true)
        return loss + _WEIGHT_PENALTY * weights.square().sum() / len(inputs)

    minimize_lbfgs(compute_loss, [weights], _MAX_STEPS)
    return (weights / scales).detach().numpy()
