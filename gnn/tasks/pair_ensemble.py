"""Adds the outputs of boosted trees to those of each network, with weights that are fitted on validation data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from nodelore.gnn.ensemble.weights import cross_fit_logits, fit_ensemble_weights
from nodelore.gnn.objectives.base import MASKED_LOGIT
from nodelore.gnn.tasks.base import SplitOutputs, concatenate_outputs
from nodelore.pipeline.describe import uses_edge_fields
from nodelore.pipeline.graph import SplitRole, TextGraph


def can_use_network(graphs: Iterable[TextGraph]) -> bool:
    """Return whether the network's inputs in `graphs` are free of later edges.

    A description that lists a node's neighbours is encoded once, so it cannot be restricted to each pair's past.
    """
    return not any(graph.edge_times is not None and uses_edge_fields(graph.config) for graph in graphs)


@dataclass(frozen=True)
class PairEnsemble:
    """One row per network.

    Attributes:
        rows: The weight of the network, the weight of the trees, and then an offset per output.
    """

    rows: list[Tensor] = field(default_factory=list)

    @property
    def uses_network(self) -> bool:
        return any(row[0] != 0 for row in self.rows)

    def add_network(
        self,
        network_outputs: SplitOutputs | None,
        tree_outputs: SplitOutputs,
        compute_loss: Callable[[Tensor, Tensor], Tensor],
    ) -> SplitOutputs:
        """Fit the next row, and return the combined outputs. Those for validation are cross-fitted.

        Args:
            network_outputs: At most one batch of outputs [examples, outputs] per graph and role, or None to use the
                trees alone.
            tree_outputs: Those of the trees, for the same examples.
            compute_loss: The mean loss, from outputs and `y_true`.
        """
        batches = [
            batch for roles in tree_outputs.values() for role_batches in roles.values() for batch in role_batches
        ]
        row = torch.zeros(2 + (batches[0][0].shape[1] if batches else 1))
        row[:2] = torch.tensor([0.0, 1.0] if network_outputs is None else [0.5, 0.5])
        self.rows.append(row)
        if network_outputs is None:
            return tree_outputs
        val_batches = [_list_val_batches(outputs) for outputs in (network_outputs, tree_outputs)]
        val_outputs: dict[str, Tensor] = {}
        if val_batches[0]:
            (network_logits, y_true), (tree_logits, _) = (concatenate_outputs([*part.values()]) for part in val_batches)
            mask = (network_logits < MASKED_LOGIT / 2) * MASKED_LOGIT
            members, initial = (
                [logits.masked_fill(mask < 0, 0) for logits in (network_logits, tree_logits)],
                row[:2].to(mask),
            )
            cross_fitted = cross_fit_logits(members, initial, y_true, compute_loss, mask)
            val_outputs = dict(
                zip(
                    val_batches[0],
                    cross_fitted.split([len(batch[0]) for batch in val_batches[0].values()]),
                    strict=True,
                )
            )
            row[:2], row[2:] = fit_ensemble_weights(
                members, initial, y_true, lambda logits, y: compute_loss(logits + mask, y)
            )

        def combine_batches(name: str, role: SplitRole) -> list[tuple[Tensor, ...]]:
            return [
                (val_outputs[name] if role is SplitRole.VAL else self.combine_outputs(-1, outputs, trees), y_true)
                for (outputs, y_true), (trees, _) in zip(
                    network_outputs[name][role], tree_outputs[name][role], strict=True
                )
            ]

        return {name: {role: combine_batches(name, role) for role in roles} for name, roles in tree_outputs.items()}

    def combine_outputs(self, network_index: int, network_outputs: Tensor, tree_outputs: Tensor) -> Tensor:
        """Weigh the `network_outputs` of the network `network_index` and `tree_outputs`, both [examples, outputs]."""
        row = self.rows[network_index].to(tree_outputs.device)
        outputs = row[0] * network_outputs + row[1] * tree_outputs + row[2:]
        return outputs.masked_fill(network_outputs < MASKED_LOGIT / 2, MASKED_LOGIT)


def _list_val_batches(outputs: SplitOutputs) -> Mapping[str, tuple[Tensor, ...]]:
    return {name: batch for name, roles in outputs.items() for batch in roles[SplitRole.VAL]}
