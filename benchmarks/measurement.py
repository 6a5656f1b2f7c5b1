"""Measures the time and the peak memory of a command or a call, and prints Markdown tables. Linux only."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

type Cost = dict[str, float]
"""The keys are `seconds` and `megabytes`."""

NODELORE_COMMAND = (sys.executable, "-m", "nodelore")

# A child inherits its parent's peak RSS, so a minimal process launches the command.
_LAUNCHER_SOURCE = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""


def measure_command(command: Sequence[object], directory: Path, **environment: str) -> Cost:
    """Run `command` in `directory`, with the variables in `environment` added, and return its cost."""
    launcher = [sys.executable, "-S", "-c", _LAUNCHER_SOURCE, *map(str, command)]
    process = subprocess.run(launcher, cwd=directory, env=os.environ | environment, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"`{' '.join(launcher[4:])}` failed in {directory}:\n{process.stderr}")
    seconds, kilobytes = map(float, process.stdout.split())
    return {"seconds": seconds, "megabytes": kilobytes / 1000}


def measure_call(function: Callable[[], object]) -> Cost:
    """Call `function` and return its duration and the peak memory of the whole process during the call."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
    start = perf_counter()
    function()
    return {"seconds": perf_counter() - start, "megabytes": read_peak_kilobytes() / 1000}


def read_peak_kilobytes() -> int:
    """Return this process's peak RSS in KiB. Unlike `getrusage`, VmHWM excludes the parent's peak."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def time_functions(functions: dict[str, Callable[[], Any]], round_count: int) -> dict[str, tuple[float, Any]]:
    """Return the median seconds and last result of each of `functions`, interleaved over `round_count` rounds."""
    durations: dict[str, list[float]] = {name: [] for name in functions}
    results = {}
    for _ in range(round_count):
        for name, function in functions.items():
            start = perf_counter()
            results[name] = function()
            durations[name].append(perf_counter() - start)
    return {name: (median(durations[name]), results[name]) for name in functions}


def call_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` with `arguments` in a new process, which isolates its peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_row(*cells: object, header: bool = False) -> None:
    """Print `cells` as a Markdown table row. With `header`, start a new table."""
    print("\n" * header + "| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|---" * len(cells) + "|")
