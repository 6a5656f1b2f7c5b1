"""Scores nodes against class descriptions, without training or labels."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from urllib.parse import quote

import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.ensemble.base import EnsembleMember, TrainingExamples
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels, ResidualStackSpec
from nodelore.gnn.kernels.sparse import DenseMatrix, SparseMatrix
from nodelore.gnn.models.config import ModelSettings
from nodelore.gnn.objectives.label_encoder import ClassFeatures

type Statistics = dict[str, Tensor]

_SPARSE_WEIGHT = 20.0
"""The weight of a cosine between sparse features, relative to standardised dense scores."""
_CHUNK_SIZE = 4096
_RESTART_PROBABILITY = 0.15
_PROPAGATION_STEPS = 10
_REFINEMENT_ROUNDS = 3
_INVERSE_TEMPERATURE = 3.0
_DESCRIPTION_WEIGHT = 0.5
"""The weight of the descriptions' scores. The remainder is that of the prototypes' scores."""
_PSEUDO_COUNT = 2
"""The number of nodes that a description counts as. It stabilises the class means of a very small graph."""


class ClassDescriptionMember(EnsembleMember):
    """A prior from the descriptions of the trained classes.

    Attributes:
        statistics: The statistics of each graph that has been scored, by percent-encoded graph name. A saved run has
            those of its training graphs, so that other nodes do not affect a node's scores.
    """

    output_names = ("descriptions",)

    @cached_property
    def statistics(self) -> defaultdict[str, Statistics]:
        return defaultdict(dict)

    @staticmethod
    def is_enabled(model_config: ModelSettings) -> bool:
        return bool(model_config.class_prior)

    def fit(self, examples: Sequence[TrainingExamples]) -> None:
        """Discard the statistics of a warm start. The new ones need no `examples`, and are fitted on first use."""
        self.statistics.clear()

    def predict_outputs(self, data: GraphData) -> dict[str, Tensor]:
        # Sorted, because the stored prototypes concatenate the blocks, and loading a run reorders them.
        blocks = sorted(self.label_encoder.class_features.items())
        class_features = {key: rows[self.output_indices] for key, rows in blocks}
        statistics = self.statistics[quote(data.name, safe="")]
        return {"descriptions": score_class_descriptions(data, class_features, self.kernels, statistics)}

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"descriptions.{self.domain_index}:{graph_name}:{key}": tensor
            for graph_name, statistics in self.statistics.items()
            for key, tensor in statistics.items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        """Copy the statistics in `state` to `device`."""
        for path, tensor in state.items():
            if path.startswith(f"descriptions.{self.domain_index}:"):
                _, graph_name, key = path.split(":", 2)
                self.statistics[graph_name][key] = tensor.to(device)


def score_class_descriptions(
    data: GraphData, class_features: ClassFeatures, kernels: Kernels, statistics: Statistics | None = None
) -> Tensor:
    """Score every node of `data` against each row of `class_features`, on `kernels`.

    1. Cosines between centred features, since the direction that all texts share does not separate classes.
    2. Personalised PageRank, since neighbours mostly share a class.
    3. A prototype of each class from its high-scoring nodes, which are closer to its other nodes than any description
       is. Steps 1 and 2 are repeated with the prototypes.

    Means are balanced over the classes predicted in the previous round. A plain mean would force equal class sizes.

    The means, scales and prototypes of the last round are written to `statistics` if it is empty. Otherwise they are
    read from it, and no other round is computed.

    Returns:
        float32 [num_nodes, classes], with a root mean square of 1 on the graph that `statistics` is from.
    """
    statistics = {} if statistics is None else statistics
    blocks, descriptions, sparse_cosines = {}, {}, {}
    for fingerprint, matrix in class_features.items():
        block, vectors = data.blocks_by_fingerprint[fingerprint], data.topology.to_tensor(matrix.toarray())
        if isinstance(block, SparseMatrix):
            sparse_cosines[fingerprint] = _SPARSE_WEIGHT * kernels.project_block(block, vectors.T.contiguous())
        else:
            blocks[fingerprint], descriptions[fingerprint] = block, vectors
    row_counts = [data.num_nodes] * (_PROPAGATION_STEPS + 1)
    pagerank = ResidualStackSpec(data.adjacency.gcn_matrix, row_counts, _RESTART_PROBABILITY)
    node_weights = data.adjacency.gcn_matrix.values.new_zeros(data.num_nodes)

    def get_statistic(key: str, compute: Callable[[], Tensor]) -> Tensor:
        if key not in statistics:
            statistics[key] = compute()
        return statistics[key]

    def center_columns(key: str, scores: Tensor) -> Tensor:
        """Subtract the weighted mean, or a class that is slightly similar to all nodes or to the hubs would win."""
        return scores - get_statistic(f"{key}.mean", lambda: node_weights @ scores)

    def standardize_rows(key: str, scores: Tensor) -> Tensor:
        return standardize_scores(scores, get_statistic(f"{key}.scale", lambda: _compute_scale(scores)))

    def propagate_scores(key: str, scores: Tensor) -> Tensor:
        return standardize_rows(key, center_columns(key, kernels.apply_residual_stack(pagerank, scores, scores)))

    def compute_mean(fingerprint: str) -> Tensor:
        prior = descriptions[fingerprint].mean(0)
        chunks = (chunk - prior for chunk in blocks[fingerprint].iter_chunks(_CHUNK_SIZE))
        return prior + _sum_rows(node_weights[:, None], chunks)[0]

    def compute_round(uses_prototypes: bool) -> Tensor:
        dense_blocks = list(blocks.values())
        means = [get_statistic(f"{key}.mean", partial(compute_mean, key)) for key in blocks]
        sparse_scores = (center_columns(key, cosines) for key, cosines in sparse_cosines.items())
        dense_scores = standardize_rows("dense", _compute_cosines(dense_blocks, means, class_vectors))
        scores = propagate_scores("descriptions", sum(sparse_scores, dense_scores))
        if not uses_prototypes:
            return scores
        class_sums = get_statistic(
            "class_sums",
            lambda: _sum_rows((_INVERSE_TEMPERATURE * scores).softmax(1), _iter_unit_vectors(dense_blocks, means)),
        )
        prototypes = functional.normalize(class_sums + _PSEUDO_COUNT * class_vectors)
        prototype_scores = propagate_scores("prototypes", _compute_cosines(dense_blocks, means, prototypes))
        return standardize_rows("final", prototype_scores.lerp(scores, _DESCRIPTION_WEIGHT))

    if not blocks:  # Most nodes share no word with any class, so their predictions do not estimate the class sizes.
        cosines = torch.stack(list(sparse_cosines.values())).sum(0)
        node_weights += 1 / (len(cosines) + _PSEUDO_COUNT * cosines.shape[1])
        return propagate_scores("descriptions", center_columns("sparse", cosines))
    class_vectors = torch.cat([functional.normalize(rows - rows.mean(0)) for rows in descriptions.values()], dim=1)
    for round_index in range(0 if statistics else _REFINEMENT_ROUNDS):
        y_pred = compute_round(uses_prototypes=round_index > 0).argmax(1)
        # The weights sum to less than 1 if a class has few nodes or none.
        node_weights = 1 / (len(class_vectors) * (y_pred.bincount()[y_pred] + _PSEUDO_COUNT))
        statistics.clear()
    return compute_round(uses_prototypes=True)


def standardize_scores(scores: Tensor, scale: Tensor | None = None) -> Tensor:
    """Centre each row of `scores` [nodes, classes], and divide by `scale`: by default, the root mean square."""
    return (scores - scores.mean(1, keepdim=True)) / (_compute_scale(scores) if scale is None else scale)


def _compute_scale(scores: Tensor) -> Tensor:
    return scores.var(1, correction=0).mean().sqrt().clamp_min(1e-12)


def _iter_unit_vectors(blocks: Sequence[DenseMatrix], means: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yield the centred and normalised rows of the blocks in chunks, so that no block is copied whole."""
    for chunks in zip(*(block.iter_chunks(_CHUNK_SIZE) for block in blocks), strict=True):
        yield torch.cat([functional.normalize(chunk - mean) for chunk, mean in zip(chunks, means, strict=True)], 1)


def _compute_cosines(blocks: Sequence[DenseMatrix], means: Sequence[Tensor], class_vectors: Tensor) -> Tensor:
    return torch.cat([node_vectors @ class_vectors.T for node_vectors in _iter_unit_vectors(blocks, means)])


def _sum_rows(weights: Tensor, chunks: Iterable[Tensor]) -> Tensor:
    """Return `weights.T @ torch.cat(chunks)`."""
    chunk_pairs = zip(weights.split(_CHUNK_SIZE), chunks, strict=True)
    return torch.stack([chunk_weights.T @ chunk for chunk_weights, chunk in chunk_pairs]).sum(0)
