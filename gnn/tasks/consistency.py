"""Consistency regularisation: under any dropout, a node's prediction should match its running mean."""

import torch
from torch import Tensor

_MOMENTUM = 0.8
_TEMPERATURE = 0.4
_WARMUP_STEPS = 50
"""The loss increases linearly over these steps, because early predictions are unreliable targets."""


def compute_consistency_loss(
    state: dict[str, Tensor], graph_name: str, num_nodes: int, node_index: Tensor | None, logits: Tensor
) -> Tensor:
    """Temporal ensembling (Laine and Aila 2017), with targets sharpened as in GRAND (Feng et al. 2020).

    Args:
        state: The running means and step counts, updated in place.
        graph_name: The suffix of this graph's keys in `state`.
        num_nodes: The number of nodes of the whole graph.
        node_index: The node of each row of `logits`, or None if `logits` has all nodes.
        logits: float32 [rows, classes].
    """
    probabilities = logits.softmax(1)
    with torch.no_grad():
        if f"means.{graph_name}" not in state:
            state[f"means.{graph_name}"] = probabilities.new_zeros(num_nodes, probabilities.shape[1])
            state[f"steps.{graph_name}"] = probabilities.new_zeros(())
        means, step_count = state[f"means.{graph_name}"], state[f"steps.{graph_name}"]
        previous = means if node_index is None else means.index_select(0, node_index)
        previous = previous.where(previous.sum(1, keepdim=True) > 0, probabilities)
        target, warmup_factor = (previous.log() / _TEMPERATURE).softmax(1), (step_count / _WARMUP_STEPS).clamp_max(1)
        updated = probabilities.lerp(previous, _MOMENTUM)
        means.copy_(updated) if node_index is None else means.index_copy_(0, node_index, updated)
        step_count += 1
    return warmup_factor * (probabilities - target).square().sum(1).mean()
