"""Attributes the predicted class of a node to Wide and Deep, to its own features and to its neighbours.

Every contribution is to the logit of the predicted class, relative to the mean over the classes. For a numeric label
it is to the prediction, in the units of the label, and may be negative.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from nodelore.gnn.ensemble.multi_hop_linear import PATHS, MultiHopFeatures, MultiHopLinearMember
from nodelore.gnn.ensemble.registry import NETWORK_OUTPUT
from nodelore.gnn.ensemble.stacked_trees import StackedTreesMember
from nodelore.gnn.kernels.sparse import FeatureMatrix, SparseMatrix
from nodelore.gnn.models.network import Network
from nodelore.gnn.models.wide import Wide
from nodelore.gnn.objectives.base import Objective
from nodelore.gnn.tasks.bound import ColumnWeight, Explanation
from nodelore.gnn.tasks.node_ensemble import Ensemble

_MODELS_WITHOUT_MESSAGE_PASSING = ("mlp", "linear", "imlinear")


class _WideTerms(NamedTuple):
    """Wide's part of the logits, including its ensemble weight, whether it was trained jointly or separately.

    Attributes:
        self_scale: The factor [num_nodes, 1] on a node's own features.
        logits: [num_nodes, classes].
        messages: For each last hop into a node: its matrix, the logits that it carries, and the receiver's scale.
    """

    self_scale: Tensor
    logits: Tensor
    messages: list[tuple[SparseMatrix, Tensor, Tensor]]


class Explainer:
    """Explains the predictions of `ensemble` by the weights of one `network`, and the calibrated `objective`."""

    def __init__(self, network: Network, ensemble: Ensemble, objective: Objective | None = None) -> None:
        self._network, self._ensemble, self._objective = network, ensemble, objective or ensemble.objective
        self._data, self._ensemble_weights = ensemble.split.data, network.head.get_weights(ensemble.domain_index)
        self._member = next((member for member in ensemble.members if isinstance(member, MultiHopLinearMember)), None)
        # The Wide module that is the whole network, or that was trained jointly with it.
        self._joint_wide, gamma = (
            (network.deep, 1.0) if isinstance(network.deep, Wide) else (network.wide, network.config.joint_gamma)
        )
        self._joint_weight = gamma * self._ensemble_weights[NETWORK_OUTPUT]

    def explain_nodes(self, logits: Sequence[Tensor], node_indices: np.ndarray, top: int) -> list[Explanation]:
        """Return the `top` columns and neighbours of each of `node_indices`.

        `logits` is the ensemble's [num_nodes, classes] for each seed, starting with that of the explained network.
        """
        data, objective, wide = self._data, self._objective, self._wide_terms
        y_pred, predictions, confidences = objective.select_explained_outputs([item[node_indices] for item in logits])
        signed, unit = objective.has_signed_contributions, objective.output_unit

        def compute_contributions(matrix: FeatureMatrix, values: Tensor, scale: Tensor, skip_self: bool) -> csr_array:
            """Return scale[i] * matrix[i, j] * values[j, the class of i], for each i in `node_indices`."""
            rows = matrix.select_rows(torch.as_tensor(node_indices, dtype=torch.int64, device=scale.device))
            host_rows = rows.to_scipy() if isinstance(rows, SparseMatrix) else csr_array(rows.to_tensor().cpu().numpy())
            entries, centered = host_rows.tocoo(), objective.center_outputs(values).cpu().numpy()
            i, j = entries.coords
            products = unit * entries.data * scale.cpu().numpy()[node_indices[i], 0] * centered[j, y_pred[i]]
            return csr_array((products * (node_indices[i] != j) if skip_self else products, (i, j)), entries.shape)

        deep_logits = logits[0] - self._network.head.offsets[self._ensemble.output_indices] - wide.logits
        messages = list(wide.messages)
        if self._network.config.type not in _MODELS_WITHOUT_MESSAGE_PASSING:
            messages.append((data.adjacency.gcn_matrix, deep_logits, torch.ones_like(wide.self_scale)))
        by_neighbour = csr_array((len(node_indices), data.num_nodes), dtype=np.float32)
        for message in messages:
            by_neighbour += compute_contributions(*message, skip_self=True)
        by_column = [
            compute_contributions(block, weights, wide.self_scale, skip_self=False)
            for block, weights in zip(data.wide, self._feature_weights, strict=False)
        ]
        wide_evidence, deep_evidence = (
            (part.abs() if signed else objective.center_outputs(part).relu()).cpu().numpy()[node_indices, y_pred]
            for part in (wide.logits, deep_logits)
        )
        wide_fractions = (wide_evidence / (wide_evidence + deep_evidence).clip(min=1e-9)).tolist()
        return list(
            map(
                Explanation,
                predictions,
                confidences,
                wide_fractions,
                [1 - fraction for fraction in wide_fractions],
                _select_top_columns(by_column, len(node_indices), top, signed),
                _select_top_entries(by_neighbour, top, signed),
                self._explain_trees(node_indices, y_pred, top),
            )
        )

    def _explain_trees(self, node_indices: np.ndarray, y_pred: np.ndarray, top: int) -> list[list[tuple[str, float]]]:
        """Return the `top` features of the boosted trees for the output `y_pred` of each of `node_indices`."""
        ensemble, objective = self._ensemble, self._objective
        member = next((member for member in ensemble.members if isinstance(member, StackedTreesMember)), None)
        if not member or not len(node_indices):
            return [[] for _ in node_indices]
        contributions = member.compute_contributions(self._data, node_indices, self._ensemble_weights)
        values = torch.from_numpy(np.stack(list(contributions.values()), axis=2)[:, ensemble.domain_columns])
        values = objective.output_unit * objective.center_outputs(values).numpy()[np.arange(len(y_pred)), y_pred]
        names, rows = (
            list(contributions),
            _select_top_entries(csr_array(values), top, objective.has_signed_contributions),
        )
        return [[(names[index], value) for index, value in row] for row in rows]

    def rank_columns(self, top: int) -> dict[Any, list[ColumnWeight]]:
        """Return the `top` Wide columns by weight for each class, or {} without Wide."""
        blocks = [
            csr_array(self._objective.center_outputs(weights).T.cpu().numpy()) for weights in self._feature_weights
        ]
        if self._objective.has_signed_contributions and blocks:
            signs = {"higher values": 1, "lower values": -1}
            return {name: _select_top_columns([sign * b for b in blocks], 1, top)[0] for name, sign in signs.items()}
        classes = self._objective.list_output_values() if blocks else []
        return dict(zip(classes, _select_top_columns(blocks, len(classes), top), strict=True))

    @cached_property
    def _feature_weights(self) -> list[Tensor]:
        """Per Wide block, [columns, classes]: the logits per unit of a node's own features, before `self_scale`."""
        ensemble, member, blocks = self._ensemble, self._member, self._data.wide
        if member:
            gain, class_count = self._ensemble_weights["own"], len(ensemble.output_indices)
            return [
                weights.new_zeros(block.column_count, class_count).index_copy(
                    0, columns, gain * weights[:, ensemble.domain_columns]
                )
                for block, columns, weights in zip(blocks, member.columns, member.weights[0], strict=True)
            ]
        if self._joint_wide is None:
            return []
        norm, gain = self._joint_wide.norm, self._joint_weight
        if isinstance(norm, torch.nn.BatchNorm1d) and norm.running_var is not None:
            gain = gain * (norm.weight if norm.affine else 1) / (norm.running_var + norm.eps).sqrt()
        block_weights = list(self._joint_wide.linear.weights)[: len(blocks)]
        return [self._network.head(gain * weights)[:, ensemble.output_indices] for weights in block_weights]

    @cached_property
    def _wide_terms(self) -> _WideTerms:
        network, ensemble, member, data = self._network, self._ensemble, self._member, self._data
        if member:
            features, messages = MultiHopFeatures(data, member.columns, network.kernels), []
            for name, path, weights, scale in zip(PATHS, features.paths, member.weights, features.scales, strict=True):
                if path:
                    sent_logits = features.propagate_values(path[1:], features.project_blocks(weights))
                    sent_logits = self._ensemble_weights[name] * sent_logits[:, ensemble.domain_columns]
                    messages.append((path[0], sent_logits, scale))
            path_logits = [self._ensemble_weights[name] * ensemble.member_outputs[name] for name in PATHS]
            return _WideTerms(features.scales[0], torch.stack(path_logits).sum(0), messages)
        ones = self._joint_weight.new_ones(data.num_nodes, 1)
        if self._joint_wide is None:
            return _WideTerms(ones, ones.new_zeros(data.num_nodes, len(ensemble.output_indices)), [])
        logits, sent_logits = (
            self._joint_weight * network.head(z)[:, ensemble.output_indices]
            for z in (self._joint_wide(data), self._joint_wide.embed_nodes(data))
        )
        if not network.config.intersect_memory:
            return _WideTerms(ones, logits, [])
        self_scale = ones / (data.adjacency.degrees[:, None] + 1)
        return _WideTerms(self_scale, logits, [(data.adjacency.gcn_matrix, sent_logits, ones)])


def _select_top_columns(
    blocks: Sequence[csr_array], row_count: int, top: int, signed: bool = False
) -> list[list[ColumnWeight]]:
    """Return `_select_top_entries` of each row over all `blocks`, for `top` and `signed`."""
    rows: list[list[ColumnWeight]] = [[] for _ in range(row_count)]
    for block_index, block in enumerate(blocks):
        for row, entries in zip(rows, _select_top_entries(block, top, signed), strict=True):
            row += [(block_index, *entry) for entry in entries]
    return [sorted(row, key=lambda entry: -abs(entry[2]))[:top] for row in rows]


def _select_top_entries(matrix: csr_array, top: int, signed: bool = False) -> list[list[tuple[int, float]]]:
    """Return each row's `top` largest entries as (column index, value): by magnitude if `signed`, else if positive."""
    rows, keys = [], np.abs(matrix.data) if signed else matrix.data
    for start, stop in pairwise(matrix.indptr):
        indices = start + np.argsort(-keys[start:stop], kind="stable")[:top]
        indices = indices[keys[indices] > 0]
        rows.append(list(zip(matrix.indices[indices].tolist(), matrix.data[indices].tolist(), strict=True)))
    return rows
