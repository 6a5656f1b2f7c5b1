"""Checks of the labels and splits of a job, which run before any costly work."""

from collections.abc import Mapping

from nodelore.gnn.objectives.label_encoder import LabelEncoder
from nodelore.gnn.specs import TaskSpec
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.graph import SplitRole, TextGraph


def check_holdout(spec: TaskSpec, name: str, graph: TextGraph) -> None:
    """Raise `ConfigError` unless the task of `spec` can predict the holdout `graph`, which is called `name`."""
    if "zero_shot" not in spec.operations:
        raise ConfigError(f'Graph "{name}" is a holdout, which only the node task can predict. Remove `holdout`.')
    if LabelEncoder.from_graphs({name: graph}).class_count < 2:
        raise ConfigError(f'Graph "{name}" is a holdout with fewer than two classes. List them in `classes`.')


def check_labels(spec: TaskSpec, graphs: Mapping[str, TextGraph]) -> None:
    """Raise `NodeloreError` unless `graphs` have the labels that `spec` predicts, with training rows in each split."""
    noun = spec.example_name
    for name, graph in graphs.items():
        if not graph.config.holdout and not spec.get_labels(graph):
            raise ConfigError(f'Graph "{name}" has no {noun} labels. Set label to a column of its {noun} table.')
    split_counts = set(map(spec.count_splits, graphs.values())) - {1}
    if len(split_counts) > 1:
        raise ConfigError(
            f"The graphs list different numbers of split columns: {sorted(split_counts)}. "
            "Give each the same number, or one."
        )
    graph_labels = [graph.labels for graph in graphs.values() if graph.labels and not graph.config.holdout]
    for index in range(max(split_counts, default=1) if graph_labels else 0):
        if not any(len(labels.select_rows(index % len(labels.splits), SplitRole.TRAIN)) for labels in graph_labels):
            raise DataError(f'No labelled {noun} has the split "train". Check the label and split columns.')


def check_classes(encoder: LabelEncoder, graphs: Mapping[str, TextGraph]) -> None:
    """Raise `NodeloreError` unless the classes of each of `graphs` are trained in `encoder` or allow zero-shot."""
    if encoder.class_count < 2 and not encoder.multilabel and not encoder.is_numeric:
        raise DataError(f"The labels have {encoder.class_count} distinct values. Classification needs at least two.")
    trained_outputs = set().union(*encoder.domains)
    for name, graph in graphs.items():
        if graph.config.holdout:
            if not encoder.find_holdout_outputs(name, graph) and encoder.multilabel:
                raise ConfigError(
                    f'Graph "{name}" needs zero-shot prediction, which gives each node one class, '
                    "so it cannot join lists of labels. Predict it in a separate run."
                )
        elif encoder.output_indices[name] and trained_outputs.isdisjoint(encoder.output_indices[name]):
            raise ConfigError(
                f'Graph "{name}" has no training rows, and no other graph trains on its classes. '
                "Add training rows, or set `holdout: true` to predict it from its class names."
            )
