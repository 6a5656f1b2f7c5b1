"""Stage 5: score each run, which is one split and seed, and aggregate the scores into the contents of metrics.json."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import isnan, nan
from statistics import fmean, pstdev
from typing import Any, Self

import numpy as np

from nodelore.gnn.objectives.base import Objective
from nodelore.gnn.tasks.base import HELD_OUT_ROLES, SplitOutputs, concatenate_outputs
from nodelore.pipeline.graph import SplitRole


@dataclass(frozen=True)
class RunScores:
    """The scores of one split and seed. A graph or role without examples has no entry.

    Attributes:
        metrics: Metric values by graph name and role. The name None stands for the examples of all graphs.
        outputs: The outputs and `y_true` of all graphs, by role.
    """

    metrics: dict[tuple[str | None, SplitRole], dict[str, float]]
    outputs: dict[SplitRole, tuple[np.ndarray, np.ndarray]]

    def add_metrics(self, extra_metrics: Mapping[tuple[str, SplitRole], Mapping[str, float]]) -> Self:
        """Return a copy with `extra_metrics`, by graph name and role. Their value for all graphs is their mean."""
        metrics = {key: dict(values) for key, values in self.metrics.items()}
        for (name, role), values in extra_metrics.items():
            metrics.setdefault((name, role), {}).update(values)
            same_role = [others for (_, other_role), others in extra_metrics.items() if other_role is role]
            means = {metric: fmean(others[metric] for others in same_role if metric in others) for metric in values}
            metrics.setdefault((None, role), {}).update(means)
        return replace(self, metrics=metrics)


@dataclass(frozen=True)
class Evaluation:
    """The contents of metrics.json, and each role's outputs and `y_true`, ordered by split and then seed."""

    metrics: dict[str, Any]
    outputs: dict[SplitRole, list[tuple[np.ndarray, np.ndarray]]]


def score_outputs(objective: Objective, split_outputs: SplitOutputs) -> RunScores:
    """Compute the metrics of `objective` on one network's `split_outputs`, per graph and over all graphs."""
    metrics, pooled_outputs = {}, {}
    for role in HELD_OUT_ROLES:
        by_graph = {name: graph_outputs[role] for name, graph_outputs in split_outputs.items()}
        for name, batch_outputs in [(None, list(chain(*by_graph.values()))), *by_graph.items()]:
            if batch_outputs:
                outputs, y_true = concatenate_outputs(batch_outputs)
                values = objective.compute_metrics(outputs, y_true)
                metrics[name, role] = {metric: float(value) for metric, value in values.items()}
                if name is None:
                    pooled_outputs[role] = outputs.cpu().numpy(), y_true.cpu().numpy()
    return RunScores(metrics, pooled_outputs)


def summarize_scores(runs: Sequence[RunScores], primary_metric: str, graph_names: Iterable[str]) -> Evaluation:
    """Aggregate the runs' metrics, over all graphs and per graph.

    Args:
        runs: The scores, ordered by split and then seed.
        primary_metric: Its `val` and `test` head each section. The other metrics are under `others`.
        graph_names: The graphs that get a section under `graphs`.
    """
    metric_names = dict.fromkeys(metric for run in runs for values in run.metrics.values() for metric in values)

    def summarize_graph(name: str | None) -> dict[str, Any]:
        others = {metric: _summarize_metric(runs, name, metric) for metric in metric_names if metric != primary_metric}
        return {"metric": primary_metric, **_summarize_metric(runs, name, primary_metric), "others": others}

    outputs = {role: [run.outputs[role] for run in runs if role in run.outputs] for role in HELD_OUT_ROLES}
    return Evaluation(
        {**summarize_graph(None), "graphs": {name: summarize_graph(name) for name in graph_names}},
        {role: role_outputs for role, role_outputs in outputs.items() if role_outputs},
    )


def _summarize_metric(runs: Sequence[RunScores], graph_name: str | None, metric: str) -> dict[str, Any]:
    summary = {}
    for role in HELD_OUT_ROLES:
        scores = (run.metrics.get((graph_name, role), {}).get(metric, nan) for run in runs)
        values = [score for score in scores if not isnan(score)]
        summary[role.name.lower()] = {"mean": fmean(values), "std": pstdev(values), "runs": values} if values else None
    return summary
