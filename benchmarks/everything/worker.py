"""Measures one row, in a dedicated process."""

import logging
import os
import shutil
from pathlib import Path

from benchmarks.everything.cases import CASES
from benchmarks.everything.project import Project
from benchmarks.measurement import NODELORE_COMMAND, Cost, measure_call, measure_command

_WARM_UP_NODES = 100


def measure_case(name: str, directory: Path, node_count: int, prefect_url: str | None) -> list[Cost]:
    """Measure a case at two sizes. A call runs on a tiny graph first, so that start-up cost does not hide its growth.

    Args:
        name: The key in `CASES`.
        directory: Contains one project per size.
        node_count: The smaller size, before the case's divisor. The larger is ten times that.
        prefect_url: The API of the Prefect server, for flows.
    """
    os.environ["NODELORE_CACHE"] = str(directory / "cache")
    if prefect_url:
        os.environ["PREFECT_API_URL"] = prefect_url
    logging.disable(logging.WARNING)
    case, costs = CASES[name], []
    base_size = max(2, node_count // case.size_divisor) if case.size_divisor else _WARM_UP_NODES
    if not name.startswith("nodelore"):
        warm_up_size = min(base_size, _WARM_UP_NODES)
        case.prepare(Project(directory / str(warm_up_size), warm_up_size))()
    for size in (base_size, 10 * base_size) if case.size_divisor else (base_size,):
        project = Project(directory / str(size), size)
        operation = case.prepare(project)
        cost = (
            measure_call(operation)
            if callable(operation)
            else measure_command([*NODELORE_COMMAND, *operation], project.directory)
        )
        costs.append({"nodes": size, **cost})
        shutil.rmtree(project.directory / "scratch")
    return costs
