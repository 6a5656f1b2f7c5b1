"""Training on a simulated GPU, with the checks that benchmarks/gpu makes on a real one."""

import numpy as np
import pytest
import torch

import nodelore
from benchmarks.gpu import graphs, models
from benchmarks.gpu.harness import BenchmarkContext
from nodelore import NodeloreError
from nodelore.gnn.capture import CudaGraphs
from nodelore.gnn.config import describe_models
from nodelore.gnn.scale.memory_plan import MemoryPlan
from nodelore.gnn.training.job import execute_plan, fit, prepare_trainer
from nodelore.gnn.training.loop import run_epochs
from nodelore.gnn.training.plan import plan_training
from tests.gnn.graphs import build_community_graph, build_graph, build_plan, build_topic_graph, compute_tfidf_features
from tests.gnn.simulated import CPU, DEVICE, SimulatedCudaGraph, simulate_gpu

CONTEXT = BenchmarkContext("cuda", toy=True)
TASKS = ("node", "link", "edge")
INFERENCE_CALLS = {
    "node": lambda run, graph: [run.predict(graph, top_k=2), run.explanations(["n1"], graph), run.embeddings(graph)],
    "link": lambda run, graph: [run.recommend(["n1"], 3, graph), run.embeddings(graph, of="edges")],
}


@pytest.fixture
def gpu(monkeypatch):
    with simulate_gpu(monkeypatch) as simulation:
        yield simulation


def assert_no_synchronisation(gpu, plan):
    trainer = prepare_trainer(plan)
    trainer.train_epoch()
    gpu.synchronisations.clear()
    measurements = trainer.train_epoch()
    assert not gpu.synchronisations
    assert measurements.device == DEVICE
    assert measurements[0, 0].isfinite()


def test_simulation_detects_mixed_devices_and_synchronisation(gpu):
    x = torch.ones(3, device=DEVICE)
    with pytest.raises(AssertionError, match="mixes the host and the device"):
        x + torch.ones(3)
    for synchronising_call in (
        lambda: x[x > 0],
        x.nonzero,
        x.cpu,
        x.sum().item,
        lambda: x[[0]],
        lambda: x.new_tensor([1]),
    ):
        gpu.synchronisations.clear()
        synchronising_call()
        assert gpu.synchronisations

    cuda_graphs, numbers = CudaGraphs(DEVICE), iter(range(9))

    def run_step():
        return x * next(numbers)

    assert [int(cuda_graphs.run_step(run_step)[0]) for _ in range(5)] == [0, 1, 2, 2, 2]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model", describe_models())
def test_epoch_never_synchronises(gpu, model, task):
    settings = {"type": model, "drop_edge": 0.2, "gamma": 0.1} | ({} if "linear" in model else {"layers": 2})
    assert_no_synchronisation(gpu, plan_training(*graphs.build_job(graphs.SMALL, settings, task, device="cuda")))


def test_epoch_with_sparse_features_and_auxiliary_losses_never_synchronises(gpu):
    settings = {"device": "cuda", "consistency": 1, "class_weights": "balanced"}
    assert_no_synchronisation(gpu, build_plan(*build_community_graph(), {"layers": 2}, **settings))


def test_multilabel_epoch_never_synchronises(gpu):
    graph, features = build_community_graph()
    labels = [["a", "b"][: 1 + row % 2] + ["c"] * (row % 3 == 0) for row in range(graph.num_nodes)]
    graph = build_graph(graph.num_nodes, graph.sources, graph.targets, {"label": labels})
    assert_no_synchronisation(gpu, build_plan(graph, features, "gcn", device="cuda"))


def test_joint_training_captures_one_cuda_graph_per_step(gpu):
    graphs_by_name = {
        "one": build_topic_graph(["cats", "dogs"]),
        "two": build_topic_graph(["rivers", "hills", "seas"], seed=1),
    }
    graphs_by_name["unseen"] = build_topic_graph(["cats", "seas"], seed=2, holdout=True)
    eager, replayed = (
        execute_plan(
            build_plan(
                graphs_by_name,
                compute_tfidf_features(graphs_by_name),
                "gcn",
                device="cuda",
                epochs=4,
                cuda_graphs=enabled,
            )
        )
        for enabled in (False, True)
    )
    assert gpu.replay_count == 3 * 2
    assert replayed.predictions == eager.predictions


def test_synchronisation_count_is_independent_of_epoch_count(gpu):
    def count_synchronisations(epochs):
        plan = build_plan(*build_community_graph(), "gcn", device="cuda", epochs=epochs)
        trainer = prepare_trainer(plan)
        gpu.synchronisations.clear()
        run_epochs(trainer, "")
        return len(gpu.synchronisations)

    assert count_synchronisations(12) == count_synchronisations(2)


@pytest.mark.parametrize(("model", "task"), [("gcniii", "node"), ("cen-dgcnn", "link"), ("gat", "edge")])
def test_gpu_runs_match_cpu_and_load_on_either_device(gpu, model, task):
    models.check_gradients(CONTEXT, "torch", model, task)
    models.check_training(CONTEXT, "torch", model, task)


@pytest.mark.parametrize(("model", "task"), [("gcnii", "node"), ("cen-dgcnn", "link"), ("gat", "edge")])
def test_cuda_graph_replay_matches_eager_execution(gpu, model, task):
    assert models.check_cuda_graph_replay(CONTEXT, "torch", model, task) == "the same"
    assert gpu.replay_count == 2 * 4


@pytest.mark.parametrize("task", ["node", "link"])
def test_run_reports_and_predicts_on_gpu(gpu, tmp_path, task):
    graph, features = build_topic_graph(["cats", "dogs"], node_count=60), {"wide": "tfidf", "deep": "tfidf"}
    settings = {
        "model": {"type": "cen-dgcnn", "layers": 1, "gamma": "auto"},
        "task": task,
        "device": "cuda",
        "epochs": 2,
    }
    nodelore.train(graph, **features, **settings).save(tmp_path / "run")
    assert (tmp_path / "run" / "report.html").exists()
    gpu_run, cpu_run = (nodelore.load(tmp_path / "run", device=device) for device in ("cuda", "cpu"))
    assert gpu_run.predictor.device == DEVICE
    for actual, expected in zip(
        INFERENCE_CALLS[task](gpu_run, graph), INFERENCE_CALLS[task](cpu_run, graph), strict=True
    ):
        assert actual.shape == expected.shape


def test_each_replay_draws_new_dropout(gpu):
    models.check_dropout_masks(CONTEXT, "torch")
    assert gpu.replay_count == 6


def test_synchronising_step_is_not_captured(gpu, caplog):
    total, cuda_graphs = torch.zeros((), device=DEVICE), CudaGraphs(DEVICE)

    def run_step():
        return total.add_(1) * float(total)

    assert [float(cuda_graphs.run_step(run_step)) for _ in range(4)] == [1, 4, 9, 16]
    assert not gpu.replay_count
    assert "without CUDA graphs, since a step synchronises" in caplog.text


def test_capture_error_names_the_setting(gpu):
    x, cuda_graphs, sizes = torch.ones(3, device=DEVICE), CudaGraphs(DEVICE), [3, 3, None]

    def run_step():
        return x[: sizes.pop(0) or int(x.sum())]

    with pytest.raises(NodeloreError, match=r"not permitted .*\nSet train.cuda_graphs to false"):
        for _ in range(3):
            cuda_graphs.run_step(run_step)


def test_out_of_memory_in_capture_falls_back_to_mini_batches(gpu, monkeypatch, caplog):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(SimulatedCudaGraph, "record_operation", raise_out_of_memory)
    result = fit(*graphs.build_job(graphs.SMALL, "gcn", device="cuda", epochs=3, cuda_graphs=True))
    assert (result.train.batch_nodes, len(result.history)) == (75, 3)
    assert "ran out of memory" in caplog.text


@pytest.mark.parametrize("task", TASKS)
def test_mini_batches_disable_cuda_graphs(gpu, caplog, task):
    result = fit(
        *graphs.build_job(graphs.SMALL, "gcn", task, device="cuda", epochs=2, batch_nodes=80, cuda_graphs=True)
    )
    assert not result.train.cuda_graphs
    assert "without CUDA graphs" in caplog.text
    assert not torch.get_deterministic_debug_mode()


@pytest.mark.parametrize(("model", "task"), [("gcniii", "node"), ("cen-dgcnn", "link"), ("gat", "edge")])
def test_mini_batches_load_from_host_memory(gpu, model, task):
    def fit_on_device(device):
        plan = plan_training(
            *graphs.build_job(graphs.SMALL, {"type": model, "layers": 2}, task, kernels="torch", epochs=2)
        )
        return execute_plan(plan.replace_memory_plan(MemoryPlan(device, CPU, 80)))

    losses = [fit_on_device(device).history["train_loss"] for device in (DEVICE, CPU)]
    np.testing.assert_allclose(*losses, rtol=0.05)


def test_gpu_options_are_disabled_on_cpu(caplog):
    plan = build_plan(*build_community_graph(), "gcn", cuda_graphs=True, precision="bfloat16")
    assert (plan.config.cuda_graphs, plan.config.precision) == (False, "float32")
    assert "without CUDA graphs" in caplog.text
    assert "bfloat16 needs `train.kernels: torch`" in caplog.text
    with pytest.raises(NodeloreError, match="triton"):
        build_plan(*build_community_graph(), kernels="triton", device="cpu")


@pytest.mark.parametrize("model", ["gcnii", "cen-dgcnn", "gat"])
def test_bfloat16_matches_float32_loss_and_predicts_in_float32(model):
    graph, features = build_community_graph()
    exact, rounded = (
        execute_plan(
            build_plan(graph, features, {"type": model, "layers": 2}, kernels="torch", epochs=10, precision=precision)
        )
        for precision in ("float32", "bfloat16")
    )
    losses = [result.history["val_loss"].to_numpy() for result in (exact, rounded)]
    assert 1e-6 < np.abs(losses[0] - losses[1]).max() < 0.02
    assert {weight.dtype for weight in rounded.predictor.weights[0].values() if weight.ndim} == {torch.float32}
    predictions = rounded.predictor.bind_graph(graph, features).predict()
    np.testing.assert_allclose(predictions["confidence"], rounded.predictions["confidence"], atol=1e-5)
