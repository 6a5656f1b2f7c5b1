"""Checks every CUDA path against the CPU, then times it beside PyG and sentence-transformers, within 8 minutes.

python -m benchmarks.gpu [--device cuda:N] [--only TEXT ...] [--out FILE]
python -m benchmarks.gpu --whole-jobs [--only TEXT ...] [--out FILE]
python -m benchmarks.gpu --device cpu --toy
"""

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import distributions
from operator import call
from pathlib import Path
from threading import Lock
from time import monotonic

import torch

from benchmarks.gpu.harness import BenchmarkContext, Job, Outcome, Worker
from benchmarks.gpu.plan import COMPARISONS, list_check_queues, list_timing_jobs, list_whole_jobs
from nodelore.gnn.devices import choose_device

_CHECK_TIME_FRACTION = 0.55
"""After this fraction of the time budget, unfinished checks fail and the timings start."""
_TIMING_TIMEOUT_SECONDS = 60
_LIBRARIES = ("torch", "triton", "torch-geometric", "sentence-transformers", "transformers")


class OutcomeLog:
    """Prints and saves each outcome immediately, so that an interrupted run loses nothing."""

    def __init__(self, context: BenchmarkContext, output_path: Path | None) -> None:
        versions = {package.name.replace("_", "-"): package.version for package in distributions()}
        self.machine = {name: versions.get(name) for name in _LIBRARIES}
        self.machine["device"] = torch.cuda.get_device_name(context.device) if context.on_gpu else "cpu"
        self.outcomes: dict[str, Outcome] = {}
        self.start_time, self._output_path, self._lock = monotonic(), output_path, Lock()

    def add_outcome(self, outcome: Outcome) -> None:
        with self._lock:
            self.outcomes[outcome.name] = outcome
            result = f"{outcome.result:.2f} ms" if isinstance(outcome.result, float) else outcome.result
            print(f"{monotonic() - self.start_time:4.0f} s  {outcome.status:7} {outcome.name}  ({result})", flush=True)
            if self._output_path:
                rows = [entry._asdict() for entry in self.outcomes.values()]
                self._output_path.write_text(json.dumps({"machine": self.machine, "outcomes": rows}, indent=1))
            elif outcome.trace:
                print(outcome.trace, file=sys.stderr)

    def select_outcomes(self, status: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes.values() if outcome.status == status]

    def format_summary(self) -> str:
        lines = ["", ", ".join(f"{name} {version}" for name, version in self.machine.items())]
        results = {outcome.name: outcome.result for outcome in self.select_outcomes("ok")}
        for comparison in COMPARISONS:
            job_names = {name: comparison.build_job(name).name for name in comparison.variants + comparison.peers}
            times = {name: results[job_name] for name, job_name in job_names.items() if job_name in results}
            reference, target = comparison.variants[-1], comparison.target_speedup
            if times:
                lines += ["", f"{comparison.name}, ms" + (f". Target: {target}x for {reference}" if target else "")]
            for name, milliseconds in times.items():
                has_speedup = name in comparison.peers and reference in times
                speedup = f"{milliseconds / times[reference]:6.1f}x" if has_speedup else ""
                lines.append(f"  {name:48}{milliseconds:10.2f}{speedup}")
        lines += ["", *(f"FAILED {outcome.name}: {outcome.result}" for outcome in self.select_outcomes("FAILED")[:20])]
        counts = ", ".join(f"{len(self.select_outcomes(status))} {status}" for status in ("ok", "skipped", "FAILED"))
        return "\n".join([*lines, f"{counts} in {monotonic() - self.start_time:.0f} s"])


def run_jobs(context: BenchmarkContext, log: OutcomeLog, name_filters: list[str], budget_seconds: float) -> None:
    """Run the checks and the compilation concurrently, and then each timing alone on the GPU.

    Args:
        context: The device and the size.
        log: Receives the outcomes.
        name_filters: If not empty, only the jobs whose names contain one of these run.
        budget_seconds: The total time limit.
    """
    check_deadline = log.start_time + _CHECK_TIME_FRACTION * budget_seconds

    def is_selected(job: Job) -> bool:
        return not name_filters or any(text in job.name for text in name_filters)

    def run_checks(jobs: list[Job]) -> None:
        worker = shared_worker if context.toy else Worker(context)
        try:
            for job in filter(is_selected, jobs):
                log.add_outcome(worker.run_job(job, check_deadline))
        finally:
            if worker is not shared_worker:
                worker.stop_process()

    def compile_job(job: Job) -> None:
        compilation = Job(f"compiling {job.name}", "epochs.prepare_epoch", job.arguments)
        log.add_outcome(outcome := compile_workers[job].run_job(compilation, check_deadline))
        if outcome.status != "ok":
            timing_jobs.remove(job)

    shared_worker, timing_jobs = Worker(context), list(filter(is_selected, list_timing_jobs(context.toy)))
    compile_workers = {job: Worker(context) for job in timing_jobs if "compiled" in job.name and not context.toy}
    queues = [partial(run_checks, jobs) for jobs in list_check_queues(context.toy)]
    queues += [partial(compile_job, job) for job in compile_workers]
    try:
        with ThreadPoolExecutor(1 if context.toy else len(queues)) as pool:
            list(pool.map(call, queues))
        # The compiled jobs run first, so that their workers release their memory for the others.
        for job in sorted(timing_jobs, key=lambda job: job not in compile_workers):
            deadline = min(monotonic() + _TIMING_TIMEOUT_SECONDS, log.start_time + budget_seconds)
            log.add_outcome(compile_workers.get(job, shared_worker).run_job(job, deadline))
            if job in compile_workers:
                compile_workers[job].stop_process()
    finally:
        for worker in (shared_worker, *compile_workers.values()):
            worker.stop_process()


def run_whole_jobs(context: BenchmarkContext, log: OutcomeLog, name_filters: list[str], budget_seconds: float) -> None:
    """Run the whole jobs one by one. `context`, `log`, `name_filters` and `budget_seconds` are as in `run_jobs`."""
    worker = Worker(context)
    try:
        for job in list_whole_jobs(context.toy):
            if not name_filters or any(text in job.name for text in name_filters):
                log.add_outcome(worker.run_job(job, log.start_time + budget_seconds))
    finally:
        worker.stop_process()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--toy", action="store_true", help="run a few small cases, to test this script")
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="TEXT", help="run only the jobs whose names contain one of these"
    )
    parser.add_argument("--whole-jobs", action="store_true", help="time jobs through the Python API instead")
    parser.add_argument("--out", type=Path, help="a JSON file for all outcomes, with tracebacks")
    parser.add_argument("--seconds", type=float, default=460, help="the total time limit")
    options = parser.parse_args()
    choose_device(options.device)
    os.environ["HF_HUB_OFFLINE"] = "1"
    if not options.whole_jobs:
        os.environ.setdefault("OMP_NUM_THREADS", "2")  # A dozen processes share the cores.
    context = BenchmarkContext(options.device, options.toy)
    log = OutcomeLog(context, options.out)
    (run_whole_jobs if options.whole_jobs else run_jobs)(context, log, options.only, options.seconds)
    print(log.format_summary())
    sys.exit(bool(log.select_outcomes("FAILED")))


if __name__ == "__main__":
    main()
