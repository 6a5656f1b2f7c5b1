"""The heads of a node classifier."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from nodelore.gnn.ensemble.registry import OUTPUT_NAMES
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.kernels.sparse import DenseMatrix, FeatureMatrix, SparseMatrix
from nodelore.gnn.models.base import Projection
from nodelore.gnn.objectives.label_encoder import ClassFeatures, LabelEncoder
from nodelore.pipeline.errors import DataError


class NodeHead(nn.Module):
    """Passes the encoder's logits through, and holds the ensemble parameters, which are fitted after training.

    Attributes:
        mix: The ensemble weights, float32 [domains, len(OUTPUT_NAMES)].
        offsets: The logit offset of each class, float32 [classes].
    """

    mix: Tensor
    offsets: Tensor

    def __init__(self, label_encoder: LabelEncoder) -> None:
        super().__init__()
        self.register_buffer("mix", torch.zeros(len(label_encoder.domains), len(OUTPUT_NAMES)))
        self.register_buffer("offsets", torch.zeros(label_encoder.class_count))

    def forward(self, z: Tensor) -> Tensor:
        return z

    def get_weights(self, domain_index: int) -> dict[str, Tensor]:
        """Return the scalar ensemble weight of each output of a domain, by output name."""
        return dict(zip(OUTPUT_NAMES, self.mix[domain_index], strict=True))

    def set_weights(self, domain_index: int, weights: Mapping[str, Tensor]) -> None:
        """Set the ensemble `weights` of the domain `domain_index` by output name, and its other weights to 0."""
        zero = self.mix.new_zeros(())
        self.mix[domain_index] = torch.stack([weights.get(name, zero) for name in OUTPUT_NAMES])


class ClassEmbeddingHead(NodeHead):
    """Scores a node embedding against class embeddings: a projection of each description plus a learned vector."""

    def __init__(self, label_encoder: LabelEncoder, data: GraphData, hidden_size: int, kernels: Kernels) -> None:
        super().__init__(label_encoder)
        self._class_blocks, bound = _build_class_blocks(data, label_encoder.class_features), hidden_size**-0.5
        self.projection = Projection(self._class_blocks, hidden_size, kernels, bias=False)
        self.learned = nn.Parameter(torch.empty(label_encoder.class_count, hidden_size).uniform_(-bound, bound))

    def forward(self, z: Tensor) -> Tensor:
        return z @ (self.projection(self._class_blocks) + self.learned).T

    def score_unseen_classes(self, z: Tensor, data: GraphData) -> Tensor:
        """Score the embeddings `z` [nodes, hidden] against the class descriptions of `data` alone."""
        return z @ self.projection(_build_class_blocks(data, data.class_features)).T


def align_ensemble_weights(saved_weights: Tensor, saved_names: Sequence[str]) -> Tensor:
    """Reorder the columns of `saved_weights` from `saved_names` to `OUTPUT_NAMES`. An output not saved gets 0.

    Raises:
        DataError: If an output with a non-zero weight belongs to no registered member.
    """
    columns = dict(zip(saved_names, saved_weights.T, strict=True))
    if unknown_names := [name for name, column in columns.items() if name not in OUTPUT_NAMES and column.any()]:
        raise DataError(f"The run uses the unknown ensemble outputs {unknown_names}. Upgrade nodelore, or retrain.")
    return torch.stack([columns.get(name, saved_weights.new_zeros(len(saved_weights))) for name in OUTPUT_NAMES], 1)


def _build_class_blocks(data: GraphData, class_features: ClassFeatures) -> list[FeatureMatrix]:
    """Return the dense blocks, or else the sparse ones, sorted by fingerprint so that their order is stable."""
    fingerprints = sorted(class_features)
    dense_blocks: list[FeatureMatrix] = [
        DenseMatrix(data.topology.to_tensor(class_features[fingerprint].toarray()))
        for fingerprint in fingerprints
        if isinstance(data.blocks_by_fingerprint[fingerprint], DenseMatrix)
    ]
    return dense_blocks or [SparseMatrix.from_scipy(class_features[key], data.device) for key in fingerprints]
