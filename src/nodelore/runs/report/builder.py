"""report.json: the measurements of the data and the model that the page shows, bounded in size."""

import logging
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import xxhash

from nodelore.pipeline.columns import get_text_buffers
from nodelore.pipeline.graph import SplitRole
from nodelore.runs.report.graph import ReportGraph
from nodelore.runs.report.rendering import REPORT_PAGE, write_runs_report
from nodelore.runs.report.saved_run import SavedRun
from nodelore.runs.report.sections import SECTIONS
from nodelore.runs.report.sections.baseline import measure_baseline
from nodelore.runs.result import RunResult
from nodelore.runs.store import write_json

logger = logging.getLogger(__name__)

_PACKAGES = ("nodelore", "torch", "numba", "numpy", "scikit-learn", "sentence-transformers")


def save_report(result: RunResult, run_directory: Path) -> None:
    """Write report.json and report.html for `result` into `run_directory`, which holds the run's other files."""
    write_json(result.report_data or _measure_run(result), run_directory / "report.json")
    write_runs_report([SavedRun.from_directory(run_directory)], run_directory / REPORT_PAGE)


def _measure_run(result: RunResult) -> dict[str, Any]:
    report_data: dict[str, Any] = {"provenance": _collect_provenance(result), "words": [], "graphs": {}}
    try:
        for measure in filter(None, (section.run_measure for section in SECTIONS)):
            report_data |= measure(result)
        for name in result.features:
            report_data["graphs"][name] = _measure_graph(ReportGraph.from_result(result, name))
    except Exception as error:  # A failed measurement must not prevent the trained model from being saved.
        logger.warning("The report is incomplete: %r", error)
        report_data["fault"] = type(error).__name__
    return report_data


def _measure_graph(report_graph: ReportGraph) -> dict[str, Any]:
    graph, labels, texts = report_graph.graph, report_graph.labels, report_graph.features.texts
    offsets, text_bytes = get_text_buffers(texts)
    text_arrays = text_bytes[offsets[0] : offsets[-1]], np.diff(offsets).astype(np.int64)
    validation_arrays = (
        [labels.splits == SplitRole.VAL, labels.codes[(labels.splits == SplitRole.VAL).any(0)]]
        if labels
        else [report_graph.get_example_nodes(report_graph.select_rows("val"))]
    )
    return {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "holdout": graph.config.holdout,
        "training_labels": len(labels.select_rows(0, SplitRole.TRAIN)) if labels else None,
        "without_text": pc.equal(texts, "").true_count,
        "checksum": _compute_checksum(*text_arrays, graph.sources, graph.targets),
        "validation_checksum": _compute_checksum(*validation_arrays),
        **({"role": report_graph.eval_role, "examples": len(report_graph.eval_rows)} if report_graph.eval_role else {}),
        **measure_baseline(report_graph),
        **{key: value for section in SECTIONS for key, value in section.measure_graph(report_graph).items()},
    }


def _compute_checksum(*arrays: np.ndarray) -> str:
    checksum = xxhash.xxh3_64()
    for array in arrays:
        checksum.update(array.ravel().view(np.uint8).data)
    return checksum.hexdigest()


def _collect_provenance(result: RunResult) -> dict[str, Any]:
    return {
        "saved": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "machine": f"{platform.system()} {platform.machine()}, {result.predictor.device}",
        "versions": {"Python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
        "weights": sum(tensor.numel() for state in result.predictor.weights[:1] for tensor in state.values()),
    }
