"""Scores pairs by the mean of boosted trees and a small perceptron, whose errors differ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.ensemble.boosted_trees import BoostedTrees, TreeExamples

_VALIDATION_STRIDE = 7
_MAX_ROUNDS = 160
_POSITIVES_PER_LEAF = 200
_TREE_PARAMETERS = {"learning_rate": 0.08, "max_bin": 63, "min_data_in_leaf": 50, "lambda_l2": 10, "max_delta_step": 2}
_UNCONSTRAINED_PREFIXES = "source", "target", "popularity", "trend", "repeat"
"""The trees' output never decreases with any other feature."""
_HIDDEN_SIZE, _BATCH_SIZE, _LEARNING_RATE, _PENALTY = 32, 2048, 0.02, 5.0
_MIN_STEPS, _MAX_STEPS, _EPOCHS = 150, 1000, 20
_MAX_STANDARD_SCORE = 8


class PairExamples(NamedTuple):
    """Labelled pairs. Each array has shape [pairs].

    Attributes:
        features: The inputs, by name.
        y_true: Whether the pair is a held-out link.
        rates: The rate at which negatives like the pair were sampled.
        sources: The rank of the source's id.
    """

    features: dict[str, np.ndarray]
    y_true: np.ndarray
    rates: np.ndarray
    sources: np.ndarray


def stack_features(features: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return `features` as float32 [pairs, features], in the order of their names."""
    return np.stack([features[name] for name in sorted(features)], dtype=np.float32).T.copy()


@dataclass(frozen=True, eq=False)
class Ranker:
    """The `trees`, and the `weights` of the perceptron with its input scaling, by name."""

    trees: BoostedTrees
    weights: dict[str, Tensor]

    @classmethod
    def fit(cls, examples: PairExamples, prior: float) -> Self:
        """Fit the log odds of `examples` minus `prior`. Offsets correct for the sampling rates of the negatives."""
        arrays = stack_features(examples.features), examples.y_true, prior - np.log(examples.rates)
        is_validation = examples.sources % _VALIDATION_STRIDE == 0
        is_validation &= not is_validation.all()
        train, validation = (
            TreeExamples(arrays[0][mask], arrays[1][mask], offsets=arrays[2][mask])
            for mask in (~is_validation, is_validation)
        )
        constraints = [int(not name.startswith(_UNCONSTRAINED_PREFIXES)) for name in sorted(examples.features)]
        leaf_count = int(np.clip(examples.y_true.sum() // _POSITIVES_PER_LEAF, 4, 31))
        parameters = _TREE_PARAMETERS | {"num_leaves": leaf_count, "monotone_constraints": constraints}
        trees = BoostedTrees.fit("binary", train, validation, max_rounds=_MAX_ROUNDS, parameters=parameters)
        return cls(trees, _fit_perceptron(*(torch.from_numpy(array).float() for array in arrays)))

    def predict_logits(self, features: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return float32 [pairs] for `features`, which has the names of the training examples."""
        matrix = stack_features(features)
        logits = _apply_perceptron(self.weights, _scale_inputs(self.weights, torch.from_numpy(matrix)))
        return (self.trees.predict_outputs(matrix)[:, 0] + logits.numpy()) / 2

    def to_tensors(self, prefix: str) -> dict[str, Tensor]:
        """Return the model as tensors, whose names start with `prefix`."""
        return {prefix + name: tensor for name, tensor in (self.weights | {"trees": self.trees.to_tensor()}).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], prefix: str) -> Self:
        """Restore the model from the `tensors` that `to_tensors` named with `prefix`."""
        weights = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        return cls(BoostedTrees.from_tensor(weights.pop("trees")), weights)


def _compress_tails(features: Tensor, units: Tensor) -> Tensor:
    return (features / units).abs_().log1p_().copysign_(features)


def _scale_inputs(weights: Mapping[str, Tensor], features: Tensor) -> Tensor:
    scores = _compress_tails(features, weights["units"]).sub_(weights["means"]).mul_(weights["scales"])
    return scores.clamp_(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)


def _apply_perceptron(weights: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
    hidden = torch.addmm(weights["hidden_bias"], inputs, weights["hidden"]).tanh()
    return inputs @ weights["linear"] + hidden @ weights["output"] + weights["bias"]


def _fit_perceptron(features: Tensor, y_true: Tensor, offsets: Tensor) -> dict[str, Tensor]:
    """Minimise the penalised cross-entropy of `y_true` given `features` and `offsets`. Constant inputs are ignored."""
    generator, column_count = torch.Generator().manual_seed(0), features.shape[1]
    deviations, means = torch.std_mean(_compress_tails(features, units := features.abs().mean(0) + 1e-9), 0)
    scaling = {"units": units, "means": means, "scales": torch.where(deviations > 1e-4, 1 / deviations, 0)}
    inputs = _scale_inputs(scaling, features)
    matrices = {
        "linear": torch.zeros(column_count),
        "hidden": 0.1 * torch.randn(column_count, _HIDDEN_SIZE, generator=generator),
        "output": 0.1 * torch.randn(_HIDDEN_SIZE, generator=generator),
    }
    weights = matrices | {"hidden_bias": torch.zeros(_HIDDEN_SIZE), "bias": torch.zeros(1)}
    optimizer = torch.optim.Adam([tensor.requires_grad_() for tensor in weights.values()], _LEARNING_RATE)
    step_count = int(np.clip(_EPOCHS * len(y_true) // _BATCH_SIZE, _MIN_STEPS, _MAX_STEPS))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, step_count)
    with torch.enable_grad():
        for _ in range(step_count):
            rows = torch.randint(len(y_true), (min(_BATCH_SIZE, len(y_true)),), generator=generator)
            logits = _apply_perceptron(weights, inputs[rows]) + offsets[rows]
            penalty = _PENALTY / len(y_true) * sum(matrix.square().sum() for matrix in matrices.values())
            optimizer.zero_grad()
            (functional.binary_cross_entropy_with_logits(logits, y_true[rows]) + penalty).backward()
            optimizer.step()
            schedule.step()
    return scaling | {name: tensor.detach() for name, tensor in weights.items()}
