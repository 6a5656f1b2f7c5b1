"""Multi-hop Wide, fitted separately from Deep: a linear model of the features of a node and of its neighbours.

    logits = b + sum over paths p of  S_p A_p X W_p

A_p averages along path p, and S_p scales the rows of A_p X to unit norm. A_p X is nearly dense, so it is never formed.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from nodelore.gnn.ensemble.base import EnsembleMember, TrainingExamples
from nodelore.gnn.ensemble.solver import minimize_lbfgs
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.kernels.sparse import FeatureMatrix, SparseMatrix
from nodelore.gnn.models.config import ModelSettings
from nodelore.pipeline.progress import track_progress

PATHS = {"own": (), "out": ("out",), "in": ("in",), "two_hops": ("both", "both")}
"""The edge directions from a node to the nodes whose features each output reads."""
_PATH_SCALES = (1.0, 0.5, 0.5, 0.7)
"""How far each path's weights move for the same penalty. Neighbours' features are less informative than a node's."""
_L2_PENALTY = 0.015
_MAX_STEPS = 40
_PROJECTION_SIZE = 64
_MAX_WEIGHT_COUNT = 2**24


class MultiHopFeatures:
    """The Wide features of the graph `data` along each path, restricted to each block's `columns`.

    Attributes:
        paths: The mean-aggregation matrices of each path.
        scales: S_p of each path, float32 [num_nodes, 1].
    """

    def __init__(self, data: GraphData, columns: Sequence[Tensor], kernels: Kernels) -> None:
        self.kernels = kernels
        self.blocks = [block.select_columns(indices) for block, indices in zip(data.wide, columns, strict=True)]
        self.paths = [list(map(data.edge_weights.get_mean_matrix, directions)) for directions in PATHS.values()]
        # A random projection approximately preserves row norms.
        rng = np.random.default_rng(0)
        projections = (rng.standard_normal((len(indices), _PROJECTION_SIZE), np.float32) for indices in columns)
        projected = self.project_blocks(list(map(data.topology.to_tensor, projections))) / _PROJECTION_SIZE**0.5
        norms = (self.propagate_values(path, projected).norm(dim=1, keepdim=True) for path in self.paths)
        self.scales = [(1 / norm).nan_to_num(posinf=0) for norm in norms]

    def project_blocks(self, weights: Sequence[Tensor]) -> Tensor:
        """Return X W, from one matrix [columns, outputs] per block."""
        first, *rest = map(self.kernels.project_block, self.blocks, weights)
        return sum(rest, first)

    def propagate_values(self, path: Sequence[SparseMatrix], values: Tensor) -> Tensor:
        """Return the product of the matrices of `path` and `values` [num_nodes, outputs]."""
        for matrix in reversed(path):
            values = self.kernels.multiply_sparse(matrix, values)
        return values

    def compute_logits(self, weights: Sequence[Sequence[Tensor]], bias: Tensor) -> list[Tensor]:
        """Return [num_nodes, outputs] per path, from `weights` by path and block. `bias` is added to the first."""
        first, *rest = (
            scale * self.propagate_values(path, self.project_blocks(path_weights))
            for scale, path, path_weights in zip(self.scales, self.paths, weights, strict=True)
        )
        return [first + bias, *rest]


class MultiHopLinearMember(EnsembleMember):
    """One output per path.

    Attributes:
        columns: Per block, the indices of the columns that have weights. Empty until fitted or loaded.
        weights: Per path and block, float32 [columns, outputs].
        bias: float32 [outputs].
    """

    output_names = tuple(PATHS)
    columns: Sequence[Tensor] = ()
    weights: list[list[Tensor]]
    bias: Tensor

    @staticmethod
    def is_enabled(model_config: ModelSettings) -> bool:
        return model_config.uses_wide_ensemble

    def fit(self, examples: Sequence[TrainingExamples]) -> None:
        """Minimise the loss plus an L2 penalty on the distance from the loaded weights, or else from zero."""
        if not self.columns:
            self._initialize_weights([graph.data for graph in examples])
        graph_features = [MultiHopFeatures(graph.data, self.columns, self.kernels) for graph in examples]
        deltas, bias = [list(map(torch.zeros_like, path_weights)) for path_weights in self.weights], self.bias.clone()
        variables = [delta for path_deltas in deltas for delta in path_deltas]

        def apply_deltas() -> list[list[Tensor]]:
            return [
                [weight.add(delta, alpha=scale) for weight, delta in zip(path_weights, path_deltas, strict=True)]
                for path_weights, path_deltas, scale in zip(self.weights, deltas, _PATH_SCALES, strict=True)
            ]

        def compute_penalized_loss() -> Tensor:
            weights = apply_deltas()
            loss = _L2_PENALTY * torch.stack([delta.square().sum() for delta in variables]).sum()
            for features, graph in zip(graph_features, examples, strict=True):
                first, *rest = features.compute_logits(weights, bias)
                loss = loss + graph.compute_loss(sum(rest, first))
            return loss

        with track_progress("Fitting Wide", _MAX_STEPS) as advance:
            minimize_lbfgs(compute_penalized_loss, [*variables, bias], _MAX_STEPS, advance)
        self.weights, self.bias = apply_deltas(), bias

    def _initialize_weights(self, graph_data: Sequence[GraphData]) -> None:
        output_size = len(self.output_indices)
        max_count = max(1, _MAX_WEIGHT_COUNT // (len(PATHS) * output_size))
        block_groups = zip(*(data.wide for data in graph_data), strict=True)
        self.columns = [_select_frequent_columns(blocks, max_count) for blocks in block_groups]
        self.bias = torch.zeros(output_size, device=graph_data[0].device)
        self.weights = [[self.bias.new_zeros(len(indices), output_size) for indices in self.columns]] * len(PATHS)

    def predict_outputs(self, data: GraphData) -> dict[str, Tensor]:
        logits = MultiHopFeatures(data, self.columns, self.kernels).compute_logits(self.weights, self.bias)
        return dict(zip(PATHS, logits, strict=True))

    def state_dict(self) -> dict[str, Tensor]:
        groups = zip(("columns", *PATHS), (self.columns, *self.weights), strict=True)
        state = {f"{name}.{index}": tensor for name, tensors in groups for index, tensor in enumerate(tensors)}
        return {f"wide.{self.domain_index}.{key}": tensor for key, tensor in (state | {"bias": self.bias}).items()}

    def load_state_dict(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        """Copy the weights in `state` to `device`."""
        prefix = f"wide.{self.domain_index}"
        block_count = sum(key.startswith(f"{prefix}.columns.") for key in state)
        self.columns, *self.weights = (
            [state[f"{prefix}.{name}.{index}"].to(device) for index in range(block_count)]
            for name in ("columns", *PATHS)
        )
        self.bias = state[f"{prefix}.bias"].to(device)


def _select_frequent_columns(blocks: Sequence[FeatureMatrix], max_count: int) -> Tensor:
    """Return the ascending indices of the at most `max_count` most frequent non-zero columns, or of all dense ones.

    `blocks` is the same block in each graph.
    """
    if not isinstance(blocks[0], SparseMatrix):
        return torch.arange(blocks[0].column_count, device=blocks[0].matrix.device)
    column_indices = torch.cat([block.pattern.indices for block in blocks if isinstance(block, SparseMatrix)])
    frequencies = column_indices.bincount(minlength=blocks[0].column_count)
    column_count = min(max_count, max(1, int(frequencies.count_nonzero())))
    return frequencies.argsort(descending=True, stable=True)[:column_count].sort().values
