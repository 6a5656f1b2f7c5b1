"""The interface of an ensemble member."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.config import ModelSettings
from nodelore.gnn.objectives.label_encoder import LabelEncoder


class TrainingExamples(NamedTuple):
    """The training nodes of one graph.

    Attributes:
        data: The whole graph.
        node_indices: int64 [examples].
        y_true: Their labels, as `LabelEncoder.encode_labels` returns them.
        compute_loss: The objective's summed loss on them, as a function of a member's outputs for all nodes.
        validation: [(node_indices, y_true)] of the validation nodes, or [] for none. Only for early stopping.
    """

    data: GraphData
    node_indices: Tensor
    y_true: Tensor
    compute_loss: Callable[[Tensor], Tensor]
    validation: Sequence[tuple[Tensor, Tensor]] = ()


class EnsembleMember(ABC):
    """A node predictor that is fitted once per split and domain, and is shared by the networks of all seeds.

    Args:
        model_config: The `model` section, with its defaults resolved.
        label_encoder: The run's classes.
        domain_index: The index in `label_encoder.domains` of the outputs to predict.
        kernels: The kernels for the device of the graphs.

    Attributes:
        output_names: The keys of `predict_outputs`. Each has its own ensemble weight, which is saved under that name.
    """

    output_names: ClassVar[tuple[str, ...]]

    def __init__(
        self, model_config: ModelSettings, label_encoder: LabelEncoder, domain_index: int, kernels: Kernels
    ) -> None:
        self.model_config, self.label_encoder, self.kernels = model_config, label_encoder, kernels
        self.domain_index, self.output_indices = domain_index, label_encoder.domains[domain_index]

    @staticmethod
    @abstractmethod
    def is_enabled(model_config: ModelSettings) -> bool:
        """Return whether `model_config` uses this member. It must be false for runs saved before the member existed."""

    def get_initial_weights(self) -> dict[str, float]:
        """Return the ensemble weight of each output before any validation node is seen. The network's is 0.7."""
        return dict.fromkeys(self.output_names, 0.0 if self.model_config.boosted_trees else 0.4)

    def get_total_weight(self) -> float:
        """Return the initial weight of the member's whole prediction. By default its outputs are terms of one sum."""
        return max(self.get_initial_weights().values())

    def fit(self, examples: Sequence[TrainingExamples]) -> None:  # noqa: B027 (optional hook)
        """Fit to `examples`, one per graph. When fine-tuning, `load_state_dict` is called first.

        The result must not depend on `model_config`, because the trials of a tuning share it.
        """

    @abstractmethod
    def predict_outputs(self, data: GraphData) -> dict[str, Tensor]:
        """Return float32 [num_nodes, len(output_indices)] for each of `output_names`."""

    def state_dict(self) -> dict[str, Tensor]:
        """Return the fitted state, under keys that are unique to this member and `domain_index`."""
        return {}

    def load_state_dict(self, state: Mapping[str, Tensor], device: torch.device) -> None:  # noqa: B027 (optional hook)
        """Restore the member for graphs on `device` from its keys in `state`, which has other members' keys too."""
