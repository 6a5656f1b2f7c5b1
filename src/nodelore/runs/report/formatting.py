"""Numbers, names and headlines as text."""

from collections.abc import Sequence
from typing import Any, SupportsInt

from nodelore.runs.config_file import DEFAULT_GRAPH_NAME
from nodelore.runs.report.saved_run import SavedRun
from nodelore.runs.scores import LABEL_UNIT_METRICS, format_number

ROLE_NAMES = {"test": "test", "val": "validation"}

_METRICS = {"micro_f1": "micro-F1", "macro_f1": "macro-F1", "auc": "AUC", "average_precision": "average precision"}
_METRICS |= {"r2": "R²", "rmse": "RMSE", "mae": "MAE"}
_MODELS = {"sage": "GraphSAGE", "linear": "A linear model", "imlinear": "IMLinear", "zero-shot": "Zero-shot matching"}


def format_metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric)


def format_model_name(model: str) -> str:
    return _MODELS.get(model, model.upper())


def format_percent(fraction: float | None, digits: int = 1) -> str:
    """Format `fraction` as a percentage with `digits` decimals, or None as a dash."""
    return "\N{EN DASH}" if fraction is None else f"{fraction:.{digits}%}"


def format_metric_value(value: float, metric: str) -> str:
    """Format `value` of `metric` in the units of the label, or as a percentage."""
    return format_number(value) if metric in LABEL_UNIT_METRICS else format_percent(value)


def format_count(count: SupportsInt, noun: str) -> str:
    """Format `count` followed by `noun`, in the plural unless it is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def format_featurizers(setting: Any) -> str:
    """Name the featurizers in one part (`wide` or `deep`) of a saved config's `features`."""
    items = setting if isinstance(setting, list) else [setting]
    return " + ".join(str(item.get("model") or item["type"] if isinstance(item, dict) else item) for item in items)


def join_names(names: Sequence[str]) -> str:
    """Join `names` as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def format_run_headline(run: SavedRun) -> str:
    """Summarise one run's result in a sentence."""
    model, names = format_model_name(run.model_type), list(run.config["graphs"])
    graphs = (
        "the graph"
        if names == [DEFAULT_GRAPH_NAME]
        else join_names(names)
        if len(names) <= 3
        else f"{len(names)} graphs"
    )
    role = next((role for role in ROLE_NAMES if run.metrics.get(role)), None)
    if role is None:
        return f"{model} made predictions for {graphs}, with no held-out labels to score them."
    score = run.metrics[role]
    spread = f" (± {100 * score['std']:.1f} over {len(score['runs'])} runs)" if len(score["runs"]) > 1 else ""
    is_regression = run.metrics["metric"] == "r2"
    summary = f"predicts the {run.task_spec.example_name} values" if is_regression else run.task_spec.summary
    return (
        f"{model} {summary} of {graphs} with {format_percent(score['mean'])} {ROLE_NAMES[role]} "
        f"{format_metric_name(run.metrics['metric'])}{spread}."
    )


def format_ranking_headline(runs: Sequence[SavedRun]) -> str:
    """Name the best of `runs` on validation, if all were scored with the same metric on the same examples."""
    if not all(run.metrics.get("val") for run in runs):
        return f"Not all of these {len(runs)} runs have validation labels, so they are not ranked."
    if len({run.comparison_key for run in runs}) > 1:
        return f"These {len(runs)} runs were validated on different examples, so they are not ranked."
    first, second, *_ = sorted(runs, key=lambda run: -run.metrics["val"]["mean"])
    margin = first.metrics["val"]["mean"] - second.metrics["val"]["mean"]
    score = f"{format_percent(first.metrics['val']['mean'])} validation {format_metric_name(first.metrics['metric'])}"
    if margin < 0.0005:
        return f"{first.name} and {second.name} tie at {score}."
    return f"{first.name} leads with {score}, {100 * margin:.1f} points ahead of {second.name}."
