"""Early stopping whose state is on the device, so that the host need not read the scores after every epoch."""

import torch
from torch import Tensor, nn


class EarlyStopping:
    """Tracks a network's best weights. Once `patience` is exhausted, further updates change nothing.

    Attributes:
        best_weights: The `state_dict` of the best epoch.
        counters: Scalars. `best_value` and `best_loss` are those of the best epoch, and `epochs_since_best` is its
            age. `baseline` is the monitored value at the last reset of `wait_count`.
    """

    def __init__(self, network: nn.Module, patience: int, min_delta: float, prototype: Tensor) -> None:
        """Start tracking `network`.

        Args:
            network: The network whose weights are copied and restored in place.
            patience: The number of epochs without improvement after which training stops.
            min_delta: A smaller improvement updates the best weights, but resets the wait only once such improvements
                add up to this.
            prototype: Gives the dtype and device of the counters.
        """
        self._weights, self._patience, self._min_delta = network.state_dict(), patience, min_delta
        self.best_weights = {name: value.clone() for name, value in self._weights.items()}
        self.counters = {name: prototype.new_full((), torch.inf) for name in ("best_value", "best_loss", "baseline")}
        self.counters |= {name: prototype.new_zeros(()) for name in ("epochs_since_best", "wait_count")}

    @property
    def should_stop(self) -> bool:
        """Whether the patience is exhausted. On a GPU, reading this synchronises."""
        return bool(self.counters["wait_count"] >= self._patience)

    def update_best(self, value: Tensor, loss: Tensor) -> Tensor:
        """Record one epoch's monitored `value`, of which lower is better. The validation `loss` breaks ties.

        Returns:
            A bool scalar: whether training should have stopped before this epoch.
        """
        counters, stopped = self.counters, self.counters["wait_count"] >= self._patience
        best_value, best_loss, baseline = counters["best_value"], counters["best_loss"], counters["baseline"]
        is_best = ~stopped & ((value < best_value) | ((value == best_value) & (loss < best_loss)))
        resets_wait = is_best & (baseline - value >= self._min_delta)
        best_value.copy_(value.where(is_best, best_value))
        best_loss.copy_(loss.where(is_best, best_loss))
        baseline.copy_(value.where(resets_wait, baseline))
        counters["epochs_since_best"].add_(~stopped).mul_(~is_best)
        counters["wait_count"].add_(~stopped).mul_(~resets_wait)
        if is_best.device.type != "cpu" or is_best:  # On a CPU, reading the flag is free and can skip the copy.
            for name, best in self.best_weights.items():
                torch.where(is_best, self._weights[name], best, out=best)
        return stopped

    def reset_patience(self, patience: int, trial_epochs: int) -> None:
        """Allow `trial_epochs` more epochs and, after an improvement within them, apply the new `patience`."""
        self._patience = patience
        self.counters["wait_count"].fill_(patience - trial_epochs)

    def restore_best_weights(self) -> int:
        """Copy the best weights into the network, and return the number of epochs since the best one."""
        for name, best in self.best_weights.items():
            self._weights[name].copy_(best)
        return int(self.counters["epochs_since_best"])
