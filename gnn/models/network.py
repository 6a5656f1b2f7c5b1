"""The trainable module: an encoder, an optional Wide component and a task's head."""

from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.base import Encoder
from nodelore.gnn.models.config import ModelSettings
from nodelore.gnn.models.wide import Wide


class Network(nn.Module):
    """Equation 11 of GCNIII, for any encoder: gamma Wide + (1 - gamma) Deep.

    Args:
        config: The model's settings, with every default resolved.
        data: A graph that gives the feature widths and the device.
        output_size: Number of columns that `forward` returns for each output node.
        kernels: The back end.
        head: The task's module, which the task applies to the result of `forward`.
    """

    def __init__(
        self, config: ModelSettings, data: GraphData, output_size: int, kernels: Kernels, head: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.config, self.kernels = config, kernels
        self.deep: Encoder = resolve_name(f"{__package__}.{config.encoder_name}")(config, data, output_size, kernels)
        self.wide = Wide(config, data, output_size, kernels) if config.joint_gamma and data.wide else None
        self.head: Any = head or nn.Identity()
        self.standardise = nn.BatchNorm1d(output_size, affine=False, momentum=0.5)
        self.training_state: dict[str, Tensor] = {}
        """Tensors that a task keeps between training steps. Checkpoints store them, and a saved run does not."""
        self.to(data.device)

    def forward(self, data: GraphData) -> Tensor:
        if self.training and self.config.drop_edge:
            data = data.mask_pairs(torch.rand(data.topology.num_pairs, device=data.device) >= self.config.drop_edge)
        out = self.deep(data)
        if self.wide is not None:
            out = torch.lerp(out, self.wide(data), self.config.joint_gamma)
        return out if data.output_index is None else out.index_select(0, data.output_index)
