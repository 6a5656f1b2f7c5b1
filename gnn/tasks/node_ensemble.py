"""The final logits of a node: a weighted sum of the outputs of the network and of the ensemble members."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from nodelore.gnn.ensemble.base import EnsembleMember, TrainingExamples
from nodelore.gnn.ensemble.class_descriptions import score_class_descriptions, standardize_scores
from nodelore.gnn.ensemble.member_cache import fit_or_reuse_member
from nodelore.gnn.ensemble.registry import ENSEMBLE_MEMBERS, NETWORK_OUTPUT
from nodelore.gnn.ensemble.weights import cross_fit_logits, fit_ensemble_weights
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.objectives.label_encoder import LabelEncoder
from nodelore.gnn.objectives.multiclass import MulticlassObjective
from nodelore.gnn.tasks.base import GraphSplit, Task
from nodelore.pipeline.graph import SplitRole

type NamedOutputs = dict[str, Tensor]
"""float32 [num_nodes, classes], by output name."""
type DomainMembers = Sequence[Sequence[EnsembleMember]]
"""The enabled members of each domain."""

_INITIAL_NETWORK_WEIGHT = 0.7
_TREE_WEIGHT_PENALTY = 8.0
"""The outputs of the trees are strongly correlated, so their weights would otherwise overfit a small validation set."""
_ZERO_SHOT_SCALE = 1.5


class Ensemble:
    """Scores the graph of `split` for the trained classes `output_indices`, with the `members` of their domain.

    Attributes:
        domain_columns: The positions of `output_indices` in their domain.
        objective: The task's objective, for these classes only.
    """

    def __init__(self, task: Task, split: GraphSplit, output_indices: list[int], members: DomainMembers) -> None:
        self.split, self.output_indices = split, output_indices
        self.domain_index = task.label_encoder.find_domain(output_indices)
        self.domain_columns = np.searchsorted(task.label_encoder.domains[self.domain_index], output_indices).tolist()
        self.members, self.objective = members[self.domain_index], task.objective.select_outputs(output_indices)

    @cached_property
    def member_outputs(self) -> NamedOutputs:
        """The centred outputs of the members, which all seeds share."""
        return {
            name: self.objective.center_outputs(outputs[:, self.domain_columns])
            for member in self.members
            for name, outputs in member.predict_outputs(self.split.data).items()
        }

    def predict_outputs(self, network: Network | None) -> NamedOutputs:
        """Return the outputs of `network` and of the members."""
        assert network
        logits = network.head(network(self.split.data))[:, self.output_indices]
        return {NETWORK_OUTPUT: self.objective.center_outputs(logits), **self.member_outputs}

    def combine_outputs(self, network: Network | None, outputs: NamedOutputs) -> Tensor:
        """Return the logits [num_nodes, classes] of `outputs` under the ensemble weights of `network`."""
        assert network
        weights = network.head.get_weights(self.domain_index)
        return sum((weights[name] * outputs[name] for name in outputs), network.head.offsets[self.output_indices])


class ZeroShotEnsemble:
    """Scores the holdout graph of `split`, whose classes were not trained on, by their descriptions."""

    def __init__(self, task: Task, split: GraphSplit, kernels: Kernels) -> None:
        self.data, self.network_weight = split.data, task.model_config.transfer
        self.description_scores = score_class_descriptions(split.data, split.data.class_features, kernels)
        self.objective = MulticlassObjective(LabelEncoder.from_graphs({split.name: split.graph}).classes)

    def predict_outputs(self, network: Network | None) -> NamedOutputs:
        """Return the output of `network`, if there is one and `model.transfer` uses it."""
        if not network or not self.network_weight:
            return {}
        return {NETWORK_OUTPUT: network.head.score_unseen_classes(network(self.data), self.data)}

    def combine_outputs(self, network: Network | None, outputs: NamedOutputs) -> Tensor:
        """Interpolate between the description scores and any of `outputs`. The weights of `network` are not read."""
        scores = self.description_scores
        for logits in outputs.values():
            scores = scores.lerp(standardize_scores(logits - logits.mean(0)), self.network_weight)
        return _ZERO_SHOT_SCALE * scores


def create_ensemble(
    task: Task, split: GraphSplit, members: DomainMembers, kernels: Kernels
) -> Ensemble | ZeroShotEnsemble:
    """Return the ensemble of `task` and its `members` that applies to the graph of `split`, on `kernels`."""
    encoder, name, graph = task.label_encoder, split.name, split.graph
    outputs = encoder.find_holdout_outputs(name, graph) if graph.config.holdout else encoder.get_allowed_outputs(name)
    return Ensemble(task, split, outputs, members) if outputs else ZeroShotEnsemble(task, split, kernels)


def create_members(task: Task, saved_task: Task | None, device: torch.device, kernels: Kernels) -> DomainMembers:
    """Create the enabled members of `task` for `device` and `kernels`, and load those that `saved_task` has."""
    model_config, encoder = task.model_config, task.label_encoder
    member_types = [member_type for member_type in ENSEMBLE_MEMBERS if member_type.is_enabled(model_config)]
    members = [
        [member_type(model_config, encoder, domain_index, kernels) for member_type in member_types]
        for domain_index in range(len(encoder.domains))
    ]
    for member in (member for domain_members in members for member in domain_members):
        if saved_task and member.is_enabled(saved_task.model_config):
            member.load_state_dict(saved_task.state, device)
    return members


def fit_members(task: Task, splits: Mapping[str, GraphSplit], kernels: Kernels) -> DomainMembers:
    """Fit the members of `task` to `splits` on `kernels`, from those of a warm start that has the same classes."""
    encoder, warm_start = task.label_encoder, task.warm_start
    saved_task = warm_start if warm_start and warm_start.label_encoder.has_same_classes(encoder) else None
    members = create_members(task, saved_task, next(iter(splits.values())).data.device, kernels)

    def compute_loss(name: str, domain: list[int], node_indices: Tensor, y_true: Tensor, outputs: Tensor) -> Tensor:
        logits = encoder.mask_logits(name, encoder.expand_logits(outputs.index_select(0, node_indices), domain))
        return task.objective.compute_loss(logits, y_true) * y_true.numel()

    fitted_members = []
    for domain, domain_members in zip(encoder.domains, members, strict=True):
        examples = [
            TrainingExamples(
                splits[name].data,
                nodes,
                y_true,
                partial(compute_loss, name, domain, nodes, y_true),
                select_examples(encoder, splits[name], SplitRole.VAL),
            )
            for name in encoder.trained_graphs
            if encoder.output_indices[name][0] in domain
            for nodes, y_true in select_examples(encoder, splits[name], SplitRole.TRAIN)
        ]
        fitted_members.append([fit_or_reuse_member(member, examples) for member in domain_members])
    return fitted_members


def fit_domain_weights(
    task: Task, network: Network, graph_outputs: Sequence[tuple[Ensemble, NamedOutputs]]
) -> dict[str, Tensor]:
    """Fit the ensemble weights and class offsets of one domain on its validation nodes.

    Args:
        task: The task, whose loss is minimised.
        network: The network whose head stores the result.
        graph_outputs: The ensemble of each graph in the domain, with its outputs for `network`.

    Returns:
        Cross-fitted logits [validation nodes, all classes] by graph name, to score instead of the in-sample ones.
        Empty for a single output, whose predicted classes the fit does not change.
    """
    head, encoder = network.head, task.label_encoder
    domain_index, names = graph_outputs[0][0].domain_index, list(graph_outputs[0][1])
    initial_weights = _compute_initial_weights(task, graph_outputs[0][0].members)
    weights, offsets = head.mix.new_tensor([initial_weights[name] for name in names]), torch.zeros_like(head.offsets)
    graph_tensors, val_logits = {}, {}
    for ensemble, outputs in graph_outputs:
        for nodes, y_true in select_examples(encoder, ensemble.split, SplitRole.VAL):
            columns = ensemble.output_indices
            mask = encoder.expand_logits(offsets.new_zeros(len(nodes), len(columns)), columns)
            expanded = (encoder.expand_logits(outputs[name][nodes], columns, 0) for name in names)
            graph_tensors[ensemble.split.name] = [y_true, mask, *expanded]
    if graph_tensors:
        penalty = _TREE_WEIGHT_PENALTY if task.model_config.boosted_trees else 1.0
        y_true, mask, *val_outputs = map(torch.cat, zip(*graph_tensors.values(), strict=True))
        if len(names) > 1:
            logits = cross_fit_logits(val_outputs, weights, y_true, task.objective.compute_loss, mask, penalty)
            node_counts = [len(tensors[0]) for tensors in graph_tensors.values()]
            val_logits = dict(zip(graph_tensors, logits.split(node_counts), strict=True))
        weights, offsets = fit_ensemble_weights(
            val_outputs,
            weights,
            y_true,
            lambda logits, labels: task.objective.compute_loss(logits + mask, labels),
            penalty,
        )
    head.set_weights(domain_index, dict(zip(names, weights, strict=True)))
    head.offsets[encoder.domains[domain_index]] = offsets[encoder.domains[domain_index]]
    return val_logits


def _compute_initial_weights(task: Task, members: Sequence[EnsembleMember]) -> dict[str, float]:
    """Return the prior weight of each output. Numbers and calibrated logits are averaged, and other logits summed."""
    groups = [{NETWORK_OUTPUT: _INITIAL_NETWORK_WEIGHT}, *(member.get_initial_weights() for member in members)]
    is_mean = not members or task.label_encoder.is_numeric or task.model_config.boosted_trees
    total = _INITIAL_NETWORK_WEIGHT + sum(member.get_total_weight() for member in members) if is_mean else 1
    return {name: weight / total for group in groups for name, weight in group.items()}


def select_examples(encoder: LabelEncoder, split: GraphSplit, role: SplitRole) -> list[tuple[Tensor, Tensor]]:
    """Return [(node_indices, y_true)] for the nodes of `split` with `role`, encoded by `encoder`, or [] for none."""
    labels, to_tensor = split.graph.labels, split.data.topology.to_tensor
    if not labels or not len(node_indices := labels.select_rows(split.split_index, role)):
        return []
    return [(to_tensor(node_indices), to_tensor(encoder.encode_labels(split.name, labels, node_indices)))]
