"""Time per epoch: a training step and a validation pass."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from time import perf_counter

from benchmarks.gpu import graphs
from benchmarks.gpu.harness import BenchmarkContext
from benchmarks.gpu.plan import VARIANTS
from benchmarks.peers import GatherScatterKernels, build_peer_epoch
from nodelore.gnn.devices import enable_determinism
from nodelore.gnn.training.job import prepare_trainer
from nodelore.gnn.training.plan import plan_training

type EpochFunction = Callable[[], object]

_GCNIII = {"type": "gcniii", "layers": 64, "hidden": 64, "alpha": 0.1, "gamma": 0.02, "dropout": 0.5}
_CEN_DGCNN = {"type": "cen-dgcnn", "layers": 64, "hidden": 64, "dropout": 0.5}
CASES = {
    "GCNIII 64 x 64, Cora": (graphs.CORA, _GCNIII),
    "GCNIII 64 x 64, arxiv": (graphs.ARXIV, _GCNIII),
    "GCNIII 8 x 512, arxiv": (graphs.ARXIV, _GCNIII | {"layers": 8, "hidden": 512}),
    "CEN-DGCNN 64 x 64, Cora": (graphs.CORA, _CEN_DGCNN),
    "CEN-DGCNN 5 x 64, arxiv": (graphs.ARXIV, _CEN_DGCNN | {"layers": 5}),
}
_COMPILE_OPTIONS = {"PyG compiled": {"mode": "default"}, "PyG compiled, graphs": {"mode": "reduce-overhead"}}
_WARM_UP_EPOCHS, _SAMPLE_SECONDS = 4, 0.4
_prepared_epochs: dict[tuple[str, str], EpochFunction] = {}


def _build_epoch(context: BenchmarkContext, case: str, implementation: str) -> EpochFunction:
    shape, model = CASES[case]
    if context.toy:
        shape, model = replace(shape, node_count=200, edge_count=500), model | {"layers": 2, "hidden": 8}
    settings = VARIANTS.get(implementation, {"deterministic": False, "cuda_graphs": False})
    if settings.get("cuda_graphs") or settings.get("kernels") or implementation == "PyG compiled, graphs":
        context.require_gpu()
    train = {"device": context.device, "consistency": 0, "batch_nodes": "all", "kernels": "torch"} | settings
    plan = plan_training(*graphs.build_job(shape, model, **train))
    if not implementation.startswith("PyG"):
        trainer = prepare_trainer(plan, GatherScatterKernels() if implementation == "gather and scatter" else None)
        return enable_determinism(plan.config, plan.memory_plan.device)(trainer.train_epoch)
    graph, features = graphs.generate_graph(shape)
    x = features.deep[0].matrix.toarray() if shape.nonzeros_per_node else features.deep[0].matrix
    compile_options = _COMPILE_OPTIONS.get(implementation, {})
    if compile_options and not context.on_gpu:
        compile_options = {"backend": "eager"}  # Traces the model, but skips a minute of C++ compilation.
    library = "pyg" if implementation == "PyG sparse" else "pyg-edges"
    return build_peer_epoch(library, plan.model, plan.config, graph, x, context.device, **compile_options)


def prepare_epoch(context: BenchmarkContext, case: str, implementation: str) -> str:
    """Build and warm up `implementation` of `case` in `context`. torch.compile is slow, so this overlaps the checks."""
    warnings.filterwarnings("ignore", "Sparse .* (beta|implicitly)|TensorFloat32")
    start_time, run_epoch = perf_counter(), _build_epoch(context, case, implementation)
    for _ in range(2 if context.toy else _WARM_UP_EPOCHS):
        run_epoch()
    _prepared_epochs[case, implementation] = run_epoch
    return f"{perf_counter() - start_time:.0f} s"


def measure_epoch(context: BenchmarkContext, case: str, implementation: str) -> float:
    """Return the milliseconds per epoch of `implementation` of `case` in `context`: the median of three samples."""
    if (case, implementation) not in _prepared_epochs:
        prepare_epoch(context, case, implementation)
    run_epoch = _prepared_epochs.pop((case, implementation))

    def measure_mean_seconds(epoch_count: int) -> float:
        context.sync_device()
        start_time = perf_counter()
        for _ in range(epoch_count):
            run_epoch()
        context.sync_device()
        return (perf_counter() - start_time) / epoch_count

    epoch_count = 1 if context.toy else max(2, round(_SAMPLE_SECONDS / measure_mean_seconds(1)))
    return 1000 * median(measure_mean_seconds(epoch_count) for _ in range(3))
