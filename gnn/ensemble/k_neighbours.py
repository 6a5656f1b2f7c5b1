"""A k-nearest-neighbour classifier on the embeddings, for classes that are not linearly separable."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.ensemble.base import EnsembleMember, TrainingExamples
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.sparse import DenseMatrix
from nodelore.gnn.models.config import ModelSettings
from nodelore.pipeline.neighbours import NeighbourIndex, fit_centroids

_INVERSE_TEMPERATURE = 10.0
_SMOOTHING = 0.02
"""Added to the vote fraction of every class."""
_MAX_REFERENCE_NODES = 32_768
_CHUNK_SIZE = 32_768


class KNeighboursMember(EnsembleMember):
    """A cosine-weighted vote of the `model.similar_nodes` nearest training nodes, by their dense Deep features.

    Attributes:
        vectors: Unit vectors of the reference nodes, float16 [nodes, columns].
        labels: Their positions in `output_indices`, int64 [nodes].
        centroids: Cluster centres for approximate search, or None for exact search.
    """

    output_names = ("similar",)
    vectors: Tensor
    labels: Tensor
    centroids: Tensor | None

    @staticmethod
    def is_enabled(model_config: ModelSettings) -> bool:
        return bool(model_config.similar_nodes)

    def fit(self, examples: Sequence[TrainingExamples]) -> None:
        """Store the training nodes, or an evenly spaced sample of about `_MAX_REFERENCE_NODES`."""
        stride = -(-sum(len(graph.node_indices) for graph in examples) // _MAX_REFERENCE_NODES)
        vectors = torch.cat([_normalize_embeddings(graph.data, graph.node_indices[::stride]) for graph in examples])
        y_true, centroids = (
            torch.cat([graph.y_true[::stride] for graph in examples]),
            fit_centroids(vectors.cpu().numpy()),
        )
        self.vectors, self.labels = vectors.half(), torch.searchsorted(y_true.new_tensor(self.output_indices), y_true)
        self.centroids = None if centroids is None else torch.from_numpy(centroids)

    def predict_outputs(self, data: GraphData) -> dict[str, Tensor]:
        """Return the logarithm of each node's smoothed vote fractions."""
        device = data.device
        centroids = None if self.centroids is None else self.centroids.to(device)
        index, labels = NeighbourIndex(self.vectors.to(device, torch.float32), centroids), self.labels.to(device)
        fractions = torch.full((data.num_nodes, len(self.output_indices)), _SMOOTHING, device=device)
        node_chunks = torch.arange(data.num_nodes, device=device).split(_CHUNK_SIZE)
        for node_indices, chunk in zip(node_chunks, fractions.split(_CHUNK_SIZE), strict=True):
            queries = _normalize_embeddings(data, node_indices)
            cosines, neighbours = index.search_on_device(queries, self.model_config.similar_nodes or 0)
            chunk.scatter_add_(1, labels[neighbours], (_INVERSE_TEMPERATURE * cosines).softmax(1))
        return {"similar": fractions.log()}

    def state_dict(self) -> dict[str, Tensor]:
        state = {"voters": self.vectors, "votes": self.labels, "centres": self.centroids}
        return {f"{key}.{self.domain_index}": tensor for key, tensor in state.items() if tensor is not None}

    def load_state_dict(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        """Read `state`. The tensors are moved to `device` only while predicting."""
        self.vectors, self.labels = state[f"voters.{self.domain_index}"], state[f"votes.{self.domain_index}"]
        self.centroids = state.get(f"centres.{self.domain_index}")


def _normalize_embeddings(data: GraphData, node_indices: Tensor) -> Tensor:
    blocks = [block.select_rows(node_indices).to_tensor() for block in data.deep if isinstance(block, DenseMatrix)]
    return functional.normalize(torch.cat(blocks, 1))
