"""Any of the models as a plain torch module, for a custom training loop."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from nodelore.gnn.config import ModelConfig
from nodelore.gnn.defaults import resolve_static_defaults
from nodelore.gnn.graph.adjacency import Adjacency
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels import choose_kernels
from nodelore.gnn.kernels.sparse import DenseMatrix, FeatureMatrix, SparseMatrix
from nodelore.gnn.models.network import Network
from nodelore.pipeline.settings import parse_settings


class GraphModule(nn.Module):
    """A model that is called on a DGLGraph or a PyG `edge_index`.

    Args:
        model: A model's name, or its settings as in a config's `model` section.
        features: Number of columns of `x`.
        outputs: Number of output columns.
        wide_features: Number of columns of `wide`. Default: `features`.
    """

    def __init__(
        self, model: str | Mapping[str, Any], features: int, outputs: int, wide_features: int | None = None
    ) -> None:
        super().__init__()
        config = resolve_static_defaults(parse_settings(ModelConfig, model, "model"))
        deep, wide = (DenseMatrix(torch.empty(0, size)) for size in (features, wide_features or features))
        data = GraphData(Adjacency.from_edges(0, np.empty(0, np.int64), np.empty(0, np.int64)), (wide,), (deep,))
        self.network = Network(config, data, outputs, choose_kernels("auto", data.device))
        self._cached_graph: tuple[Tensor, Adjacency] | None = None

    def forward(self, graph: Any, x: Tensor, wide: Tensor | None = None) -> Tensor:
        """Compute the outputs, of shape [num_nodes, outputs].

        Args:
            graph: A DGLGraph, or an `edge_index` of shape [2, num_edges].
            x: Dense or sparse node features, of shape [num_nodes, features].
            wide: The input of the Wide component, of shape [num_nodes, wide_features]. Default: `x`.
        """
        edge_index = graph if isinstance(graph, Tensor) else torch.stack(graph.edges())
        adjacency, deep = self._get_adjacency(edge_index.cpu(), x), _to_feature_matrix(x)
        return self.network(GraphData(adjacency, (deep if wide is None else _to_feature_matrix(wide),), (deep,)))

    def _get_adjacency(self, edge_index: Tensor, x: Tensor) -> Adjacency:
        """Return the adjacency of `edge_index`. The last one is cached, because most loops pass the same graph."""
        if self._cached_graph:
            cached_index, adjacency = self._cached_graph
            topology = adjacency.edge_weights.topology
            if (topology.num_nodes, topology.device) == (len(x), x.device) and cached_index.equal(edge_index):
                return replace(adjacency)  # Without its cached matrices, which may come from inference mode.
        sources, targets = edge_index.numpy()
        self._cached_graph = edge_index.clone(), Adjacency.from_edges(len(x), sources, targets, device=x.device)
        kernels = choose_kernels("auto", x.device)
        for module in self.network.modules():
            if hasattr(module, "kernels"):
                module.kernels = kernels  # type: ignore[assignment]
        return self._cached_graph[1]


def _to_feature_matrix(x: Tensor) -> FeatureMatrix:
    if x.layout == torch.strided:
        return DenseMatrix(x)
    entries = x.detach().cpu().to_sparse_coo().coalesce()
    matrix = csr_array((entries.values().numpy(), entries.indices().numpy()), tuple(x.shape))
    return SparseMatrix.from_scipy(matrix, x.device)
