"""The CEN-DGCNN paper's diagnostics of over-smoothing and of attention."""

import numpy as np
import torch
from torch import Tensor

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.models.cen_dgcnn import ChannelEncoder
from nodelore.gnn.models.network import Network
from nodelore.pipeline.errors import ConfigError

_ROUNDING_TOLERANCE = 1e-9


def compute_mad(embeddings: Tensor) -> float:
    """Compute the mean cosine distance (MAD) over all pairs of non-zero rows, in linear time. 0 is over-smoothed."""
    rows = embeddings.detach().cpu().double()
    norms = rows.norm(dim=1, keepdim=True)
    unit_rows = (rows / norms)[norms[:, 0] > 0]
    if (row_count := len(unit_rows)) < 2:
        return 0.0
    distance = 1 - (float(unit_rows.sum(0).square().sum()) - row_count) / (row_count * (row_count - 1))
    return distance if distance > _ROUNDING_TOLERANCE else 0.0


@torch.no_grad()
def mad_by_layer(network: Network, view: GraphData) -> list[float]:
    """Return the MAD of each hidden layer of `network` on the whole graph `view`, first to last."""
    return [compute_mad(hidden) for hidden in network.eval().deep.iter_hidden_layers(view)]


@torch.no_grad()
def attention_discrepancy(network: Network, view: GraphData, channel: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Compute each node's |attention - uniform attention| / degree.

    Args:
        network: A CEN-DGCNN.
        view: The whole graph.
        channel: The index of the edge channel.

    Returns:
        The discrepancy before the first layer and after the last, each of shape [num_nodes]. The first is non-zero
        where edges are weighted or reciprocal, so it is the baseline for the second.
    """
    encoder = network.eval().deep
    if not isinstance(encoder, ChannelEncoder):
        raise ConfigError(f"Attention discrepancy is defined for cen-dgcnn only, not for {network.config.type}.")
    channels = encoder.get_channels(view)
    rows, degrees = channels.pattern.rows.long(), channels.pattern.indptr.diff()

    def compute_discrepancy(weights: Tensor) -> np.ndarray:
        squares = weights.new_zeros(len(degrees)).index_add(0, rows, (weights - 1 / degrees[rows]).square())
        return (squares.sqrt() / degrees)[channel :: channels.channel_count].cpu().numpy()

    first_weights, last_weights = next(encoder.iter_states(view))[1], encoder.compute_last_state(view)[1]
    return compute_discrepancy(first_weights), compute_discrepancy(last_weights)
