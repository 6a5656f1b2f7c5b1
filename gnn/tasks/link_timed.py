"""Link prediction with times: each edge is an event, which is scored from the edges before it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from nodelore.gnn.ensemble.boosted_trees import BoostedTrees
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.pairs.edges import Edges, list_type_names
from nodelore.gnn.pairs.event_trees import EventExamples, fit_event_trees, predict_event_logits
from nodelore.gnn.pairs.history import EdgeHistory
from nodelore.gnn.pairs.snapshots import Snapshots
from nodelore.gnn.pairs.state import decode_names, encode_names, read_state, write_state
from nodelore.gnn.tasks.base import HELD_OUT_ROLES, GraphSplit, SplitEvaluator, SplitOutputs
from nodelore.gnn.tasks.link_network import LinkNetworkTask, NetworkScorer
from nodelore.gnn.tasks.link_predictions import build_prediction_table
from nodelore.gnn.tasks.link_static import LinkPredictor
from nodelore.gnn.tasks.pair_ensemble import PairEnsemble, can_use_network
from nodelore.gnn.tasks.timed_split import TimedSplit, restore_snapshots
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.id_keys import rank_ids


def _bind_snapshots(
    task: LinkNetworkTask, snapshots: Snapshots, networks: Sequence[Network]
) -> Callable[[Edges], Tensor]:
    """Return a function from queries to the logits [networks, queries] of `networks`, each from its snapshot."""
    get_scorer = cache(lambda index: NetworkScorer(task, snapshots.get_data(index), networks))

    def compute_logits(queries: Edges) -> Tensor:
        logits, indices = torch.empty(len(networks), len(queries)), snapshots.find_indices(queries.times)
        for index in np.unique(indices).tolist():
            rows = np.flatnonzero(indices == index)
            logits[:, rows] = get_scorer(index).compute_logits(queries.sources[rows], queries.targets[rows]).cpu()
        return logits

    return compute_logits


class TimedLinkPredictor(LinkPredictor):
    """Indexes all edges of its graph once. A query without a time is scored just after the last of them."""

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        return read_state(self.task.state, "timed")

    @cached_property
    def _type_names(self) -> list[str]:
        return decode_names(self._tensors["types"]) if self._tensors else []

    @cached_property
    def _trees(self) -> tuple[BoostedTrees, EdgeHistory]:
        edges = Edges.from_graph(self.graph, self._type_names)
        history = EdgeHistory(edges, rank_ids(self.graph.ids), len(self._type_names))
        return BoostedTrees.from_tensor(self._tensors["trees"]), history

    @cached_property
    def _run_networks(self) -> Callable[[Edges], Tensor]:
        return _bind_snapshots(self.task, restore_snapshots(self.task, self.name, self.graph, self.data), self.networks)

    def compute_logits(self, queries: Edges) -> Tensor:
        """Return [networks, queries], from the edges before each of `queries`."""
        if not self._tensors:
            return self._run_networks(queries)
        ensemble, trees = (
            PairEnsemble(list(self._tensors["ensemble"])),
            torch.from_numpy(predict_event_logits(*self._trees, queries)),
        )
        if not ensemble.uses_network:
            return trees[None]
        return torch.stack([ensemble.combine_outputs(*item, trees) for item in enumerate(self._run_networks(queries))])


class TimedLinkEvaluator(SplitEvaluator):
    """Ranks each held-out edge against one with a random target. Earlier held-out edges are part of its past."""

    task: LinkNetworkTask

    def __init__(self, task: LinkNetworkTask, splits: Mapping[str, GraphSplit], kernels: Kernels) -> None:
        super().__init__(task, splits, kernels)
        graphs = [split.graph for split in splits.values()]
        self._type_names = list_type_names(graphs) if task.model_config.boosted_trees else []
        self._events = {
            name: EventExamples(
                split.graph, task.assign_edge_roles(split), task.get_node_kinds(split.graph), self._type_names
            )
            for name, split in splits.items()
        }
        # Each role has its own random stream, so the test edges affect no other sample.
        rngs = {role: np.random.default_rng([task.spec.splitter.seed, role]) for role in SplitRole}
        self._examples = {
            name: {role: events.sample_examples(role, rngs[role]) for role in HELD_OUT_ROLES}
            for name, events in self._events.items()
        }
        self._trees: BoostedTrees | None = None
        if task.model_config.boosted_trees:
            val_examples = [examples[SplitRole.VAL] for examples in self._examples.values()]
            self._trees = fit_event_trees([*self._events.values()], val_examples, rngs[SplitRole.TRAIN])
        self._ensemble, self._uses_network = PairEnsemble(), can_use_network(graphs)
        self._outputs: list[SplitOutputs] = []

    def evaluate_network(self, network: Network | None) -> SplitOutputs:
        """Return the outputs of the ensemble of `network` and any trees."""
        assert network
        self.networks.append(network.eval())
        outputs = None
        if self._uses_network or self._trees is None:
            timed = {name: split for name, split in self.splits.items() if isinstance(split, TimedSplit)}
            scorers = {name: _bind_snapshots(self.task, split.snapshots, [network]) for name, split in timed.items()}
            outputs = self._score_examples(lambda name, pairs: scorers[name](pairs)[0])
        if self._trees is not None:
            outputs = self._ensemble.add_network(outputs, self._tree_outputs, self.task.objective.compute_loss)
        assert outputs is not None
        self._outputs.append(
            {
                name: {
                    role: [(logits[:, 0], y_true[:, 0]) for logits, y_true in batches]
                    for role, batches in roles.items()
                }
                for name, roles in outputs.items()
            }
        )
        return self._outputs[-1]

    def store_state(self) -> None:
        """Store any trees, with their edge types and the ensemble weights."""
        if self._trees is not None:
            write_state(self.task.state, "timed", {"types": encode_names(self._type_names)})
            write_state(
                self.task.state,
                "timed",
                {"trees": self._trees.to_tensor(), "ensemble": torch.stack(self._ensemble.rows)},
            )

    def predict_graph(self, name: str) -> pa.Table:
        """Return the evaluated pairs of the graph `name`."""
        logits = [
            torch.cat([torch.empty(0), *(batch[0] for batches in outputs[name].values() for batch in batches)])
            for outputs in self._outputs
        ]
        scores = self.task.objective.decode_outputs(logits)["score"]
        return build_prediction_table(self.splits[name].graph, self._examples[name], scores, self._type_names)

    @cached_property
    def _tree_outputs(self) -> SplitOutputs:
        trees = self._trees
        assert trees is not None
        return self._score_examples(
            lambda name, pairs: torch.from_numpy(predict_event_logits(trees, self._events[name].history, pairs))
        )

    def _score_examples(self, compute_logits: Callable[[str, Edges], Tensor]) -> SplitOutputs:
        """Return the logits and `y_true` of every held-out example, both [examples, 1]."""
        return {
            name: {
                role: [(compute_logits(name, pairs)[:, None], torch.from_numpy(y_true)[:, None])] if len(pairs) else []
                for role, (pairs, y_true) in roles.items()
            }
            for name, roles in self._examples.items()
        }
