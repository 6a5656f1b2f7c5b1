"""A study's results as text tables, for the terminal and for Prefect's UI."""

from io import StringIO
from typing import Any

from rich.console import Console
from rich.table import Table

from nodelore.runs.report.formatting import format_count
from nodelore.runs.scores import LABEL_UNIT_METRICS, format_score
from nodelore.runs.studies.statistics import CONFIDENCE_LEVEL

_CONSOLE_WIDTH = 10_000


def build_comparison_rows(group: dict[str, Any]) -> list[dict[str, str]]:
    """Return one table row per cell of a `group` of comparison.json."""
    return [_build_cell_row(cell, group["metric"], group["judged_on"]) for cell in group["cells"]]


def _build_cell_row(cell: dict[str, Any], metric: str, role: str) -> dict[str, str]:
    metrics = cell["metrics"]
    tags = "".join(f" ({baseline})" for baseline in cell["baselines"] if not cell["name"].startswith(baseline))
    row = {
        "#": str(cell["rank"]),
        "cell": cell["name"] + tags,
        "val": format_score(metrics["val"]),
        "test": format_score(metrics["test"]),
        "versus best": _format_difference(cell, metric),
    }
    if macro_f1 := metrics["others"].get("macro_f1"):
        row |= {"macro-F1": format_score(macro_f1[role]), "F1 versus best": _format_difference(cell, "macro_f1")}
    row |= {
        name.upper(): format_score(scores[role], name)
        for name, scores in metrics["others"].items()
        if name in LABEL_UNIT_METRICS
    }
    return row | {"seconds": f"{cell['seconds']:.1f}", "MB": f"{cell['memory_mb']:,.0f}"}


def _format_difference(cell: dict[str, Any], metric: str) -> str:
    if not (differences := cell["versus_best"]):
        return ""
    mean, low, high = (f"{100 * differences[metric][key]:+.1f}" for key in ("mean", "low", "high"))
    return f"{mean} [{low}, {high}]" + " noise" * differences[metric]["noise"]


def format_comparison(groups: list[dict[str, Any]], failed: list[dict[str, Any]]) -> str:
    """Format the `groups` and the `failed` cells of comparison.json."""
    blocks = []
    for group in groups:
        heading = (
            f"{group['name']}: {group['metric']} in percent; "
            f"{format_count(len(group['seeds']), 'seed')}, {format_count(group['splits'], 'split')}; "
            f"{CONFIDENCE_LEVEL:.0%} intervals over {format_count(group['examples'][group['judged_on']], 'example')}"
        )
        blocks += [heading, format_table(build_comparison_rows(group)), "\n".join(group["findings"])]
    return "\n\n".join([*blocks, *(f"Failed: {cell['name']}: {cell['error']}" for cell in failed)])


def format_table(rows: list[dict[str, str]]) -> str:
    """Format `rows` without wrapping, so that the table can be searched and pasted."""
    table, text = Table(*rows[0], box=None, pad_edge=False), StringIO()
    for row in rows:
        table.add_row(*row.values())
    console = Console(
        file=text, width=_CONSOLE_WIDTH, markup=False, emoji=False, force_jupyter=False, color_system=None
    )
    console.print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
