"""Decides whether `refresh --retrain` publishes a candidate model in place of the current one."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow.compute as pc

from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.read import read_for_prediction
from nodelore.runs.default_output import describe_target
from nodelore.runs.featurizing import build_visible_graphs
from nodelore.runs.fine_tuning import exclude_seen_examples
from nodelore.runs.held_out_scores import compute_example_scores, remove_unknown_classes
from nodelore.runs.run import Run
from nodelore.runs.studies.statistics import CONFIDENCE_LEVEL, compute_paired_difference

logger = logging.getLogger(__name__)

_BASELINE_KEY = "baseline"
"""In a graph's section of metrics.json: the best score published since the last `train`, if not the run's own."""


@dataclass(frozen=True)
class Review:
    """The candidate with its baselines recorded, and one sentence for each reason not to publish it."""

    candidate: Run
    objections: list[str]


def review_candidate(candidate: Run, current: Run) -> Review:
    """Check that the newly trained `candidate` is not worse than the `current` model beyond noise."""
    if len({describe_target(run.config, run.config.graphs) for run in (candidate, current)}) > 1:
        return Review(candidate, [])  # The user changed the task or the label, so the scores are not comparable.
    sections, objections = dict(candidate.metrics["graphs"]), []
    sign = 1 if candidate.predictor.task.objective.primary_metric.greater_is_better else -1
    for name in sorted(candidate.graphs.keys() & current.config.graphs.keys()):
        if baseline := current.metrics["graphs"][name].get(_BASELINE_KEY) or _read_score(current, name):
            if not (score := _read_score(candidate, name, baseline["metric"])):
                objections.append(f'On "{name}", the new model has no validation or test {baseline["metric"]}.')
                continue
            if sign * (score["score"] - baseline["score"]) < 0:
                # Otherwise a series of losses, each within the noise, would lower the baseline without limit.
                sections[name] = sections[name] | {_BASELINE_KEY: baseline}
                objections += _compare_with_baseline(candidate, name, score, baseline)
        objections += _compare_with_model(candidate, current, name, sign)
    return Review(replace(candidate, metrics=candidate.metrics | {"graphs": sections}), objections)


def _read_score(run: Run, name: str, metric: str | None = None) -> dict[str, Any] | None:
    """Return the test score, or else the validation score, of the graph `name`. By default of the primary metric."""
    section = run.metrics["graphs"][name]
    scores = {section["metric"]: section, **section["others"]}.get(metric := metric or section["metric"], {})
    if not (role := next((role for role in ("test", "val") if scores.get(role)), None)):
        return None
    example_count = run.predictions.filter((pc.field("graph") == name) & (pc.field("split") == role)).num_rows
    return {"metric": metric, "score": scores[role]["mean"], "examples": max(1, example_count)}


def _compare_with_baseline(candidate: Run, name: str, score: dict[str, Any], baseline: dict[str, Any]) -> Iterator[str]:
    """Test two unpaired scores. The variance per example is estimated from `candidate`."""
    graph, features, metric = candidate.graphs[name], candidate.features[name], score["metric"]
    example_scores = compute_example_scores(candidate, name, graph, features, candidate.config.task.spec)
    variance = example_scores[metric].var() if metric in example_scores else 0
    standard_error = np.sqrt(variance * (1 / score["examples"] + 1 / baseline["examples"]))
    if abs(score["score"] - baseline["score"]) > NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2) * standard_error:
        yield (
            f'On "{name}", the {metric} of the new model is {score["score"]:.3f}, which is worse beyond noise than '
            f"the published {baseline['score']:.3f}."
        )


def _compare_with_model(candidate: Run, current: Run, name: str, sign: int) -> Iterator[str]:
    """Test the paired difference on the held-out examples of `candidate` that `current` did not train on."""
    spec, graph = candidate.config.task.spec, candidate.graphs[name]
    if graph.config.holdout or current.config.graphs[name].holdout:
        return
    graph = remove_unknown_classes(current, name, exclude_seen_examples(name, graph, current, warn=False))
    try:
        described = replace(read_for_prediction(current.config.graphs[name], graph), labels=graph.labels)
        visible = build_visible_graphs({name: described}, candidate.config.task).get(name)
        old = compute_example_scores(current, name, described, current.featurizers.transform(described, visible), spec)
    except (ConfigError, DataError) as error:
        logger.warning(
            'The current model cannot be scored on "%s", so only its published score counts. %s', name, error
        )
        return
    new = compute_example_scores(candidate, name, graph, candidate.features[name], spec)
    if (metric := candidate.metrics["metric"]) in new and metric in old:
        difference = compute_paired_difference([sign * (new[metric] - old[metric])[None]], split_overlap=0)
        if difference.mean < 0 and not difference.noise:
            yield (
                f'On the {len(new[metric]):,} {spec.example_name}s of "{name}" that neither model trained on, the '
                f"{metric} of the new model is {new[metric].mean():.3f}, against {old[metric].mean():.3f}."
            )
