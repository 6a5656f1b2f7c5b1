"""The charts of training histories and of comparisons. Each `Section` defines its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nodelore.runs.report.formatting import format_metric_name
from nodelore.runs.report.history import TrainingHistory
from nodelore.runs.report.plots import Axis, Plot
from nodelore.runs.report.saved_run import SavedRun


def plot_training_curves(history: TrainingHistory, quantity: str, metric: str) -> Plot:
    """Plot `quantity` ("loss", or "error" in `metric`) over `history`, as in Figure 1 of the GCNIII paper."""
    epochs, (train, val) = history.epochs, history.curves[quantity]
    # The first epochs can be large enough to flatten the rest.
    max_value = min(np.nanmax([train, val]), 2 * np.nanquantile([train, val], 0.95))
    title = quantity if quantity == "loss" or metric == "accuracy" else f"1 \N{MINUS SIGN} {format_metric_name(metric)}"
    plot = Plot(
        f"Training and validation {quantity} by epoch",
        Axis.from_range("epoch", 0, epochs[-1], "integer"),
        Axis.from_range(title, 0, max_value, "number" if quantity == "loss" else "percent"),
    )
    plot.add_line(epochs, train, "c1", "training")
    if history.is_validated:
        plot.add_line(epochs, val, "c0", "validation")
        plot.add_band(epochs, val, np.maximum(train, val), "c1 gap", "over-generalisation")
        plot.add_band(epochs, np.minimum(train, val), val, "c0 gap", "over-fitting")
        plot.add_line([epochs[history.kept_index]] * 2, [plot.y.low, plot.y.high], "guide")
        plot.add_label(epochs[history.kept_index], plot.y.high, "kept")
    return plot


def plot_validation_curves(runs: Sequence[SavedRun]) -> Plot | None:
    """Plot each run's first seed. Return None unless two or more runs were validated, all with the same metric."""
    histories = {run: run.histories[0] for run in runs if run.histories and run.histories[0].is_validated}
    metrics = {run.metrics["metric"] for run in histories}
    if len(histories) < 2 or len(metrics) > 1:
        return None
    scores = 1 - np.concatenate([history.curves["error"][1] for history in histories.values()])
    title = f"validation {format_metric_name(metrics.pop())}"
    plot = Plot(
        f"Each run's {title} by epoch",
        Axis.from_range("epoch", 0, max(history.epochs[-1] for history in histories.values()), "integer"),
        Axis.from_scores(title, np.nanquantile(scores, 0.05), np.nanmax(scores)),
    )
    for run, history in histories.items():
        plot.add_line(history.epochs, 1 - history.curves["error"][1], f"c{runs.index(run) % 15}", run.name)
    return plot


def build_interval_axis(cells: list[dict[str, Any]], metric: str) -> Axis:
    """Build an axis, in percentage points, that covers 0 and the intervals of `metric` for a comparison's `cells`."""
    ends = [100 * cell["versus_best"][metric][end] for cell in cells if cell["versus_best"] for end in ("low", "high")]
    return Axis.from_range("", min([-1, *ends]), max([0.5, *ends]))
