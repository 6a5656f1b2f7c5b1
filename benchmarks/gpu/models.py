"""Checks operators, models and tasks on the device against the reference kernels on the CPU.

Every check raises if it fails, and otherwise returns a summary.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu import graphs
from benchmarks.gpu.harness import BenchmarkContext, capture_warnings, restrict_gpu_memory
from nodelore.gnn.capture import CudaGraphs, record_synchronisations
from nodelore.gnn.devices import choose_device, enable_determinism
from nodelore.gnn.kernels import choose_kernels, operator_cases
from nodelore.gnn.predictor import Predictor
from nodelore.gnn.training.batches import build_batches, load_graphs
from nodelore.gnn.training.job import TrainingResult, fit, prepare_trainer
from nodelore.gnn.training.plan import plan_training
from nodelore.gnn.training.trainer import build_trainer
from nodelore.pipeline.graph import SplitRole

_HUB_DEGREE = 40_000
"""Large enough for four levels of the Triton kernels' segmented reduction."""


def _build_small_job(device: str, model: str, task: str, kernels: str, **train: Any) -> tuple[Any, ...]:
    """All jobs have two layers and a hidden size of 16, so that the Triton kernels compile once."""
    settings = {"type": model, "hidden": 16} | ({} if "linear" in model else {"layers": 2})
    train = {"device": device, "kernels": kernels, "cuda_graphs": False} | train
    return graphs.build_job(graphs.SMALL, settings, task, **train)


def _require_kernels(context: BenchmarkContext, kernels: str) -> None:
    if kernels == "triton":
        context.require_gpu()


def _predict_scores(predictor: Predictor, job: tuple[Any, ...]) -> np.ndarray:
    graph, features = job[0]["graph"], job[1]["graph"]
    bound = predictor.bind_graph(graph, features)
    if predictor.task.spec.predicts_pairs:
        return bound.score_pairs(graph.sources[:50], graph.targets[:50])["score"].to_numpy()
    return bound.predict()["confidence"].to_numpy()


def _get_curves(result: TrainingResult) -> np.ndarray:
    return np.array([result.history[name].to_numpy() for name in ("train_loss", "val_loss", "val_score")])


def check_operator(context: BenchmarkContext, kernels: str, name: str, precision: str) -> str:
    """Check the operator case `name` of `kernels` at `precision`, on the device of `context`."""
    _require_kernels(context, kernels)
    device, case = choose_device(context.device), operator_cases.build_cases(100 if context.toy else _HUB_DEGREE)[name]
    backend = choose_kernels(kernels, device)
    with backend.use_precision(getattr(torch, precision)):
        return f"error {operator_cases.check_case(case, backend, device, repeat_count=2):.0e}"


def check_gradients(context: BenchmarkContext, kernels: str, model: str, task: str) -> str:
    """Check the validation outputs of `model` on `task`, and their loss's gradient, with `kernels` in `context`."""

    def compute_gradients(device: str, kernels: str) -> list[Tensor]:
        torch.manual_seed(0)
        plan = plan_training(*_build_small_job(device, model, task, kernels))
        batches = build_batches(plan, load_graphs(plan))
        network = build_trainer(plan, batches).network.eval()
        outputs, y_true = batches.splits["graph"].eval_batches[SplitRole.VAL][0](network)
        plan.task.objective.compute_loss(outputs, y_true).backward()
        gradients = [parameter.grad.flatten() for parameter in network.parameters() if parameter.grad is not None]
        return [outputs.detach(), torch.cat(gradients)]

    _require_kernels(context, kernels)
    actual, expected = compute_gradients(context.device, kernels), compute_gradients("cpu", "torch")
    errors = list(map(operator_cases.compute_relative_error, actual, expected))
    assert max(errors) < 1e-3, f"the relative errors of the outputs and the gradient are {errors}"
    return f"error {max(errors):.0e}"


def check_no_synchronization(context: BenchmarkContext, kernels: str, model: str, task: str) -> str:
    """Check that an epoch of `model` on `task` with `kernels` never synchronises with the device of `context`."""
    context.require_gpu()
    plan = plan_training(*_build_small_job(context.device, model, task, kernels))
    with enable_determinism(plan.config, plan.memory_plan.device):
        trainer = prepare_trainer(plan)
        trainer.train_epoch()
        with record_synchronisations() as locations:
            trainer.train_epoch()
    assert not locations, f"an epoch synchronises with the device at {locations}"
    return "no synchronisation"


def check_training(context: BenchmarkContext, kernels: str, model: str, task: str, precision: str = "float32") -> str:
    """Train `model` on `task` with `kernels` at `precision`, on the device of `context`.

    The score must be close to the CPU's, a rerun must be identical, and a model saved on either device must predict
    the same on the other.
    """
    _require_kernels(context, kernels)
    epochs = 2 if context.toy else 30
    job = _build_small_job(context.device, model, task, kernels, epochs=epochs, precision=precision)
    device_result, rerun = fit(*job), fit(*job)
    cpu_result = fit(*_build_small_job("cpu", model, task, "torch", epochs=epochs))
    for result, other_device in ((device_result, "cpu"), (cpu_result, context.device)):
        with TemporaryDirectory() as directory:
            result.predictor.save(Path(directory))
            loaded = replace(Predictor.load(Path(directory), other_device), kernels="torch")
        np.testing.assert_allclose(_predict_scores(loaded, job), _predict_scores(result.predictor, job), atol=1e-3)
    device_score, cpu_score = (result.metrics["test"]["mean"] for result in (device_result, cpu_result))
    summary = f"test score {device_score:.2f}, and {cpu_score:.2f} on the CPU"
    assert device_score > cpu_score - 0.15, summary
    assert np.array_equal(_get_curves(device_result), _get_curves(rerun)), "the same seed gave a different history"
    return summary


def check_cuda_graph_replay(context: BenchmarkContext, kernels: str, model: str, task: str) -> str:
    """Check that CUDA graphs leave the history of `model` on `task` with `kernels` unchanged, in `context`.

    Training uses dropout and sampling, so a replay that reused its random numbers would differ.
    """
    context.require_gpu()
    with capture_warnings() as messages:
        eager, replayed = (
            _get_curves(fit(*_build_small_job(context.device, model, task, kernels, epochs=6, cuda_graphs=enabled)))
            for enabled in (False, True)
        )
    assert not any("CUDA graphs" in message for message in messages), messages
    np.testing.assert_allclose(replayed, eager, rtol=1e-4)
    return "the same" if np.array_equal(replayed, eager) else "the same up to rounding"


def check_dropout_masks(context: BenchmarkContext, kernels: str) -> str:
    """Check that replays of the dropout of `kernels` draw uncorrelated masks, in `context`."""
    context.require_gpu()
    device = choose_device(context.device)
    backend, cuda_graphs, ones = choose_kernels(kernels, device), CudaGraphs(device), torch.ones(9999, device=device)

    def draw_mask() -> Tensor:
        return backend.apply_dropout(ones, 0.5)

    masks = torch.stack([cuda_graphs.run_step(draw_mask) for _ in range(8)]).cpu()
    correlation = float((torch.corrcoef(masks) - torch.eye(len(masks))).abs().max())
    assert correlation < 0.06, f"two masks have the correlation {correlation}"
    return f"correlation {correlation:.3f}"


def check_out_of_memory_fallback(context: BenchmarkContext, cuda_graphs: bool) -> str:
    """Check that training in `context`, with or without `cuda_graphs`, survives a limit that the estimate misses."""
    context.require_gpu()
    shape = graphs.GraphShape(40_000, 200_000, 4, 32, train_fraction=0.6)
    model = {"type": "gcnii", "layers": 16, "hidden": 256}
    job = graphs.build_job(shape, model, device=context.device, kernels="torch", epochs=4, cuda_graphs=cuda_graphs)
    torch.cuda.reset_peak_memory_stats(context.device)
    fit(*job)
    peak_bytes = torch.cuda.max_memory_allocated(context.device)
    with restrict_gpu_memory(context, 0.8 * peak_bytes), capture_warnings() as messages:
        result = fit(*job)
    assert any("ran out of memory" in message for message in messages), "no out-of-memory warning was logged"
    assert result.train.batch_nodes < shape.node_count
    return f"batches of {result.train.batch_nodes:,} nodes"
