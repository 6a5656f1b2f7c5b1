"""L-BFGS for small convex problems, which needs no learning rate."""

from collections.abc import Callable, Sequence
from itertools import count

import torch
from torch import Tensor

from nodelore.gnn.optimizers import LBFGS

_HISTORY_SIZE = 5


@torch.enable_grad()
def minimize_lbfgs(
    compute_loss: Callable[[], Tensor],
    variables: Sequence[Tensor],
    max_steps: int,
    advance: Callable[[], None] = lambda: None,
) -> None:
    """Minimise `compute_loss` over `variables` in place, in at most `max_steps`, calling `advance` as progress."""
    parameters, evaluation_counter = [variable.requires_grad_() for variable in variables], count()
    optimizer = LBFGS(parameters, max_iter=max_steps, history_size=_HISTORY_SIZE, line_search_fn="strong_wolfe")

    def compute_gradients() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        if next(evaluation_counter) < max_steps:  # The line search may evaluate the loss several times per step.
            advance()
        return loss.detach()

    optimizer.step(compute_gradients)
    for variable in variables:
        variable.requires_grad_(False).grad = None
