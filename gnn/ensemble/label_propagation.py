"""Propagates values from the training nodes over the edges, so that no node receives its own value."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.ensemble.base import EnsembleMember, TrainingExamples
from nodelore.gnn.ensemble.training_labels import FOLD_COUNT, NodeLabels, TrainingLabels
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.models.config import ModelSettings

DEFAULT_DECAY = 0.9
_STEP_COUNT = 30
"""It is fixed, because a convergence test over all nodes would make one component depend on another."""
_MAX_BATCH_COLUMNS, _MAX_THREADS = 48, 4
_PRIOR_WEIGHT = 0.02
_CPU = torch.device("cpu")


class OutOfFoldPropagator:
    """A training node receives the values of the other folds, and any other node those of all folds.

    Each method returns float32 [num_nodes, columns + 1]. The last column is the total weight of the values received.
    The sums are in float64, so that their order does not move a result across a tree's threshold.

    Args:
        labels: The training nodes and their folds.
        values: [training nodes, columns], in the order of `labels.node_indices`.
        device: Computes the sparse products. On the CPU, SciPy does.
    """

    def __init__(self, labels: NodeLabels, values: np.ndarray, device: torch.device = _CPU) -> None:
        self._device = device
        self._folds, self._values = labels.folds, np.zeros((len(labels.folds), values.shape[1] + 1))
        self._values[labels.node_indices] = np.column_stack([values, np.ones(len(values))])

    def sum_neighbours(self, matrix: csr_array, hop_count: int = 1) -> np.ndarray:
        """Multiply the values `hop_count` times by `matrix` [num_nodes, num_nodes]."""
        multiply = self._load_matrix(matrix)

        def propagate(values: Any, is_unknown: Any) -> Any:
            for _ in range(hop_count):
                values = multiply(values)
            return values

        return self._map_folds(propagate)

    def diffuse_values(self, adjacency: csr_array, decay: float = DEFAULT_DECAY) -> np.ndarray:
        """Approximate the conditional mean of a Gaussian field with precision I - `decay` D^-1/2 `adjacency` D^-1/2."""
        degrees = adjacency.sum(axis=1, dtype=np.float64)
        scale = diags_array(np.where(degrees > 0, degrees, 1) ** -0.5)
        multiply = self._load_matrix(csr_array(decay * scale @ adjacency @ scale))
        where: Any = np.where if self._device == _CPU else torch.where

        def propagate(values: Any, is_unknown: Any) -> Any:
            received = multiply(values)
            for _ in range(_STEP_COUNT - 1):
                received = multiply(where(is_unknown, received, values))
            return received

        return self._map_folds(propagate)

    def _load_matrix(self, matrix: csr_array) -> Callable[[Any], Any]:
        """Return a function that multiplies `matrix` by float64 values on the device."""
        matrix = matrix.astype(np.float64, copy=False)
        if self._device == _CPU:
            return matrix.dot
        indices, indptr, weights = map(self._to_device, (matrix.indices, matrix.indptr, matrix.data))
        return lambda values: functional.embedding_bag(
            indices, values, indptr, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    def _to_device(self, array: np.ndarray) -> Any:
        return array if self._device == _CPU else torch.from_numpy(array).to(self._device)

    def _map_folds(self, propagate: Callable[[Any, Any], Any]) -> np.ndarray:
        """Call `propagate(values, is_unknown)` with several folds side by side, and select each node's own fold."""
        (node_count, width), result = self._values.shape, np.empty(self._values.shape, np.float32)

        def fill_folds(folds: np.ndarray) -> None:
            is_own_fold = self._folds[:, None] == folds
            is_unknown = (is_own_fold | (self._folds[:, None] == FOLD_COUNT)).repeat(width, 1)
            values = np.where(is_unknown, 0, np.tile(self._values, len(folds)))
            received = propagate(self._to_device(values), self._to_device(is_unknown))
            received = received if self._device == _CPU else received.float().numpy(force=True)
            result[is_own_fold.any(1)] = received.reshape(node_count, len(folds), width)[is_own_fold]

        thread_count = min(torch.get_num_threads(), _MAX_THREADS) if self._device == _CPU else 1
        batch_count = max(thread_count, -(-(FOLD_COUNT + 1) * width // _MAX_BATCH_COLUMNS))
        with ThreadPoolExecutor(thread_count) as pool:  # SciPy releases the GIL.
            map_batches = pool.map if thread_count > 1 else map
            list(map_batches(fill_folds, np.array_split(np.arange(FOLD_COUNT + 1), min(batch_count, FOLD_COUNT + 1))))
        return result


class LabelPropagationMember(EnsembleMember):
    """The weighted mean of the training labels near a node, relative to their overall mean. It is 0 without any."""

    output_names = ("labels",)
    training_labels: TrainingLabels

    @staticmethod
    def is_enabled(model_config: ModelSettings) -> bool:
        return bool(model_config.label_propagation)

    def get_initial_weights(self) -> dict[str, float]:
        return {"labels": 0.0 if self.model_config.boosted_trees else 0.2}

    def fit(self, examples: Sequence[TrainingExamples]) -> None:
        self.training_labels = TrainingLabels.from_examples(examples, self.output_indices)

    def predict_outputs(self, data: GraphData) -> dict[str, Tensor]:
        """Return a difference of numbers, or for classes a log ratio of frequencies."""
        output_size = len(self.output_indices)
        labels = self.training_labels.assign_to_nodes(data, output_size)
        prior = self.training_labels.encode_targets(output_size).mean(0)
        propagator = OutOfFoldPropagator(labels, labels.targets - prior, data.device)
        received = propagator.diffuse_values(build_symmetric_matrix(data))
        outputs = received[:, :-1] / (received[:, -1:] + _PRIOR_WEIGHT)
        if not self.label_encoder.is_numeric:
            outputs = np.log1p(outputs / (prior + _PRIOR_WEIGHT))
        return {"labels": data.topology.to_tensor(outputs)}

    def state_dict(self) -> dict[str, Tensor]:
        return self.training_labels.state_dict(f"labels.{self.domain_index}")

    def load_state_dict(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        """Read `state`. The labels stay on the host, whatever the `device`."""
        self.training_labels = TrainingLabels.from_state_dict(state, f"labels.{self.domain_index}")


def build_symmetric_matrix(data: GraphData) -> csr_array:
    """Return the weighted adjacency of `data`, [num_nodes, num_nodes], with each arc in both directions."""
    arcs = csr_array((data.edge_weights.arc_weights, data.topology.arcs), shape=(data.num_nodes,) * 2)
    return arcs.maximum(arcs.T)
