"""The checks, the timings and their target speed-ups."""

from typing import Any, NamedTuple

from benchmarks.gpu.harness import Job
from nodelore.gnn.config import describe_models
from nodelore.gnn.kernels.operator_cases import HALF_PRECISION_CASES, build_cases

VARIANTS: dict[str, dict[str, Any]] = {
    "torch": {"cuda_graphs": False},
    "torch, not deterministic": {"deterministic": False, "cuda_graphs": False},
    "torch, graphs": {"cuda_graphs": True},
    "triton": {"kernels": "triton", "cuda_graphs": False},
    "triton, graphs": {"kernels": "triton", "cuda_graphs": True},
    "triton, graphs, bfloat16": {"kernels": "triton", "cuda_graphs": True, "precision": "bfloat16"},
}
"""The `train` settings of each timed configuration of nodelore."""
_FLOAT32 = tuple(VARIANTS)[:-1]
_PYG = "PyG sparse", "PyG edge list"


class Comparison(NamedTuple):
    """One workload, timed for several implementations. `target_speedup` applies to the last of `variants`."""

    name: str
    function: str
    argument: Any
    variants: tuple[str, ...]
    peers: tuple[str, ...]
    target_speedup: float | None = None

    def build_job(self, implementation: str) -> Job:
        return Job(f"{self.name}: {implementation}", self.function, (self.argument, implementation))


def _compare_epochs(
    case: str, variants: tuple[str, ...], peers: tuple[str, ...], target_speedup: float | None = None
) -> Comparison:
    return Comparison(case, "epochs.measure_epoch", case, variants, peers, target_speedup)


def _compare_encoders(name: str, mean_words: int) -> Comparison:
    peers = "sentence-transformers", "sentence-transformers, float16, batches of 256"
    return Comparison(f"Encoding 1,000 {name}", "encoders.measure_encoding", mean_words, ("nodelore",), peers, 3)


COMPARISONS = (
    _compare_epochs("GCNIII 64 x 64, Cora", _FLOAT32, (*_PYG, "PyG compiled", "PyG compiled, graphs"), 10),
    _compare_epochs("GCNIII 64 x 64, arxiv", _FLOAT32, (*_PYG, "PyG compiled"), 3),
    _compare_epochs("CEN-DGCNN 64 x 64, Cora", _FLOAT32, ("gather and scatter",), 4),
    _compare_epochs("CEN-DGCNN 5 x 64, arxiv", _FLOAT32, ("gather and scatter",), 4),
    _compare_encoders("abstracts", 150),
    _compare_encoders("lines", 10),
    _compare_epochs("GCNIII 8 x 512, arxiv", ("torch", *tuple(VARIANTS)[-2:]), _PYG[:1]),
)


WORKLOADS = "node", "regression", "link", "recommendation", "edge", "graph"
PRODUCTS_TARGET_SECONDS = 120


def list_whole_jobs(toy: bool) -> list[Job]:
    """List every workload at the sizes of Cora and, unless `toy`, ogbn-arxiv, and one at the size of ogbn-products."""
    cases = [("Cora", workload) for workload in WORKLOADS]
    if not toy:
        cases += [("arxiv", "node"), ("products", "node"), *(("arxiv", workload) for workload in WORKLOADS[1:])]
    targets = {"products": f" (target {PRODUCTS_TARGET_SECONDS} s)"}
    return [
        Job(f"whole job: {workload}, {size}{targets.get(size, '')}", "jobs.measure_job", (size, workload))
        for size, workload in cases
    ]


def list_timing_jobs(toy: bool) -> list[Job]:
    """List the timings. Those that decide a target come first, in case the time limit is reached."""
    cases = [case for case in COMPARISONS if not (toy and "arxiv" in case.name)]
    jobs = [case.build_job(name) for case in cases if case.target_speedup for name in (case.variants[-1], *case.peers)]
    return list(dict.fromkeys(jobs + [case.build_job(name) for case in cases for name in case.variants + case.peers]))


def list_check_queues(toy: bool) -> list[list[Job]]:
    """List the checks in queues that run concurrently. Most of their time is compilation on the CPU."""
    queues = [queue for kernels in ("torch", "triton") for queue in _list_kernel_queues(kernels, toy)]
    queues[0] += [
        Job(f"out of memory: training, graphs {cuda_graphs}", "models.check_out_of_memory_fallback", (cuda_graphs,))
        for cuda_graphs in (False, True)
    ]
    encoders = [("sentence", precision) for precision in ("float32", "float16", "bfloat16")]
    encoders += [("projected", "float16"), ("transformers", "float16")]
    encoder_queue = [
        *(Job(f"encoder: {', '.join(arguments)}", "encoders.check_embeddings", arguments) for arguments in encoders),
        Job("encoder: replies", "encoders.check_replies"),
        Job("out of memory: encoder", "encoders.check_out_of_memory_fallback"),
    ]
    return [*queues, encoder_queue]


def _list_kernel_queues(kernels: str, toy: bool) -> list[list[Job]]:
    def build_job(check: str, *arguments: str) -> Job:
        return Job(f"{kernels}: {check} {', '.join(arguments)}", f"models.check_{check}", (kernels, *arguments))

    operators = [build_job("operator", name, "float32") for name in list(build_cases())[: 2 if toy else None]]
    operators += [build_job("operator", name, "bfloat16") for name in HALF_PRECISION_CASES]
    # The main models come first, in case the time limit is reached.
    models = ["cen-dgcnn"] if toy else list(describe_models())
    pairs = [(model, task) for model in models[:2] for task in ("node", "link", "edge")]
    pairs += [(model, "node") for model in models[2:]]
    return [
        operators,
        [build_job(check, *pair) for pair in pairs for check in ("gradients", "no_synchronization")],
        [*(build_job("training", *pair) for pair in pairs), build_job("training", *pairs[0], "bfloat16")],
        [build_job("dropout_masks"), *(build_job("cuda_graph_replay", *pair) for pair in pairs)],
    ]
