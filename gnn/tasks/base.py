"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa
import torch
from torch import Tensor

from nodelore.gnn.config import TrainConfig
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.config import ModelSettings
from nodelore.gnn.models.network import Network
from nodelore.gnn.objectives.base import Calibration
from nodelore.gnn.objectives.label_encoder import ClassFeatures, LabelEncoder
from nodelore.gnn.objectives.registry import OBJECTIVES
from nodelore.gnn.scale.subgraphs import Subgraph
from nodelore.gnn.specs import TaskSpec
from nodelore.gnn.tasks.bound import BoundPredictor
from nodelore.gnn.tasks.checks import check_classes, check_holdout, check_labels
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import SplitRole, TextGraph

type Batch = Callable[[Network], tuple[Tensor, ...]]
"""Runs a network on some examples. Returns (outputs, y_true, *penalties to add to the loss), or () for no examples."""
type SplitOutputs = dict[str, dict[SplitRole, list[tuple[Tensor, ...]]]]
"""The (outputs, y_true) of each batch, by graph name and held-out role."""

HELD_OUT_ROLES = (SplitRole.VAL, SplitRole.TEST)


@dataclass(frozen=True)
class GraphSplit:
    """One split of one graph.

    Attributes:
        name: The graph's name.
        graph: The graph, with its labels.
        data: Its tensors. After `Task.prepare_split`, they exclude any held-out edges.
        split_index: The index of the split.
        eval_batches: The batches of each held-out role. They use the whole graph, even with mini-batch training.
    """

    name: str
    graph: TextGraph
    data: GraphData
    split_index: int = 0
    eval_batches: dict[SplitRole, list[Batch]] = field(default_factory=dict)


class Task(ABC):
    """One prediction level: its network head, batches and inference. The defaults suit a task with labels.

    Args:
        config: The `task` section of the config.
        model_config: The `model` section, with its defaults resolved.
        label_encoder: The result of `fit_label_encoder`.
        train_config: The `train` section. A loaded run does not need it.
        warm_start: The task of the run that is being fine-tuned.

    Attributes:
        predictor_type: The class that `bind_networks` creates.
        objective_name: A key of `OBJECTIVES`, or None to select the objective from the labels.
        state: Tensors that the task fitted itself. All its networks share them, and they are saved with the weights.
        calibration: The result of `Objective.fit_calibration` on the first split. Predictions are decoded with it.
        report_entries: Results of the evaluation that only the report shows, by graph name. They are not saved.
    """

    predictor_type: ClassVar[type[BoundPredictor[Any]]]
    objective_name: ClassVar[str | None] = None

    def __init__(
        self,
        config: Any,
        model_config: ModelSettings,
        label_encoder: LabelEncoder,
        train_config: TrainConfig | None = None,
        warm_start: "Task | None" = None,
    ) -> None:
        self.config, self.model_config, self.train_config = config, model_config, train_config or TrainConfig()
        self.label_encoder, self.warm_start = label_encoder, warm_start
        self.spec: TaskSpec = config.spec
        objective_type = OBJECTIVES[self.objective_name or label_encoder.objective_name]
        self.objective = objective_type.from_config(label_encoder, config, self.train_config)
        self.state: dict[str, Tensor] = {}
        self.calibration: Calibration = {}
        self.report_entries: dict[str, dict[str, Any]] = {}

    @classmethod
    def fit_label_encoder(
        cls, graphs: Mapping[str, TextGraph], class_features: Mapping[str, ClassFeatures] | None = None
    ) -> LabelEncoder:
        """Return the encoder for the labels of `graphs` that the task predicts, with their `class_features`."""
        return LabelEncoder.from_graphs(graphs, class_features)

    @classmethod
    def check_inputs(
        cls, config: Any, graphs: Mapping[str, TextGraph], model_config: ModelSettings, train_config: TrainConfig
    ) -> LabelEncoder:
        """Raise `NodeloreError` unless `config`, `model_config` and `train_config` can train on `graphs`.

        Returns:
            The label encoder, without class features.
        """
        for name, graph in graphs.items():
            if graph.config.holdout:
                check_holdout(config.spec, name, graph)
        encoder = cls._check_examples(config, graphs, train_config)
        objective = OBJECTIVES[cls.objective_name or encoder.objective_name].from_config(encoder, config, train_config)
        if train_config.threshold is not None and not objective.has_threshold:
            raise ConfigError("train.threshold applies only to a label with two classes. Remove it.")
        if model_config.transfer and (model_config.class_embeddings is False or not encoder.has_class_names):
            raise ConfigError("model.transfer needs class_embeddings, and classes with names or descriptions.")
        return encoder

    @classmethod
    def _check_examples(cls, config: Any, graphs: Mapping[str, TextGraph], train_config: TrainConfig) -> LabelEncoder:
        check_labels(config.spec, graphs)
        check_classes(encoder := cls.fit_label_encoder(graphs), graphs)
        return encoder

    @classmethod
    def resolve_train_config(
        cls, config: Any, graphs: Mapping[str, TextGraph], model_config: ModelSettings, train_config: TrainConfig
    ) -> TrainConfig:
        """Return `train_config` with any defaults that the task's `config`, `graphs` and `model_config` imply."""
        return train_config

    @abstractmethod
    def build_network(self, data: GraphData, kernels: Kernels) -> Network:
        """Create an encoder with the task's head, for the features and device of `data`, that runs on `kernels`."""

    @abstractmethod
    def prepare_split(self, split: GraphSplit, kernels: Kernels) -> GraphSplit:
        """Return `split` with its `eval_batches`, and without any data that would leak them. Computes on `kernels`."""

    def count_epoch_steps(self, graph: TextGraph) -> int:
        """Return the training steps per epoch on `graph`. Required if the spec has `batches_graphs`."""
        raise NotImplementedError

    def list_subgraphs(self, split: GraphSplit, role: SplitRole = SplitRole.TRAIN) -> Iterable[Subgraph]:
        """Return the subgraph of each step over the examples of `split` with `role`, in full-batch training."""
        return [Subgraph(split.data)]

    @abstractmethod
    def build_train_batch(self, split: GraphSplit, subgraph: Subgraph) -> Batch | None:
        """Return the batch of the training examples of `split` in `subgraph`, or None if there are none.

        Running the batch must not synchronise with a GPU.
        """

    def create_evaluator(self, splits: Mapping[str, GraphSplit], kernels: Kernels) -> "SplitEvaluator":
        """Return the evaluator for the networks trained on `splits`, by graph name. It computes on `kernels`."""
        return SplitEvaluator(self, splits, kernels)

    def calibrate_network(self, network: Network, val_batches: Sequence[Batch]) -> None:  # noqa: B027 (optional hook)
        """Adjust `network` in place so that its confidence matches its accuracy on `val_batches`."""

    def summarize_ensemble(self, networks: Sequence[Network], graph_name: str) -> dict[str, object]:
        """Return the entries of metrics.json that record the ensemble weights of `networks` for `graph_name`."""
        return {}

    def bind_networks(self, networks: Sequence[Network], split: GraphSplit, kernels: Kernels) -> BoundPredictor[Any]:
        """Return the predictor that applies `networks` to the graph of `split`, on `kernels`."""
        return self.predictor_type(self, split.name, split.graph, split.data, networks, kernels)

    @torch.no_grad()
    def compute_held_out_outputs(self, bound: BoundPredictor[Any], graph: TextGraph) -> list[tuple[Tensor, Tensor]]:
        """Return the (outputs, y_true) of each network of `bound` on the validation and test examples of `graph`."""
        split = self.prepare_split(GraphSplit(bound.name, graph, bound.data), bound.kernels)
        batches = [batch for role in HELD_OUT_ROLES for batch in split.eval_batches[role]]
        return [concatenate_outputs(evaluate_batches(network, batches)) for network in bound.networks if batches]

    def get_metadata(self) -> dict[str, Any]:
        """Return additional entries of network.json, which `migrate_weights` receives on load."""
        return {}

    def migrate_weights(self, weights: dict[str, Tensor], metadata: Mapping[str, Any]) -> dict[str, Tensor]:
        """Convert the state dict `weights`, saved with the network.json `metadata`, to the current layout."""
        return weights


class SplitEvaluator:
    """Calibrates and evaluates each network of one split, and then predicts with all of them."""

    def __init__(self, task: Task, splits: Mapping[str, GraphSplit], kernels: Kernels) -> None:
        self.task, self.splits, self.kernels = task, splits, kernels
        self.networks: list[Network] = []

    def evaluate_network(self, network: Network | None) -> SplitOutputs:
        """Calibrate `network`, add it to `networks` and run it on the held-out examples.

        `network` is None only in a run whose graphs are all holdouts.
        """
        assert network
        self.networks.append(network)
        val_batches = [batch for split in self.splits.values() for batch in split.eval_batches[SplitRole.VAL]]
        self.task.calibrate_network(network, val_batches)
        return {
            name: {role: evaluate_batches(network, split.eval_batches[role]) for role in HELD_OUT_ROLES}
            for name, split in self.splits.items()
        }

    def compute_extra_metrics(self) -> dict[tuple[str, SplitRole], dict[str, float]]:
        """Return the metrics that are not functions of the outputs, by graph name and role. Called after evaluation."""
        return {}

    def predict_graph(self, name: str) -> pa.Table:
        """Return the rows of predictions.parquet for the graph `name`, without the `graph` column."""
        return self.task.bind_networks(self.networks, self.splits[name], self.kernels).predict_examples()

    def store_state(self) -> None:
        """Copy what was fitted on this split to `task.state`, for later predictions."""


@torch.no_grad()
def evaluate_batches(network: Network, batches: Iterable[Batch]) -> list[tuple[Tensor, ...]]:
    """Run `network` in evaluation mode on each of `batches`."""
    network.eval()
    return [batch(network) for batch in batches]


def concatenate_outputs(batch_outputs: Sequence[tuple[Tensor, ...]]) -> tuple[Tensor, Tensor]:
    """Return the outputs and `y_true` of all batches."""
    return torch.cat([result[0] for result in batch_outputs]), torch.cat([result[1] for result in batch_outputs])


def encode_nodes(network: Network, data: GraphData) -> Tensor:
    """Return the embeddings [nodes, hidden] of `data` from `network`, for a head on pairs.

    They are standardised because the rows of a deep encoder are nearly identical.
    """
    return network.standardise(network(data))
