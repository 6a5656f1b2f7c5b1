"""Converts a graph and its features to `GraphData`, identically in training and in prediction."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy.sparse import csr_array, eye_array

from nodelore.gnn import scaling
from nodelore.gnn.graph.adjacency import Adjacency
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.sparse import DenseMatrix, FeatureMatrix, IndexedMatrix, SparseMatrix
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.features import FeatureBlock, FeatureSet
from nodelore.pipeline.graph import TextGraph

TEXT_FEATURIZER_HINT = "That needs a featurizer of text, such as a sentence model, in features.deep or features.wide."
_MAX_COPIED_BYTES = 2**26


@dataclass(frozen=True)
class InputSpace:
    """The feature space that a model was trained in. The field names are stored in network.json.

    Attributes:
        fingerprints: The fingerprints of the `wide`, `deep` and `edge` blocks, in order.
        scaled: Whether blocks are scaled.
        statistics: The scaling of each dense block, by fingerprint.
        edge_types: The edge types seen in training, sorted.
        wide_in_deep: Whether the Deep component also reads the Wide blocks.
        weight_units: The divisor of the edge weights of each weighted training graph, by name. A graph without an
            entry is divided by its own mean weight.
    """

    fingerprints: dict[str, list[str]]
    scaled: bool
    statistics: dict[str, scaling.Statistics]
    edge_types: list[str]
    wide_in_deep: bool = False
    weight_units: dict[str, float] = field(default_factory=dict)

    @classmethod
    def fit(cls, graphs: Mapping[str, TextGraph], features: Mapping[str, FeatureSet], scaled: bool) -> Self:
        """Fit the space to `graphs` and their `features`, both by graph name. `scaled` enables scaling."""
        dense_matrices: dict[str, dict[str, np.ndarray]] = {}
        for name in graphs:
            for block in sum(_group_blocks(features[name]).values(), ()):
                if scaled and isinstance(block.matrix, np.ndarray) and not block.trainable:
                    dense_matrices.setdefault(block.fingerprint, {})[name] = block.matrix
        statistics = {key: scaling.compute_statistics([*by_graph.values()]) for key, by_graph in dense_matrices.items()}
        type_columns = (graph.edge_types for graph in graphs.values() if graph.edge_types is not None)
        edge_types = {name for column in type_columns for name in column.dictionary.cast(pa.string()).to_pylist()}
        return cls(_list_fingerprints(features[next(iter(graphs))]), scaled, statistics, sorted(edge_types))

    def fit_weight_units(self, graphs: Mapping[str, TextGraph]) -> Self:
        """Return a copy with the mean pair weight of each of the weighted `graphs`, by name, as its unit."""
        units = {name: float(_build_adjacency(graph).edge_weights.unit) for name, graph in graphs.items()}
        return replace(self, weight_units=units)

    def build_graph_data(self, graph: TextGraph, features: FeatureSet, device: torch.device, name: str) -> GraphData:
        """Scale the `features` of `graph` and move both to `device`. `name` is that of its training graph.

        Raises:
            DataError: If the features are in another feature space, or have another row count than the graph.
        """
        self._validate_features(graph, features, name)
        blocks = {block.fingerprint: block for block in features.wide + features.deep}
        matrices = {key: tuple(self._transform_block(block, device)) for key, block in blocks.items()}
        wide, deep = (sum((matrices[key] for key in self.fingerprints[kind]), ()) for kind in ("wide", "deep"))
        adjacency = _build_adjacency(graph, device, self.weight_units.get(name))
        edge = [self._encode_edge_types(graph, device)] if self.edge_types else []
        if features.edge and features.edge_row_indices is not None:
            rows = torch.as_tensor(features.edge_row_indices.astype(np.int64), device=device)
            edge += [IndexedMatrix(matrix, rows) for matrix in self._transform_block(features.edge, device)]
        for block in features.edge_attributes:
            rows = torch.arange(graph.num_edges, device=device)
            edge += [IndexedMatrix(matrix, rows) for matrix in self._transform_block(block, device)]
        if self.wide_in_deep or not deep:
            deep += tuple(matrix for matrix in wide if matrix not in deep)
        return GraphData(
            adjacency,
            wide,
            deep,
            tuple(edge),
            blocks_by_fingerprint={key: block_matrices[0] for key, block_matrices in matrices.items()},
            class_features=self.transform_class_features(features),
            name=name,
            node_columns=features.node_columns,
            edge_columns=features.edge_columns,
            node_ids=graph.ids,
        )

    def transform_class_features(self, features: FeatureSet) -> dict[str, csr_array]:
        """Scale the class descriptions' features as the nodes' are. Returns [classes, columns] by fingerprint."""
        host = torch.device("cpu")
        matrices = {block.fingerprint: next(self._transform_block(block, host)) for block in features.classes}
        return {
            key: matrix.to_scipy() if isinstance(matrix, SparseMatrix) else csr_array(matrix.to_tensor().numpy())
            for key, matrix in matrices.items()
        }

    def _validate_features(self, graph: TextGraph, features: FeatureSet, name: str) -> None:
        for kind, fingerprints in _list_fingerprints(features).items():
            if fingerprints != self.fingerprints[kind]:
                raise DataError(
                    f'Graph "{name}": its {kind} features are in another feature space than the model\'s '
                    f"(fingerprints {fingerprints}, expected {self.fingerprints[kind]}). "
                    "Featurize all graphs in one call, and predict through the saved run."
                )
        if graph.config.holdout and not features.classes:
            raise ConfigError(
                f'Graph "{name}" is a holdout, so its nodes are matched with its class descriptions. '
                + TEXT_FEATURIZER_HINT
            )
        if len(features.texts) != graph.num_nodes:
            raise DataError(
                f'Graph "{name}" has {graph.num_nodes:,} nodes, but its features have {len(features.texts):,} rows. '
                "Pass the features that were computed from this graph."
            )

    def _transform_block(self, block: FeatureBlock, device: torch.device) -> Iterator[FeatureMatrix]:
        """Yield the scaled block and then, if it has binned columns, their encoding."""
        matrix, statistics = block.matrix, self.statistics.get(block.fingerprint)
        if statistics:
            matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
            yield _standardize_matrix(matrix, statistics, device)
            if "knots" in statistics:
                yield SparseMatrix.from_scipy(scaling.encode_quantile_bins(matrix, statistics), device)
        elif isinstance(matrix, np.ndarray):
            yield DenseMatrix(_wrap_array(matrix).to(device), trainable=block.trainable)
        else:
            yield SparseMatrix.from_scipy(scaling.normalize_rows(matrix) if self.scaled else matrix, device)

    def _encode_edge_types(self, graph: TextGraph, device: torch.device) -> IndexedMatrix:
        """One-hot encode the edge types. A missing or unseen type is a row of zeros."""
        type_count = len(self.edge_types)
        codes = np.full(graph.num_edges, type_count)
        if graph.edge_types is not None:
            type_indices = pc.index_in(graph.edge_types.dictionary.cast(pa.string()), pa.array(self.edge_types))
            codes[:] = type_indices.take(graph.edge_types.indices).fill_null(type_count).to_numpy()
        identity = SparseMatrix.from_scipy(eye_array(type_count + 1, type_count, format="csr"), device)
        return IndexedMatrix(identity, torch.as_tensor(codes, device=device))


def _build_adjacency(graph: TextGraph, device: torch.device | str = "cpu", unit: float | None = None) -> Adjacency:
    mask = graph.get_undirected_mask()
    return Adjacency.from_edges(graph.num_nodes, graph.sources, graph.targets, graph.weights, device, unit, mask)


def _group_blocks(features: FeatureSet) -> dict[str, tuple[FeatureBlock, ...]]:
    edge = (features.edge, *features.edge_attributes) if features.edge else features.edge_attributes
    return {"wide": features.wide, "deep": features.deep, "edge": edge}


def _list_fingerprints(features: FeatureSet) -> dict[str, list[str]]:
    return {kind: [block.fingerprint for block in blocks] for kind, blocks in _group_blocks(features).items()}


def _wrap_array(matrix: np.ndarray) -> torch.Tensor:
    """Share the array's memory. torch warns if it is read-only, as Arrow's is, but nothing writes to features."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(np.ascontiguousarray(matrix))


def _standardize_matrix(matrix: np.ndarray, statistics: scaling.Statistics, device: torch.device) -> DenseMatrix:
    """A large matrix on the host, which may be a memory map, is not copied: it is standardised as it is read."""
    standardiser = torch.tensor(np.stack([statistics["centre"], statistics["scale"]]), device=device)
    if device.type != "cpu":
        return DenseMatrix(_wrap_array(matrix).to(device).sub_(standardiser[0]).mul_(standardiser[1]))
    lazy_matrix = DenseMatrix(_wrap_array(matrix), standardiser=standardiser)
    return lazy_matrix if matrix.nbytes > _MAX_COPIED_BYTES else DenseMatrix(lazy_matrix.to_tensor())
