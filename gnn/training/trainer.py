"""One network's optimizer, training steps and validation, for every model and task."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nodelore.gnn.capture import CudaGraphs
from nodelore.gnn.config import TrainConfig
from nodelore.gnn.devices import should_capture_steps
from nodelore.gnn.graph.subgraph import select_subgraph
from nodelore.gnn.kernels import choose_kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.objectives.base import to_float64
from nodelore.gnn.optimizers import Adam
from nodelore.gnn.scale.checkpoints import TrainingState
from nodelore.gnn.tasks.base import Batch, concatenate_outputs, evaluate_batches
from nodelore.gnn.training.batches import SplitBatches
from nodelore.gnn.training.early_stopping import EarlyStopping
from nodelore.gnn.training.plan import TrainingPlan
from nodelore.gnn.training.warm_start import select_compatible_weights
from nodelore.pipeline.graph import SplitRole

logger = logging.getLogger(__name__)

EPOCH_METRICS = "loss", "score", "macro_f1"
"""`score` is the objective's primary metric."""
_GATE_LR_FACTOR = 0.1
_MIN_FINAL_LR_FACTOR = 0.2


class Trainer:
    """Trains one network on one split. No method of a full-batch epoch synchronises with a GPU."""

    def __init__(
        self, plan: TrainingPlan, batches: SplitBatches, network: Network, eval_network: Network, seed: int
    ) -> None:
        """Create the optimizer and the early stopping.

        Args:
            plan: The job.
            batches: The split to train and validate on.
            network: The network that the optimizer updates.
            eval_network: The network that is validated and saved: `network` itself or, with mini-batches, a copy on
                the storage device that holds its mean weights over each epoch.
            seed: Seeds the order and the composition of the batches.
        """
        self.network, self.eval_network, self.config = network, eval_network, plan.config
        self.objective, self.device, self.completed_epochs = plan.task.objective, next(network.parameters()).device, 0
        self._process_group, self._seed = plan.process_group, seed
        self._train_loaders, self._final_loaders = batches.train_loaders, batches.final_loaders
        self._validation_batches = [split.eval_batches[SplitRole.VAL] for split in batches.splits.values()]
        config = self.config
        static_steps = not self.uses_mini_batches and plan.process_group.world_size == 1
        captures_steps = should_capture_steps(config, self.device, static_steps)
        self.optimizer = Adam(_group_parameters(network, config), config.lr, fused=True, capturable=captures_steps)
        log_level = logging.DEBUG if config.cuda_graphs == "auto" else logging.WARNING
        self._cuda_graphs = CudaGraphs(self.device, log_level) if captures_steps else None
        self._zero = to_float64(next(eval_network.parameters()).new_zeros(()))
        self.early_stopping = (
            EarlyStopping(eval_network, config.patience, config.least_gain or 0, self._zero)
            if isinstance(config.patience, int) and any(self._validation_batches)
            else None
        )

    @property
    def uses_mini_batches(self) -> bool:
        return self.eval_network is not self.network

    @property
    def is_finished(self) -> bool:
        """Whether the epoch limit is reached or early stopping has triggered. On a GPU, reading this synchronises."""
        return self.completed_epochs >= self.config.epochs or bool(
            self.early_stopping and self.early_stopping.should_stop
        )

    @torch.enable_grad()
    def train_step(self, batch: Batch) -> tuple[Tensor, ...]:
        """Take one optimizer step. Returns the batch's outputs and `y_true`, or () if it has no examples."""
        self.optimizer.zero_grad()
        if result := batch(self.network if self.network.training else self.network.train()):
            outputs, y_true, *penalties = result
            sum(penalties, self.objective.compute_loss(outputs, y_true)).backward()
        elif self._process_group.world_size == 1:
            return ()
        if self._process_group.world_size > 1:
            for parameter in self.network.parameters():
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            self._process_group.average_tensors(
                parameter.grad for parameter in self.network.parameters() if parameter.grad is not None
            )
        self.optimizer.step()
        return (outputs.detach(), y_true) if result else ()

    def validate(self) -> Tensor:
        """Sum the validation metrics over the graphs, unweighted so that a large graph does not select the epoch."""
        return self._sum_metrics([evaluate_batches(self.eval_network, batches) for batches in self._validation_batches])

    @torch.no_grad()
    def train_epoch(self) -> Tensor:
        """Take a step per batch, in random order, and then validate.

        Returns:
            float64 [2, 4], for training and validation: the sum of each of `EPOCH_METRICS`, then the number of terms.
        """
        rng = np.random.default_rng([self._seed, self.completed_epochs])
        batches = [batch for loader in self._train_loaders.values() for batch in loader(rng)]
        step_outputs = []
        for step, index in enumerate(self._process_group.select_shard(rng.permutation(len(batches)).tolist()), 1):
            step_outputs.append(self._run_step(self.train_step, batches[index]))
            if self.uses_mini_batches:
                self._update_averaged_weights(1 / step)
        self._process_group.average_tensors(self.eval_network.buffers())
        self.completed_epochs += 1
        train_sums = self._sum_metrics([list(filter(None, step_outputs))])
        return self._process_group.reduce_sum(torch.stack([train_sums, self._run_step(self.validate)]))

    def start_final_phase(self, patience: int, steps_per_epoch: int) -> bool:
        """After mini-batch training has stopped early, continue with less gradient noise.

        Args:
            patience: The phase's early-stopping patience. The first improvement must come within a fifth of it.
            steps_per_epoch: The steps of the final loaders, which are used if there are any. More steps lower the
                learning rate more.

        Returns:
            Whether there is a final phase. It needs mini-batches, early stopping and remaining epochs.
        """
        if not self.uses_mini_batches or not self.early_stopping or self.completed_epochs >= self.config.epochs:
            return False
        self.early_stopping.reset_patience(patience, max(3, patience // 5))
        if self._final_loaders:
            self._train_loaders = self._train_loaders | self._final_loaders
            self.network.load_state_dict(self.eval_network.state_dict())
            self.optimizer.state.clear()  # Adam's moments hold the small batches' noise, which would shrink each step.
        for group in self.optimizer.param_groups:
            group["lr"] *= max(_MIN_FINAL_LR_FACTOR, steps_per_epoch**-0.5)
        return True

    def get_state(self) -> TrainingState:
        """Return every tensor that a checkpoint needs, including the random number generators' states."""
        state = self._get_static_state() | {"task": self.network.training_state, "rng": {"cpu": torch.get_rng_state()}}
        if self.device.type != "cpu":
            state["rng"]["device"] = torch.get_device_module(self.device).get_rng_state(self.device)
        return state | {f"adam.{index}": moments for index, moments in self.optimizer.state_dict()["state"].items()}

    def load_state(self, state: TrainingState, completed_epochs: int) -> None:
        """Restore the `state` that `get_state` returned after `completed_epochs` epochs."""
        self.completed_epochs = completed_epochs
        for group, tensors in self._get_static_state().items():
            for key, tensor in tensors.items():
                tensor.copy_(state[group][key])
        self.network.training_state = {key: tensor.to(self.device) for key, tensor in state.get("task", {}).items()}
        moments = {int(group.removeprefix("adam.")): state[group] for group in state if group.startswith("adam.")}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        torch.set_rng_state(state["rng"]["cpu"])
        if "device" in state["rng"]:
            torch.get_device_module(self.device).set_rng_state(state["rng"]["device"], self.device)

    def _get_static_state(self) -> TrainingState:
        """Return the tensors that exist before the first step, which are restored in place."""
        stopping = self.early_stopping
        stopping_state = {"best": stopping.best_weights, "counters": stopping.counters} if stopping else {}
        averaged_state = {"averaged": self.eval_network.state_dict()} if self.uses_mini_batches else {}
        return {"network": self.network.state_dict(), **averaged_state, **stopping_state}

    def _run_step[T](self, method: Callable[..., T], *arguments: Batch) -> T:
        with self.network.kernels.use_precision(getattr(torch, self.config.precision)):
            return self._cuda_graphs.run_step(method, *arguments) if self._cuda_graphs else method(*arguments)

    def _update_averaged_weights(self, weight: float) -> None:
        """Interpolate `eval_network` towards `network`. An epoch's mean removes the noise of its last batches."""
        for mean, latest in self._averaged_tensors:
            mean.lerp_(latest.to(mean.device), weight) if mean.is_floating_point() else mean.copy_(latest)

    @cached_property
    def _averaged_tensors(self) -> list[tuple[Tensor, Tensor]]:
        """Each tensor of `eval_network` with that of `network`. Listing them takes longer than a small step's mean."""
        return list(zip(self.eval_network.state_dict().values(), self.network.state_dict().values(), strict=True))

    def _sum_metrics(self, groups: Sequence[Sequence[tuple[Tensor, ...]]]) -> Tensor:
        """Return the sum of each of `EPOCH_METRICS` over the non-empty groups of batch outputs, then their count."""
        total, objective = self._zero.repeat(len(EPOCH_METRICS) + 1), self.objective
        for outputs, y_true in map(concatenate_outputs, filter(None, groups)):
            metrics, loss = (
                objective.compute_metrics(outputs, y_true),
                to_float64(objective.compute_loss(outputs, y_true)),
            )
            score, macro_f1 = metrics[objective.primary_metric.name], metrics.get("macro_f1", loss * torch.nan)
            total += torch.stack([loss, score, macro_f1, torch.ones_like(loss)]).to(total.device)
        return total


def build_trainer(plan: TrainingPlan, batches: SplitBatches, seed_index: int = 0) -> Trainer:
    """Create a trainer with a new network, which is initialised from torch's global generator.

    Args:
        plan: The job. If it has a pretrained model, that model's weights replace the initial ones.
        batches: The split to train on.
        seed_index: Selects among the seeds, and among the pretrained networks.
    """
    task, device, seed = plan.task, plan.memory_plan.device, plan.config.seeds[seed_index]
    data = next(iter(batches.graph_data.values()))
    network = eval_network = task.build_network(data, batches.kernels)
    if plan.pretrained and plan.pretrained.weights:
        weights, skipped_keys = select_compatible_weights(plan.pretrained, seed_index, task, data)
        eval_network.load_state_dict(weights, strict=False)
        if skipped_keys and batches.split_index == seed_index == 0:
            logger.warning(
                "Fine-tuning reinitialises the weights that are specific to the saved run's classes or nodes: %s",
                ", ".join(skipped_keys),
            )
    if plan.memory_plan.batch_nodes is not None or task.spec.batches_graphs:
        empty_graph = select_subgraph(data, *np.empty((4, 0), np.int64)).to(device)
        network = task.build_network(empty_graph, choose_kernels(plan.config.kernels, device))
        network.load_state_dict(eval_network.state_dict())
    if rank := plan.process_group.rank:  # All ranks start from the same weights, and then draw different dropout masks.
        torch.manual_seed(int(np.random.default_rng([seed, rank]).integers(2**32)))
    return Trainer(plan, batches, network, eval_network, seed)


def _group_parameters(network: Network, config: TrainConfig) -> list[dict[str, object]]:
    """Group the parameters by a substring of their names. Gates drift at the full rate, and decay zeroes scorers."""
    options: dict[str, dict[str, float | None]] = {
        "layer_weights": {"weight_decay": config.layer_weight_decay},
        "gates": {"lr": _GATE_LR_FACTOR * config.lr},
        "scorers": {},
        "": {"weight_decay": config.weight_decay},
    }
    groups = defaultdict(list)
    for name, parameter in network.named_parameters():
        groups[next(substring for substring in options if substring in name)].append(parameter)
    return [{"params": parameters, **options[substring]} for substring, parameters in groups.items()]
