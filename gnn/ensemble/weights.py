"""Fits the weights of several outputs on validation data, which also calibrates their sum."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nodelore.gnn.ensemble.solver import minimize_lbfgs

_OFFSET_PENALTY = 4.0
_MIN_SCALE = 0.05
_MAX_STEPS = 40
_FOLD_COUNT = 5
_PSEUDO_COUNT = 1e-3
_MAX_SMALL_EXAMPLE_COUNT = 2000
"""With more examples, half of them determine the weights, so two folds suffice."""


def fit_ensemble_weights(
    outputs: Sequence[Tensor],
    initial_weights: Tensor,
    y_true: Tensor,
    compute_loss: Callable[[Tensor, Tensor], Tensor],
    weight_penalty: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Minimise the loss of sum(weight * output) + offsets.

    A single output is only scaled by a positive weight, so its predicted classes do not change.

    Args:
        outputs: float32 [examples, classes] each.
        initial_weights: float32 [len(outputs)]. With few examples, the weights stay near these.
        y_true: The labels of the examples.
        compute_loss: The mean loss, from logits and `y_true`.
        weight_penalty: The cost, in examples' worth of loss, of shifting an output by its own root mean square.

    Returns:
        The weights [len(outputs)] and the offsets [classes].
    """
    stacked = torch.stack(list(outputs), dim=-1)
    weights, offsets = _fit_folds(
        stacked, initial_weights, 1, lambda logits: compute_loss(logits[0], y_true), y_true.numel(), weight_penalty
    )
    return weights[0], offsets[0]


def cross_fit_logits(
    outputs: Sequence[Tensor],
    initial_weights: Tensor,
    y_true: Tensor,
    compute_loss: Callable[[Tensor, Tensor], Tensor],
    logit_mask: Tensor,
    weight_penalty: float = 1.0,
) -> Tensor:
    """Return the logits [examples, classes] of each example under weights that were fitted without its label.

    `outputs`, `initial_weights`, `y_true`, `compute_loss` and `weight_penalty` are as for `fit_ensemble_weights`.
    `logit_mask` [examples, classes] is added to the logits.
    """
    stacked, rows = torch.stack(list(outputs), dim=-1), torch.arange(len(y_true), device=y_true.device)
    if len(rows) < 2:
        return stacked @ initial_weights + logit_mask
    fold_count = min(len(rows), _FOLD_COUNT if len(rows) <= _MAX_SMALL_EXAMPLE_COUNT else 2)
    # Without stratification, a fold's offsets would favour the classes that its held-out examples lack.
    folds = y_true.reshape(len(rows), -1)[:, 0].argsort(stable=True).argsort() % fold_count
    fitted_indices = (folds != torch.arange(fold_count, device=folds.device)[:, None]).flatten().nonzero()[:, 0]
    fitted_labels, fitted_mask = y_true[fitted_indices % len(rows)], logit_mask[fitted_indices % len(rows)]
    if not y_true.is_floating_point():
        # A rare class is still under-represented outside its folds. Logit adjustment corrects that shift of the prior.
        fitted_folds, class_count = fitted_indices // len(rows), stacked.shape[1]
        counts = (fitted_folds * class_count + fitted_labels).bincount(minlength=fold_count * class_count)
        counts = counts.view(fold_count, class_count) + _PSEUDO_COUNT
        fitted_mask = fitted_mask + (counts / counts.mean(0)).log()[fitted_folds]

    def compute_fold_loss(logits: Tensor) -> Tensor:
        return compute_loss(logits.flatten(0, 1).index_select(0, fitted_indices) + fitted_mask, fitted_labels)

    weights, offsets = _fit_folds(
        stacked, initial_weights, fold_count, compute_fold_loss, fitted_labels.numel(), weight_penalty
    )
    return (stacked * weights[folds, None]).sum(-1) + offsets[folds] + logit_mask


def _fit_folds(
    stacked: Tensor,
    initial_weights: Tensor,
    fold_count: int,
    compute_loss: Callable[[Tensor], Tensor],
    label_count: int,
    weight_penalty: float,
) -> tuple[Tensor, Tensor]:
    """Solve `fold_count` independent problems in one run of the solver, whose cost is mostly overhead per step.

    Args:
        stacked: float32 [examples, classes, outputs].
        initial_weights: float32 [outputs].
        fold_count: The number of problems.
        compute_loss: The mean loss over all problems, from logits [fold_count, examples, classes].
        label_count: The number of terms in that mean.
        weight_penalty: As for `fit_ensemble_weights`.

    Returns:
        The weights [fold_count, outputs] and the offsets [fold_count, classes].
    """
    _, class_count, output_count = stacked.shape
    scales = stacked.square().mean((0, 1)).sqrt().clamp_min(1e-6)
    deltas, offsets = stacked.new_zeros(fold_count, output_count), stacked.new_zeros(fold_count, class_count)

    def compute_penalized_loss() -> Tensor:
        logits = ((initial_weights + deltas / scales) @ stacked.flatten(0, 1).T).unflatten(1, stacked.shape[:2])
        penalty = weight_penalty * deltas.square().sum() + _OFFSET_PENALTY * offsets.square().sum()
        return fold_count * (compute_loss(logits + offsets[:, None]) + penalty / label_count)

    minimize_lbfgs(compute_penalized_loss, [deltas, offsets] if output_count > 1 else [deltas], _MAX_STEPS)
    weights = initial_weights + deltas / scales
    return weights if output_count > 1 else weights.clamp_min(_MIN_SCALE), offsets
