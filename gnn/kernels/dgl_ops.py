"""The DGL back end: the sparse operators on `dgl.ops`."""

from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor

from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.kernels.sparse import SparseMatrix, SparsityPattern
from nodelore.pipeline.optional import import_dgl

_MIN_WEIGHT = 1e-37


class DglKernels(Kernels):
    def __init__(self) -> None:
        self._dgl = import_dgl()
        self._graphs: WeakKeyDictionary[SparsityPattern, Any] = WeakKeyDictionary()

    def multiply_sparse(self, matrix: SparseMatrix, x: Tensor) -> Tensor:
        """Return `matrix` @ `x`."""
        return self._dgl.ops.u_mul_e_sum(self._get_graph(matrix.pattern), x, matrix.values[:, None])

    def compute_edge_softmax(self, pattern: SparsityPattern, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the softmax of `logits` over each row of `pattern`, and its logarithm, clamped to stay finite."""
        weights = self._dgl.ops.edge_softmax(self._get_graph(pattern), logits[:, None])[:, 0]
        return weights, weights.clamp_min(_MIN_WEIGHT).log()

    def _get_graph(self, pattern: SparsityPattern) -> Any:
        """Return the cached bipartite graph that has an edge from column to row for each entry of `pattern`."""
        if pattern not in self._graphs:
            edges = {("column", "entry", "row"): (pattern.indices.long(), pattern.rows.long())}
            self._graphs[pattern] = self._dgl.heterograph(edges, {"row": pattern.shape[0], "column": pattern.shape[1]})
        return self._graphs[pattern]
