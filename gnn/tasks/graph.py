"""Prediction of one label per graph, in a collection of separate graphs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from nodelore.gnn.config import TrainConfig
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.objectives.label_encoder import LabelEncoder
from nodelore.gnn.scale.subgraphs import Subgraph
from nodelore.gnn.substructures.wide_model import WideModel, select_prefix
from nodelore.gnn.tasks.base import HELD_OUT_ROLES, Batch, GraphSplit, SplitEvaluator, SplitOutputs, Task
from nodelore.gnn.tasks.bound import BoundPredictor, insert_split_column
from nodelore.gnn.tasks.graph_ensemble import GraphEnsemble
from nodelore.gnn.tasks.graph_explain import explain_batches
from nodelore.gnn.tasks.graph_head import GraphBatch, GraphHead, assign_batches, iter_subgraphs
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import SplitRole, TextGraph

_MIN_BATCH_SIZE, _MAX_BATCH_SIZE, _MIN_EPOCH_STEPS = 64, 256, 32
_MEAN_SIZE_KEY = "mean_graph_size"


class GraphPredictor(BoundPredictor["GraphTask"]):
    """Caches the ensemble's outputs for all graphs."""

    @cached_property
    def _ensemble(self) -> GraphEnsemble:
        state = select_prefix(self.task.get_state_prefix(self.name), self.task.state)
        wide = WideModel({key: tensor.numpy() for key, tensor in state.items()}) if state else None
        return GraphEnsemble(self.task, self.name, self.graph, wide)

    @cached_property
    def outputs(self) -> list[Tensor]:
        """The ensemble's outputs for all graphs, per network."""
        split, rows = GraphSplit(self.name, self.graph, self.data), np.arange(len(self.task.spec.get_ids(self.graph)))
        return [
            self._ensemble.combine_outputs(outputs, rows, self.task.get_network_weight(network, self.name))
            for network, outputs in zip(self.networks, self.task.run_networks(self.networks, split), strict=True)
        ]

    def predict_examples(self, top_k: int = 0) -> pa.Table:
        return self.task.build_prediction_table(self.graph, self.outputs, top_k)

    @torch.no_grad()
    def explain_graphs(self, rows: np.ndarray, top: int = 5, top_k: int = 0) -> pa.Table:
        """Return the `rows` of `predict(top_k)`, with the `top` substructures and nodes of each."""
        distinct_rows, inverse = np.unique(rows, return_inverse=True)
        objective = self.task.objective.apply_calibration(self.task.calibration)
        output_indices = objective.select_explained_outputs(self.outputs)[0]
        weights = [float(self.task.get_network_weight(network, self.name)) for network in self.networks]
        split = GraphSplit(self.name, self.graph, self.data)
        subgraphs = self.task.iter_batches(split, distinct_rows)
        details = explain_batches(self._ensemble, self.networks, weights, subgraphs, output_indices, top).take(inverse)
        table = self.predict(top_k).take(rows)
        return pa.table([*table.columns, *details.columns], [*table.column_names, *details.column_names])

    @torch.no_grad()
    def embed_graphs(self) -> pa.Table:
        """Return the pooled node embeddings of the first seed: their scaled sum, and then their mean."""
        batches = self.task.iter_batches(GraphSplit(self.name, self.graph, self.data))
        matrix = torch.cat([batch.embed_graphs(self.networks[0]).cpu() for batch in batches]).numpy()
        embeddings = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
        return pa.table({"id": self.task.spec.get_ids(self.graph), "embedding": embeddings})


class GraphTask(Task):
    """The network is trained on fixed batches of whole graphs, and then combined with a Wide model of their bags."""

    predictor_type = GraphPredictor

    @classmethod
    def _check_examples(cls, config: Any, graphs: Mapping[str, TextGraph], train_config: TrainConfig) -> LabelEncoder:
        if isinstance(train_config.batch_nodes, int):
            raise ConfigError("train.batch_nodes does not apply to the graph task. Set task.batch_size instead.")
        return super()._check_examples(config, graphs, train_config)

    def build_network(self, data: GraphData, kernels: Kernels) -> Network:
        """Create an encoder with a `GraphHead` for `data`, on `kernels`."""
        hidden_size = self.model_config.hidden_size
        head = GraphHead(hidden_size, self.objective.output_size, len(self.label_encoder.output_indices))
        return Network(self.model_config, data, hidden_size, kernels, head)

    def prepare_split(self, split: GraphSplit, kernels: Kernels) -> GraphSplit:
        """Add validation batches to `split`, without using `kernels`. The ensemble computes the test outputs."""
        if _MEAN_SIZE_KEY not in self.state:
            mean_size = torch.tensor([split.graph.num_nodes / len(self.spec.get_ids(split.graph))])
            self.state[_MEAN_SIZE_KEY] = self.warm_start.state[_MEAN_SIZE_KEY] if self.warm_start else mean_size
        batches = [self.build_train_batch(split, subgraph) for subgraph in self.list_subgraphs(split, SplitRole.VAL)]
        return replace(split, eval_batches={SplitRole.VAL: batches})

    def count_epoch_steps(self, graph: TextGraph) -> int:
        rows, batch_size = self._select_rows(graph, 0, SplitRole.TRAIN)
        return int(assign_batches(np.bincount(_get_parts(graph))[rows], batch_size).max(initial=-1)) + 1

    def list_subgraphs(self, split: GraphSplit, role: SplitRole = SplitRole.TRAIN) -> Iterable[Subgraph]:
        """Return the graphs of `split` that have `role`, in random batches."""
        rows, batch_size = self._select_rows(split.graph, split.split_index, role)
        return iter_subgraphs(split.data, _get_parts(split.graph), rows, batch_size)

    def _select_rows(self, graph: TextGraph, split_index: int, role: SplitRole) -> tuple[np.ndarray, int | None]:
        """Return the shuffled indices of the graphs that have `role`, and their batch size."""
        assert graph.labels
        rows = np.random.default_rng(0).permutation(graph.labels.select_rows(split_index, role))
        default_size = int(np.clip(len(rows) // _MIN_EPOCH_STEPS, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE))
        return rows, (self.config.batch_size or default_size) if role is SplitRole.TRAIN else None

    def build_train_batch(self, split: GraphSplit, subgraph: Subgraph) -> Batch:
        """Return the batch of all graphs of `split` in `subgraph`."""
        assert split.graph.labels
        batch, encoder = self._build_graph_batch(split, subgraph), self.label_encoder
        y_true = batch.data.topology.to_tensor(encoder.encode_labels(split.name, split.graph.labels, batch.rows))
        return lambda network: (encoder.mask_logits(split.name, network.head(batch.embed_graphs(network))), y_true)

    def _build_graph_batch(self, split: GraphSplit, subgraph: Subgraph) -> GraphBatch:
        return GraphBatch.from_subgraph(subgraph, _get_parts(split.graph), float(self.state[_MEAN_SIZE_KEY]))

    def iter_batches(self, split: GraphSplit, rows: np.ndarray | None = None) -> Iterable[GraphBatch]:
        """Yield the graphs of `split` at the ascending indices `rows`, or all graphs, in that order."""
        parts = _get_parts(split.graph)
        subgraphs = iter_subgraphs(split.data, parts, np.arange(parts.max() + 1) if rows is None else rows, None)
        return (self._build_graph_batch(split, subgraph) for subgraph in subgraphs)

    @torch.no_grad()
    def run_networks(self, networks: Sequence[Network], split: GraphSplit) -> list[Tensor]:
        """Return the outputs [graphs, outputs] of each of `networks` for all graphs of `split`, on the host."""
        outputs = [[net.head(batch.embed_graphs(net)).cpu() for net in networks] for batch in self.iter_batches(split)]
        return [self.label_encoder.mask_logits(split.name, torch.cat(chunks)) for chunks in zip(*outputs, strict=True)]

    def get_network_weight(self, network: Network, graph_name: str) -> Tensor:
        """Return a view of the weight of `network` in the ensemble of the collection `graph_name`."""
        return network.head.mix[list(self.label_encoder.output_indices).index(graph_name)]

    def get_state_prefix(self, graph_name: str) -> str:
        """Return the prefix of the keys in `state` that hold the Wide model of the collection `graph_name`."""
        return f"bags.{list(self.label_encoder.output_indices).index(graph_name)}"

    def build_prediction_table(self, graph: TextGraph, outputs: Sequence[Tensor], top_k: int = 0) -> pa.Table:
        """Decode each network's `outputs` to one row per graph of `graph`, which lists `top_k` classes."""
        columns = self.objective.apply_calibration(self.calibration).decode_outputs(outputs, top_k)
        return insert_split_column(pa.table({"id": self.spec.get_ids(graph), **columns}), self.spec, graph)

    def create_evaluator(self, splits: Mapping[str, GraphSplit], kernels: Kernels) -> SplitEvaluator:
        """Fit the Wide model of each of `splits`, and return the evaluator that holds them and `kernels`."""
        return GraphEvaluator(self, splits, kernels)

    def summarize_ensemble(self, networks: Sequence[Network], graph_name: str) -> dict[str, object]:
        """Return `blend`: the weight of each member for `graph_name`, averaged over `networks`."""
        deep = float(np.mean([float(self.get_network_weight(network, graph_name)) for network in networks]))
        members = select_prefix(f"{self.get_state_prefix(graph_name)}.weight", self.state)
        weights = {"deep": deep} | {name: (1 - deep) * float(weight) for name, weight in members.items()}
        return {"blend": {name: round(weight, 3) for name, weight in weights.items() if weight}}

    def compute_held_out_outputs(self, bound: BoundPredictor[Any], graph: TextGraph) -> list[tuple[Tensor, Tensor]]:
        """Return the ensemble's (outputs, y_true) per network of `bound`, on the held-out graphs of `graph`."""
        assert graph.labels
        assert isinstance(bound, GraphPredictor)
        rows = np.concatenate([graph.labels.select_rows(0, role) for role in HELD_OUT_ROLES])
        y_true = torch.from_numpy(self.label_encoder.encode_labels(bound.name, graph.labels, rows))
        return [(outputs[rows], y_true) for outputs in bound.outputs if len(rows)]


class GraphEvaluator(SplitEvaluator):
    """Fits the Wide models once, and each network's weight on the validation graphs."""

    task: GraphTask

    def __init__(self, task: GraphTask, splits: Mapping[str, GraphSplit], kernels: Kernels) -> None:
        super().__init__(task, splits, kernels)
        self._ensembles = {name: GraphEnsemble.fit(task, split) for name, split in splits.items()}
        self._outputs: dict[str, list[Tensor]] = {name: [] for name in splits}

    def evaluate_network(self, network: Network | None) -> SplitOutputs:
        assert network
        self.networks.append(network)
        return {name: self._evaluate_split(network, split) for name, split in self.splits.items()}

    def _evaluate_split(self, network: Network, split: GraphSplit) -> dict[SplitRole, list[tuple[Tensor, ...]]]:
        ensemble, labels, encoder = self._ensembles[split.name], split.graph.labels, self.task.label_encoder
        assert labels
        [deep] = self.task.run_networks([network], split)
        val, test = (labels.select_rows(split.split_index, role) for role in HELD_OUT_ROLES)
        val_true, test_true = (torch.from_numpy(encoder.encode_labels(split.name, labels, r)) for r in (val, test))
        weight, cross_fitted_weights = ensemble.fit_network_weight(deep[val], val, val_true)
        self.task.get_network_weight(network, split.name).copy_(weight)
        self._outputs[split.name].append(outputs := ensemble.combine_outputs(deep, np.arange(len(deep)), weight))
        val_outputs = ensemble.combine_outputs(deep[val], val, cross_fitted_weights)
        return {
            SplitRole.VAL: [(val_outputs, val_true)] if len(val) else [],
            SplitRole.TEST: [(outputs[test], test_true)] if len(test) else [],
        }

    def predict_graph(self, name: str) -> pa.Table:
        return self.task.build_prediction_table(self.splits[name].graph, self._outputs[name])

    def store_state(self) -> None:
        for name, ensemble in self._ensembles.items():
            prefix, state = self.task.get_state_prefix(name), ensemble.wide.state if ensemble.wide else {}
            self.task.state |= {f"{prefix}.{key}": torch.tensor(array) for key, array in state.items()}


def _get_parts(graph: TextGraph) -> np.ndarray:
    if graph.graph_ids is None or graph.parts is None:
        raise ConfigError("This run predicts whole graphs. Read the data with graph_table, or with labels_on='graphs'.")
    return graph.parts
