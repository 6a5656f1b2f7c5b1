"""Ranks cells that were scored on the same examples, and describes their differences."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from statistics import fmean
from typing import Any

from nodelore.runs.report.formatting import ROLE_NAMES, join_names
from nodelore.runs.studies.ablations import ABLATIONS, Ablation, uses_graph, uses_llm
from nodelore.runs.studies.cells import Cell
from nodelore.runs.studies.grid import Changes, format_changes, format_value
from nodelore.runs.studies.statistics import CONFIDENCE_LEVEL, ScoreDifference, compute_paired_difference
from nodelore.runs.studies.training import select_eval_split

_MAX_LISTED_NAMES = 3


@dataclass(frozen=True, eq=False)
class NamedCell:
    name: str
    changes: Changes
    cell: Cell
    baseline_name: str | None = None
    """Set for a baseline that was added to the grid."""


def rank_cells(entries: Sequence[NamedCell]) -> list[NamedCell]:
    """Sort by descending validation score, and break ties by the loss."""
    return sorted(
        entries, key=lambda entry: (-entry.cell.result.metrics["val"]["mean"], fmean(entry.cell.result.losses))
    )


def find_best_with_component(entries: Sequence[NamedCell], ablation: Ablation) -> NamedCell | None:
    """Return the best of `entries`, other than added baselines, that uses the component of `ablation`."""
    grid_entries = (entry for entry in rank_cells(entries) if not entry.baseline_name)
    return next((entry for entry in grid_entries if ablation.uses_component(entry.cell.config)), None)


def _find_best_without_component(entries: Sequence[NamedCell], ablation: Ablation) -> NamedCell | None:
    """Consider only cells whose other components match those of the best cell with it, to avoid confounding."""
    if (best := find_best_with_component(entries, ablation)) is None:
        return next(entry for entry in rank_cells(entries) if not entry.baseline_name)
    expected = _list_components(best) - {ablation}
    return next((entry for entry in rank_cells(entries) if _list_components(entry) == expected), None)


def _list_components(entry: NamedCell) -> set[Ablation]:
    return {ablation for ablation in ABLATIONS if ablation.uses_component(entry.cell.config)}


def compute_differences(cell: Cell, reference: Cell) -> dict[str, ScoreDifference]:
    """Return the score of `cell` minus that of `reference`, for each metric."""
    scores, reference_scores = cell.load_example_scores(), reference.load_example_scores()
    return {
        metric: compute_paired_difference(
            [scores[key].astype(float) - reference_scores[key] for key in keys], cell.split_overlap, metric != "r2"
        )
        for metric, keys in groupby(sorted(scores), key=lambda key: key.partition("/")[0])
    }


def summarize_group(entries: Sequence[NamedCell], has_other_groups: bool) -> dict[str, Any]:
    """Return one of comparison.json's `groups`. If `has_other_groups`, it is named by the changes `entries` share."""
    entries = rank_cells(entries)
    best = entries[0].cell
    metrics, seeds = best.result.metrics, best.result.chosen["train.seeds"]
    baselines = {ablation.baseline_name: _find_best_without_component(entries, ablation) for ablation in ABLATIONS}
    differences = {entry: compute_differences(entry.cell, best) for entry in entries[1:]}
    first, *others = (entry.changes for entry in entries if not entry.baseline_name)
    shared = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
    return {
        "name": format_changes(shared) if has_other_groups and shared else "+".join(best.config.graphs),
        "task": best.config.task.type,
        "metric": metrics["metric"],
        "seeds": seeds,
        "splits": len(metrics["val"]["runs"]) // len(seeds),
        "examples": best.result.examples,
        "judged_on": select_eval_split(metrics),
        "findings": [
            _describe_best(
                entries[0], {entry: by_metric[metrics["metric"]] for entry, by_metric in differences.items()}
            ),
            *(_describe_ablation(entries, ablation) for ablation in ABLATIONS),
            *_list_caveats(entries),
        ],
        "cells": [
            _summarize_cell(entry, rank, differences.get(entry, {}), baselines) for rank, entry in enumerate(entries, 1)
        ],
    }


def _summarize_cell(
    entry: NamedCell, rank: int, differences: dict[str, ScoreDifference], baselines: dict[str, NamedCell | None]
) -> dict[str, Any]:
    config, result = entry.cell.config, entry.cell.result
    return {
        "rank": rank,
        "name": entry.name,
        "settings": {key: format_value(value) for key, value in entry.changes.items()},
        "baselines": [name for name, best in baselines.items() if entry is best or entry.baseline_name == name],
        "uses_graph": uses_graph(config),
        "uses_llm": uses_llm(config),
        "metrics": result.metrics,
        "versus_best": {metric: asdict(difference) for metric, difference in differences.items()} or None,
        **{key: getattr(result, key) for key in ("seconds", "featurize_seconds", "memory_mb", "encoded")},
        "config": (entry.cell.directory / "config.yaml").relative_to(config.run_directory).as_posix(),
    }


def _describe_best(best: NamedCell, differences: dict[NamedCell, ScoreDifference]) -> str:
    metrics = best.cell.result.metrics
    role = select_eval_split(metrics)
    score = f"{100 * metrics[role]['mean']:.1f} {ROLE_NAMES[role]} {metrics['metric']}"
    sentences = [f'"{best.name}" is best on validation, with {score}.']
    if better := [entry for entry, difference in differences.items() if difference.low > 0]:
        sentences.append(f"On the test examples it is beaten, by more than noise, by {_format_cell_names(better)}.")
    if tied := [entry for entry, difference in differences.items() if difference.noise]:
        sentences.append(f"Its difference from {_format_cell_names(tied)} is noise.")
    if differences and not better and not tied:
        sentences.append("Its lead over every other is more than noise.")
    return " ".join(sentences)


def _format_cell_names(entries: Sequence[NamedCell]) -> str:
    names = [f'"{entry.name}"' for entry in entries[:_MAX_LISTED_NAMES]]
    return join_names([*names, f"{len(entries) - len(names)} more"] if len(entries) > len(names) else names)


def _describe_ablation(entries: Sequence[NamedCell], ablation: Ablation) -> str:
    """Compare the best cell with the component against the best without it, each selected on validation."""
    best, baseline = find_best_with_component(entries, ablation), _find_best_without_component(entries, ablation)
    if best is None:
        return f"Nothing here uses {ablation.component_name}."
    if baseline is None:
        return f"The effect of {ablation.component_name} is unknown: the {ablation.baseline_name} baseline failed."
    difference = compute_differences(best.cell, baseline.cell)[best.cell.result.metrics["metric"]]
    effect = "makes no difference beyond noise" if difference.noise else "helps" if difference.mean > 0 else "hurts"
    return (
        f"Using {ablation.component_name} {effect}: {100 * difference.mean:+.1f} points "
        f"({CONFIDENCE_LEVEL:.0%} interval {100 * difference.low:+.1f} to {100 * difference.high:+.1f}), "
        f'"{best.name}" against "{baseline.name}".'
    )


def _list_caveats(entries: Sequence[NamedCell]) -> list[str]:
    metrics, caveats = entries[0].cell.result.metrics, []
    if any(entry.cell.config.features.get_featurizers("edge") for entry in entries):
        caveats.append("Edge descriptions need a language model, so the no LLM baseline does not see them.")
    if select_eval_split(metrics) == "val":
        caveats.append("With no test labels, the intervals are over the validation examples, and flatter the best.")
    if len(metrics["val"]["runs"]) == 1:
        caveats.append("With one seed, another training run may differ by more. Add train.seeds=0,1,2 to allow for it.")
    return caveats
