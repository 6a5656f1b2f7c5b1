"""Formatting of a run's metrics, for the terminal, the report and Prefect's UI."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

LABEL_UNIT_METRICS = frozenset({"rmse", "mae"})
"""The metrics in the units of the label. All others are fractions, of which higher is better."""


def format_metric_rows(section: dict[str, Any]) -> list[dict[str, str]]:
    """Return one row per metric of a section of metrics.json, starting with the primary metric."""

    def format_cell(name: str, scores: dict[str, Any], role: str) -> str:
        # A role with labels can still have too few examples for a metric such as Hits@K.
        return "too few" if section[role] and not scores[role] else format_score(scores[role], name)

    return [
        {"metric": name, "val": format_cell(name, scores, "val"), "test": format_cell(name, scores, "test")}
        for name, scores in {section["metric"]: section, **section["others"]}.items()
    ]


def format_score_rows(metrics: dict[str, Any]) -> list[dict[str, str]]:
    """Return one row per graph and metric."""
    return [
        {"graph": name, **row} for name, section in metrics["graphs"].items() for row in format_metric_rows(section)
    ]


def print_scores(metrics: dict[str, Any]) -> None:
    rows = format_score_rows(metrics)
    table = Table(*rows[0], box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row.values())
    Console(markup=False, emoji=False).print(table)


def format_number(value: float, digits: int = 4) -> str:
    """Format `value` with at least `digits` significant digits, and without a positive exponent below 1e12."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"


def format_score(score: dict[str, Any] | None, metric: str = "") -> str:
    """Format the mean of `score`, in percent if `metric` is a fraction, with the deviation over several runs."""
    if not score or score["mean"] is None:
        return "no labels"
    if metric in LABEL_UNIT_METRICS:
        deviation = f" ± {format_number(score['std'], 2)}" if len(score["runs"]) > 1 else ""
        return format_number(score["mean"]) + deviation
    deviation = f" ± {100 * score['std']:.1f}" if len(score["runs"]) > 1 else ""
    return f"{100 * score['mean']:.1f}{deviation}"
