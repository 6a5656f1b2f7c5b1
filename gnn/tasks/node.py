"""Node classification, with one label or several per node."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from nodelore.gnn.ensemble.registry import OUTPUT_NAMES
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.graph.subgraph import select_k_hop_subgraph
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.objectives.base import Objective
from nodelore.gnn.scale.subgraphs import Subgraph, batch_disjoint_graphs
from nodelore.gnn.tasks.base import HELD_OUT_ROLES, Batch, GraphSplit, SplitEvaluator, SplitOutputs, Task
from nodelore.gnn.tasks.bound import BoundPredictor, ColumnWeight, Explanation, insert_split_column
from nodelore.gnn.tasks.consistency import compute_consistency_loss
from nodelore.gnn.tasks.explain import Explainer
from nodelore.gnn.tasks.node_ensemble import (
    DomainMembers,
    Ensemble,
    ZeroShotEnsemble,
    create_ensemble,
    create_members,
    fit_domain_weights,
    fit_members,
    select_examples,
)
from nodelore.gnn.tasks.node_head import ClassEmbeddingHead, NodeHead, align_ensemble_weights
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import SplitRole, TextGraph

_DEFAULT_SAVED_OUTPUTS = ("deep", "own", "out", "in", "two_hops", "similar", "descriptions")
"""The columns of `head.mix` in a saved run whose network.json has no `ensemble_outputs`. Never extend it."""


class NodePredictor(BoundPredictor[Task]):
    """Caches the ensemble's logits for all nodes."""

    @cached_property
    def _members(self) -> DomainMembers:
        return create_members(self.task, self.task, self.data.device, self.kernels)

    @cached_property
    def _ensemble(self) -> Ensemble | ZeroShotEnsemble:
        return create_ensemble(self.task, GraphSplit(self.name, self.graph, self.data), self._members, self.kernels)

    @cached_property
    def _logits(self) -> list[Tensor]:
        networks: Sequence[Network | None] = self.networks or [None]
        return [
            self._ensemble.combine_outputs(network, self._ensemble.predict_outputs(network)) for network in networks
        ]

    @cached_property
    def _explainer(self) -> Explainer:
        if self.graph.config.holdout or not isinstance(self._ensemble, Ensemble):
            raise ConfigError(f'Graph "{self.name}" is a holdout. Only trained node classes can be explained.')
        objective = self._ensemble.objective.apply_calibration(self.task.calibration)
        return Explainer(self.networks[0], self._ensemble, objective)

    def predict_examples(self, top_k: int = 0) -> pa.Table:
        return _build_prediction_table(self.task, self.graph, self._ensemble.objective, self._logits, top_k)

    @torch.no_grad()
    def explain(self, node_indices: np.ndarray, top: int = 5, top_k: int = 0) -> tuple[pa.Table, list[Explanation]]:
        """Return the rows `node_indices` of `predict(top_k)`, and the `top` columns and neighbours of each."""
        explanations = self._explainer.explain_nodes(self._logits, np.asarray(node_indices), top)
        return self.predict(top_k).take(node_indices), explanations

    @torch.no_grad()
    def rank_wide_columns(self, top: int) -> dict[Any, list[ColumnWeight]]:
        """Rank the columns for the classes of all domains. The result does not depend on the bound graph."""
        split, domains = GraphSplit(self.name, self.graph, self.data), self.task.label_encoder.domains
        explainers = (Explainer(self.networks[0], Ensemble(self.task, split, d, self._members)) for d in domains)
        return {value: columns for explainer in explainers for value, columns in explainer.rank_columns(top).items()}


class NodeTask(Task):
    """The network is trained alone, and then combined with the ensemble members on the validation nodes."""

    predictor_type = NodePredictor

    def build_network(self, data: GraphData, kernels: Kernels) -> Network:
        """Create a network for `data` on `kernels`. Its encoder outputs logits unless it has class embeddings."""
        model_config = self.model_config
        if model_config.class_embeddings:
            head = ClassEmbeddingHead(self.label_encoder, data, model_config.hidden_size, kernels)
            return Network(model_config, data, model_config.hidden_size, kernels, head)
        return Network(model_config, data, self.objective.output_size, kernels, NodeHead(self.label_encoder))

    def prepare_split(self, split: GraphSplit, kernels: Kernels) -> GraphSplit:
        """Add validation batches to `split`, without using `kernels`. The ensemble computes the test outputs."""
        role = SplitRole.VAL
        batches = (self._build_batch(split, subgraph, role) for subgraph in self.list_subgraphs(split, role))
        return replace(split, eval_batches={role: list(filter(None, batches))})

    def list_subgraphs(self, split: GraphSplit, role: SplitRole = SplitRole.TRAIN) -> Iterable[Subgraph]:
        """With `parts`, return the disjoint graphs of `split` that have nodes with `role`."""
        labels, graph_ids = split.graph.labels, split.graph.parts
        if not labels or graph_ids is None or self.train_config.batch_nodes != "all":
            return [Subgraph(split.data)]
        return batch_disjoint_graphs(split.data, graph_ids, labels.select_rows(split.split_index, role))

    def build_train_batch(self, split: GraphSplit, subgraph: Subgraph) -> Batch | None:
        """Return the batch of the training nodes of `split` in `subgraph`, with any consistency loss."""
        return self._build_batch(split, subgraph, SplitRole.TRAIN)

    def _build_batch(self, split: GraphSplit, subgraph: Subgraph, role: SplitRole) -> Batch | None:
        labels, encoder, data, graph_nodes = split.graph.labels, self.label_encoder, subgraph.data, subgraph.node_index
        if not labels:
            return None
        has_role = subgraph.select_node_values(labels.splits[split.split_index]) == role
        if not len(nodes := np.flatnonzero(has_role & subgraph.select_node_values(labels.is_labelled))):
            return None
        to_tensor, consistency_weight = data.topology.to_tensor, self.train_config.consistency
        y_true = to_tensor(
            encoder.encode_labels(split.name, labels, nodes if graph_nodes is None else graph_nodes[nodes])
        )
        if role is SplitRole.VAL or not consistency_weight or not self.objective.uses_softmax:
            # Pruning to the receptive field copies the graph, so it pays off only for a batch that is reused.
            hop_count = self.model_config.hop_count if self.train_config.batch_nodes == "all" else None
            data = select_k_hop_subgraph(data, nodes, hop_count)
            return lambda network: (encoder.mask_logits(split.name, network.head(network(data))), y_true)
        labelled_index, node_index = to_tensor(nodes), None if graph_nodes is None else to_tensor(graph_nodes)

        def run_batch(network: Network) -> tuple[Tensor, ...]:
            logits = encoder.mask_logits(split.name, network.head(network(data)))
            loss = compute_consistency_loss(
                network.training_state, split.name, split.graph.num_nodes, node_index, logits
            )
            return logits.index_select(0, labelled_index), y_true, consistency_weight * loss

        return run_batch

    def create_evaluator(self, splits: Mapping[str, GraphSplit], kernels: Kernels) -> SplitEvaluator:
        """Fit the ensemble members to `splits` on `kernels`, and return the evaluator that holds them."""
        return NodeEvaluator(self, splits, kernels)

    def summarize_ensemble(self, networks: Sequence[Network], graph_name: str) -> dict[str, object]:
        """Return `blend`: the non-zero weights for `graph_name` by output name, averaged over `networks`."""
        encoder = self.label_encoder
        if graph_name not in encoder.trained_graphs:
            return {}
        mean_weights = torch.stack([network.head.mix for network in networks]).mean(0)
        weights = mean_weights[encoder.find_domain(encoder.output_indices[graph_name])].tolist()
        return {"blend": {name: round(weight, 3) for name, weight in zip(OUTPUT_NAMES, weights, strict=True) if weight}}

    @torch.no_grad()
    def compute_held_out_outputs(self, bound: Any, graph: TextGraph) -> list[tuple[Tensor, Tensor]]:
        """Return the outputs of the ensembles of `bound`, with `y_true`, on the held-out nodes of `graph`."""
        encoder, split = self.label_encoder, GraphSplit(bound.name, graph, bound.data)
        if not (examples := [item for role in HELD_OUT_ROLES for item in select_examples(encoder, split, role)]):
            return []
        nodes, y_true = map(torch.cat, zip(*examples, strict=True))
        ensemble = bound._ensemble
        columns = ensemble.output_indices if isinstance(ensemble, Ensemble) else encoder.output_indices[bound.name]
        return [(encoder.expand_logits(logits[nodes], columns), y_true) for logits in bound._logits]

    def get_metadata(self) -> dict[str, Any]:
        return {"ensemble_outputs": OUTPUT_NAMES}

    def migrate_weights(self, weights: dict[str, Tensor], metadata: Mapping[str, Any]) -> dict[str, Tensor]:
        """Match the columns of `head.mix` in `weights` to the registered outputs, by their names in `metadata`."""
        saved_names = metadata.get("ensemble_outputs", _DEFAULT_SAVED_OUTPUTS)
        return weights | {"head.mix": align_ensemble_weights(weights["head.mix"], saved_names)}


class NodeEvaluator(SplitEvaluator):
    """Fits the members once and the ensemble weights once per network, and keeps the logits for `predict_graph`."""

    def __init__(self, task: Task, splits: Mapping[str, GraphSplit], kernels: Kernels) -> None:
        super().__init__(task, splits, kernels)
        self._members = fit_members(task, splits, kernels)
        self._ensembles = {name: create_ensemble(task, split, self._members, kernels) for name, split in splits.items()}
        self._logits: dict[str, list[Tensor]] = {name: [] for name in splits}

    def evaluate_network(self, network: Network | None) -> SplitOutputs:
        encoder = self.task.label_encoder
        self.networks += filter(None, [network])
        outputs = {name: ensemble.predict_outputs(network) for name, ensemble in self._ensembles.items()}
        val_logits: dict[str, Tensor] = {}
        for domain_index in range(len(encoder.domains)):
            assert network
            graph_outputs = [
                (ensemble, outputs[name])
                for name, ensemble in self._ensembles.items()
                if isinstance(ensemble, Ensemble) and ensemble.domain_index == domain_index
            ]
            val_logits |= fit_domain_weights(self.task, network, graph_outputs)
        split_outputs: SplitOutputs = {}
        for name, ensemble in self._ensembles.items():
            self._logits[name].append(logits := ensemble.combine_outputs(network, outputs[name]))
            columns = ensemble.output_indices if isinstance(ensemble, Ensemble) else encoder.output_indices[name]
            split_outputs[name] = {
                role: [
                    (encoder.expand_logits(logits[nodes], columns), y_true)
                    for nodes, y_true in select_examples(encoder, self.splits[name], role)
                ]
                for role in HELD_OUT_ROLES
            }
        for name, logits in val_logits.items():
            [(_, y_true)] = split_outputs[name][SplitRole.VAL]
            split_outputs[name][SplitRole.VAL] = [(logits, y_true)]
        return split_outputs

    def predict_graph(self, name: str) -> pa.Table:
        objective = self._ensembles[name].objective
        return _build_prediction_table(self.task, self.splits[name].graph, objective, self._logits[name])

    def store_state(self) -> None:
        for member in (member for domain_members in self._members for member in domain_members):
            self.task.state |= member.state_dict()


def _build_prediction_table(
    task: Task, graph: TextGraph, objective: Objective, logits: Sequence[Tensor], top_k: int = 0
) -> pa.Table:
    columns = objective.apply_calibration(task.calibration).decode_outputs(logits, top_k)
    return insert_split_column(pa.table({"id": graph.ids, **columns}), task.spec, graph)
