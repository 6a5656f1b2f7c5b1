"""Scores a trained run on the validation and test examples of a labelled graph."""

from copy import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.gnn.specs import TaskSpec
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.knn_edges import add_knn_edges
from nodelore.runs.result import RunResult


def compute_example_scores(
    run: RunResult, name: str, graph: TextGraph, features: FeatureSet, spec: TaskSpec
) -> dict[str, np.ndarray]:
    """Return, by metric, the score plus each held-out example's influence on it. Empty if there is no example.

    Args:
        run: The trained run. Its seeds are averaged.
        name: The run's graph whose classes apply.
        graph: The graph with its labels and splits. Examples of a class that `run` lacks are skipped.
        features: The features of `graph` in the feature space of `run`.
        spec: The task spec that selects the held-out examples.
    """
    bound = run.predictor.bind_graph(add_knn_edges(replace(graph, labels=None), features), features, name)
    task = copy(run.predictor.task)
    task.spec = spec
    seed_scores: dict[str, list[np.ndarray]] = {}
    for outputs, y_true in task.compute_held_out_outputs(bound, _encode_labels(run, name, graph)):
        metrics = task.objective.compute_metrics(outputs, y_true)
        for metric, influences in task.objective.compute_influences(
            outputs.cpu().numpy(), y_true.cpu().numpy()
        ).items():
            seed_scores.setdefault(metric, []).append(float(metrics[metric]) + influences)
    return {metric: np.mean(rows, 0) for metric, rows in seed_scores.items() if np.isfinite(rows).all()}


def remove_unknown_classes(run: RunResult, name: str, graph: TextGraph) -> TextGraph:
    """Return `graph` without the labels of the examples whose class the graph `name` of `run` lacks."""
    if not graph.labels or not (encoded := _encode_labels(run, name, graph).labels):
        return graph
    return replace(graph, labels=replace(graph.labels, is_labelled=encoded.is_labelled))


def _encode_labels(run: RunResult, name: str, graph: TextGraph) -> TextGraph:
    """Return `graph` with label codes that index the classes of the graph `name` of `run`."""
    if not (labels := run.config.task.spec.get_labels(graph)) or labels.is_numeric:
        return graph
    encoder = run.predictor.task.label_encoder
    classes = encoder.classes.take(encoder.output_indices[name])
    indices = pc.index_in(labels.classes.cast(pa.string()), classes.cast(pa.string())).fill_null(-1).to_numpy()
    if labels.multilabel:
        codes = np.zeros((len(labels.codes), len(classes)), bool)
        codes[:, indices[indices >= 0]] = labels.codes[:, indices >= 0]
        return replace(graph, labels=replace(labels, classes=classes, codes=codes))
    codes = np.append(indices, -1)[labels.codes]
    is_labelled = labels.is_labelled & (codes >= 0)
    return replace(graph, labels=replace(labels, classes=classes, codes=codes, is_labelled=is_labelled))
