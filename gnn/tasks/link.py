"""Link prediction. The edges' times and types select the scorer that is added to the network."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nodelore.gnn.graph.subgraph import select_edges
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.pairs.edges import Edges, list_type_names
from nodelore.gnn.pairs.event_trees import EventExamples
from nodelore.gnn.pairs.state import read_state
from nodelore.gnn.tasks.base import HELD_OUT_ROLES, GraphSplit, SplitEvaluator
from nodelore.gnn.tasks.bound import BoundPredictor
from nodelore.gnn.tasks.link_network import LinkNetworkTask
from nodelore.gnn.tasks.link_static import LinkEvaluator, LinkPredictor
from nodelore.gnn.tasks.link_timed import TimedLinkEvaluator, TimedLinkPredictor
from nodelore.gnn.tasks.link_typed import MAX_TYPE_COUNT, TypedLinkEvaluator, TypedLinkPredictor
from nodelore.pipeline.graph import SplitRole, TextGraph

logger = logging.getLogger(__name__)


class LinkTask(LinkNetworkTask):
    """Uses the times if every graph has them, and else the types if every graph has those."""

    predictor_type = LinkPredictor

    def create_evaluator(self, splits: Mapping[str, GraphSplit], kernels: Kernels) -> SplitEvaluator:
        """Return the evaluator for the graphs of `splits`, on `kernels`."""
        graphs = [split.graph for split in splits.values()]
        if all(graph.edge_times is not None for graph in graphs):
            return TimedLinkEvaluator(self, splits, kernels)
        if (type_count := len(list_type_names(graphs))) > MAX_TYPE_COUNT:
            logger.warning(
                "There are %d edge types, over %d, so links are scored without types.", type_count, MAX_TYPE_COUNT
            )
        # An MLP is the baseline that sees no edges.
        is_typed = 0 < type_count <= MAX_TYPE_COUNT and self.model_config.type != "mlp"
        is_typed &= all(graph.edge_times is None for graph in graphs)
        return (TypedLinkEvaluator if is_typed else LinkEvaluator)(self, splits, kernels)

    def bind_networks(self, networks: Sequence[Network], split: GraphSplit, kernels: Kernels) -> BoundPredictor[Any]:
        """Return the predictor that applies `networks` and the stored scorer to the graph of `split`, on `kernels`."""
        return self._bind_scorer(networks, split, kernels)

    def _bind_scorer(self, networks: Sequence[Network], split: GraphSplit, kernels: Kernels) -> LinkPredictor:
        predictor_type = TypedLinkPredictor if read_state(self.state, "typed") else LinkPredictor
        if read_state(self.state, "snapshots", split.name):
            predictor_type = TimedLinkPredictor
        return predictor_type(self, split.name, split.graph, split.data, networks, kernels)

    def compute_held_out_outputs(self, bound: BoundPredictor[Any], graph: TextGraph) -> list[tuple[Tensor, Tensor]]:
        """Return the (outputs, y_true) of each network of `bound` for `graph`. With times, they include the trees."""
        if graph.edge_times is None:
            return super().compute_held_out_outputs(bound, graph)
        split = GraphSplit(bound.name, graph, bound.data)
        roles, rng = self.assign_edge_roles(split), np.random.default_rng(self.spec.splitter.seed)
        events = EventExamples(graph, roles, self.get_node_kinds(graph), [])
        pairs, y_true = zip(*(events.sample_examples(role, rng) for role in HELD_OUT_ROLES), strict=True)
        if not read_state(self.state, "snapshots", bound.name):  # A run that ignores times must not see held-out edges.
            split = replace(split, data=select_edges(bound.data, np.flatnonzero(roles == SplitRole.TRAIN)))
        logits = self._bind_scorer(bound.networks, split, bound.kernels).compute_logits(Edges.concatenate(pairs)).cpu()
        return [(row, torch.from_numpy(np.concatenate(y_true))) for row in logits if len(row)]
