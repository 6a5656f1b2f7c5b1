"""Combines a graph network with the Wide model. Both are averaged as probabilities, or as standardised numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.substructures.bag import Bags, BagSpace
from nodelore.gnn.substructures.wide_model import WideModel
from nodelore.gnn.tasks.base import GraphSplit, Task
from nodelore.pipeline.graph import SplitRole, TextGraph

_MIN_TRAIN_GRAPHS = 4
_CANDIDATE_WEIGHTS = torch.linspace(0, 1, 21, dtype=torch.float64)
_PRIOR_WEIGHT, _PRIOR_DEVIATION = 0.25, 0.15
"""Early stopping favours the network on the validation graphs, so a few of them must not decide its weight."""
_MIN_PROBABILITY = 1e-7


@dataclass(frozen=True, eq=False)
class GraphEnsemble:
    """The Wide model of the collection `name`, applied to `graph`. Without one, the network predicts alone."""

    task: Task
    name: str
    graph: TextGraph
    wide: WideModel | None

    @classmethod
    def fit(cls, task: Task, split: GraphSplit) -> Self:
        """Fit the Wide model of `task` to the training graphs of `split`."""
        labels, config = split.graph.labels, task.model_config
        assert labels
        rows = labels.select_rows(split.split_index, SplitRole.TRAIN)
        ensemble = cls(task, split.name, split.graph, None)
        if not config.uses_wide_ensemble or len(rows) < _MIN_TRAIN_GRAPHS:
            return ensemble
        targets = ensemble.encode_targets(torch.from_numpy(task.label_encoder.encode_labels(split.name, labels, rows)))
        targets = targets[:, 1:] if ensemble._is_binary else targets
        space = BagSpace.fit(split.graph, rows)
        bags, names = (
            space.transform(split.graph),
            ["linear", "kernel", "forest", *["trees"] * bool(config.boosted_trees)],
        )
        ensemble = cls(
            task, split.name, split.graph, WideModel.fit(space, bags.select_rows(rows), targets.numpy(), names)
        )
        vars(ensemble)["bags"] = bags
        return ensemble

    @cached_property
    def bags(self) -> Bags:
        assert self.wide
        return self.wide.space.transform(self.graph)

    @cached_property
    def wide_estimates(self) -> Tensor:
        """The result of `predict_wide` for all graphs."""
        return self.predict_wide(self.bags)

    @property
    def _is_binary(self) -> bool:
        return self.task.objective.uses_softmax and self.task.objective.output_size == 2

    def encode_targets(self, y_true: Tensor) -> Tensor:
        """Convert `y_true` to float32 [graphs, outputs]. Class indices become one-hot rows."""
        objective = self.task.objective
        return functional.one_hot(y_true, objective.output_size).float() if objective.uses_softmax else y_true

    def predict_wide(self, bags: Bags) -> Tensor:
        """Return the Wide model's probabilities or standardised numbers for `bags`, float32 [graphs, outputs]."""
        assert self.wide
        estimates, priors = torch.from_numpy(self.wide.predict_targets(bags)), torch.tensor(self.wide.state["means"])
        if self.task.label_encoder.is_numeric:
            return estimates
        has_complement = self._is_binary or not self.task.objective.uses_softmax
        if has_complement:
            estimates, priors = (torch.stack([1 - values, values], dim=-1) for values in (estimates, priors))
        # Unlike clipping, softplus keeps the ranking of the estimates outside 0 to 1.
        softness = 0.1 * torch.minimum(priors, 1 - priors).clamp_min(1e-4)
        scores = softness * functional.softplus(estimates / softness) + _MIN_PROBABILITY
        if getattr(self.task.objective, "balanced", False):
            scores = scores / priors.clamp_min(1e-4) * (priors > 0)
        probabilities = (scores / scores.sum(-1, keepdim=True)).float()
        return probabilities[:, 0] if self._is_binary else probabilities[..., 1] if has_complement else probabilities

    def to_estimates(self, outputs: Tensor) -> Tensor:
        """Convert a network's `outputs` to the scale of `predict_wide`."""
        if self.task.label_encoder.is_numeric:
            return outputs
        return outputs.softmax(1) if self.task.objective.uses_softmax else outputs.sigmoid()

    def combine_outputs(self, outputs: Tensor, rows: np.ndarray, network_weight: Tensor) -> Tensor:
        """Return the ensemble's outputs from the network's `outputs` for `rows`, and its `network_weight`."""
        if not self.wide:
            return outputs
        estimates = self.wide_estimates[rows].lerp(self.to_estimates(outputs), network_weight.cpu())
        if self.task.label_encoder.is_numeric:
            return estimates
        logits = estimates.log() if self.task.objective.uses_softmax else estimates.logit(_MIN_PROBABILITY)
        return self.task.label_encoder.mask_logits(self.name, logits.clamp_min(np.log(_MIN_PROBABILITY)))

    def fit_network_weight(self, outputs: Tensor, rows: np.ndarray, y_true: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior mean of the network's weight, given its `outputs` and `y_true` for the graphs `rows`.

        Returns:
            The weight, and for each of `rows` the weight [rows, 1] that is fitted without its label.
        """
        if not self.wide:
            return torch.ones(()), torch.ones(len(rows), 1)
        wide, deep, targets = self.wide_estimates[rows], self.to_estimates(outputs), self.encode_targets(y_true)
        errors = torch.stack([(wide.lerp(deep, float(w)) - targets).square().nanmean(1) for w in _CANDIDATE_WEIGHTS], 1)
        log_prior = -((_CANDIDATE_WEIGHTS - _PRIOR_WEIGHT) / _PRIOR_DEVIATION).square() / 2
        totals = errors.double().sum(0)
        sums = torch.cat([totals[None], totals - errors])
        # The Gaussian log-likelihood with the variance at its maximum.
        log_likelihoods = -len(rows) / 2 * sums.clamp_min(1e-12).log()
        weights = ((log_prior + log_likelihoods).softmax(1) @ _CANDIDATE_WEIGHTS).float()
        return weights[0], weights[1:, None]
