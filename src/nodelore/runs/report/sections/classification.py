"""Sections for runs that predict classes: per-class scores, the confusion matrix and the score by confidence."""

import numpy as np

from nodelore.pipeline.graph import SplitRole
from nodelore.runs.report.formatting import format_metric_name, format_percent
from nodelore.runs.report.graph import ReportGraph, sort_descending
from nodelore.runs.report.plots import Axis, Plot
from nodelore.runs.report.sections.base import ReportData, Section

MAX_CLASSES = 200
_MAX_CONFUSION_CLASSES = 16
_COVERAGE_FRACTIONS = np.linspace(1, 0, 21)[1:]


def measure_class_scores(graph: ReportGraph) -> ReportData:
    """Compute the precision, recall and F1 of the largest classes."""
    outcomes, rows = graph.class_outcomes, graph.eval_rows
    y_true, y_pred = outcomes.y_true[rows], outcomes.y_pred[rows]
    true_counts, predicted_counts, hit_counts = y_true.sum(0), y_pred.sum(0), y_true.multiply(y_pred).sum(0)
    return {
        "class_count": len(outcomes.class_names),
        "classes": [
            {
                "name": outcomes.class_names[index],
                "count": int(true_counts[index]),
                "precision": float(hit_counts[index] / predicted_counts[index]) if predicted_counts[index] else None,
                "recall": float(hit_counts[index] / true_counts[index]) if true_counts[index] else None,
                "f1": float(2 * hit_counts[index] / (true_counts[index] + predicted_counts[index])),
            }
            for index in sort_descending(true_counts, true_counts + predicted_counts > 0)[:MAX_CLASSES]
        ],
    }


CLASS_SCORES = Section(
    id="classes",
    title="Classes",
    note="The largest first.",
    key="classes",
    graph_measures={"confidence": measure_class_scores},
    requires_labels=True,
    template="""
<div class="scroll tall"><table>
  <tr><th>Class</th><th class="n">Count</th><th class="n">Precision</th><th class="n">Recall</th>
    <th class="n">F1</th></tr>
  {% for row in data.classes %}
  <tr><td class="text">{{ row.name }}</td><td class="n">{{ row.count | number }}</td>
    <td class="n">{{ row.precision | percent }}</td><td class="n">{{ row.recall | percent }}</td>
    <td class="n meters">{{ macros.render_meter(row.f1, row.f1 | percent) }}</td></tr>
  {% endfor %}
</table></div>
<p class="caption">
  {{ macros.describe_examples(run, data) }} of the first split, as in predictions.parquet.
  {% if data.classes | length < data.class_count %}
  {{ data.classes | length }} of {{ data.class_count | number }} classes are shown.
  {% endif %}
</p>""",
)


def measure_predicted_classes(graph: ReportGraph) -> ReportData:
    """For a graph with no labels to score, count each predicted class and find its most confident example."""
    if graph.eval_role:
        return {}
    outcomes, summaries = graph.class_outcomes, []
    by_class = outcomes.y_pred.tocsc()
    counts = np.diff(by_class.indptr)
    for index in sort_descending(counts, counts > 0)[:MAX_CLASSES]:
        rows = by_class.indices[by_class.indptr[index] : by_class.indptr[index + 1]]
        nodes = graph.get_example_nodes(rows[[outcomes.confidences[rows].argmax()]])[:, 0]
        summaries.append(
            {
                "name": outcomes.class_names[index],
                "count": len(rows),
                "confidence": float(outcomes.confidences[rows].mean()),
                "nodes": [graph.describe_node(node, 160) for node in nodes],
            }
        )
    return {"predicted": summaries}


PREDICTED_CLASSES = Section(
    id="predicted",
    title="Predicted classes",
    note="There are no held-out labels, so nothing is scored.",
    key="predicted",
    graph_measures={"confidence": measure_predicted_classes},
    requires_nodes=True,
    full_width=True,
    template="""
<div class="scroll"><table>
  <tr><th>Class</th><th class="n">Count</th><th class="n">Mean confidence</th><th>Most confident example</th></tr>
  {% for row in data.predicted %}
  <tr><td class="text">{{ row.name }}</td>
    <td class="n meters">{{ macros.render_meter(row.count / data.predicted[0].count, row.count | number) }}</td>
    <td class="n">{{ row.confidence | percent }}</td><td class="text">{{ macros.render_nodes(row.nodes) }}</td></tr>
  {% endfor %}
</table></div>""",
)


def measure_confusion(graph: ReportGraph) -> ReportData:
    """For single labels, compute the confusion matrix and the accuracy of the majority training class.

    The classes beyond `_MAX_CONFUSION_CLASSES` are merged into one.
    """
    outcomes = graph.class_outcomes
    if outcomes.multilabel or not graph.labels:
        return {}
    y_true, y_pred = outcomes.y_true[graph.eval_rows], outcomes.y_pred[graph.eval_rows]
    classes = sort_descending(y_true.sum(0), y_true.sum(0) + y_pred.sum(0) > 0)
    listed = classes if len(classes) <= _MAX_CONFUSION_CLASSES else classes[: _MAX_CONFUSION_CLASSES - 1]
    names = [outcomes.class_names[index] for index in listed]
    if len(listed) < len(classes):
        names.append(f"{len(classes) - len(listed):,} others")
    matrix_indices = np.full(len(outcomes.class_names), len(listed))
    matrix_indices[listed] = np.arange(len(listed))
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, (matrix_indices[y_true.indices], matrix_indices[y_pred.indices]), 1)
    train_counts = outcomes.y_true[graph.labels.select_rows(0, SplitRole.TRAIN)].sum(0)
    return {
        "confusion": {"names": names, "counts": counts.tolist()},
        "commonest": float(np.mean(y_true.indices == train_counts.argmax())) if train_counts.any() else None,
    }


CONFUSION = Section(
    id="confusion",
    title="Confusion",
    note="A row is a label, a column a prediction. Shade is the share of the row.",
    key="confusion",
    graph_measures={"confidence": measure_confusion},
    requires_labels=True,
    template="""
{% set names = data.confusion.names %}
<div class="scroll">
<table class="confusion">
  <tr><td></td>{% for name in names %}<th scope="col"><span title="{{ name }}">{{ name }}</span></th>{% endfor %}</tr>
  {% for counts in data.confusion.counts %}
  {% set row, total = loop.index0, counts | sum %}
  <tr><th scope="row"><span title="{{ names[row] }}">{{ names[row] }}</span></th>
    {% for count in counts %}
    {% if count %}
    <td class="{{ 'c0' if loop.index0 == row else 'c3' }}" style="--share: {{ (12 + 48 * count / total) | round }}%"
        title="{{ names[row] }} predicted as {{ names[loop.index0] }}: {{ (count / total) | percent }}">
      {{- count | number }}</td>
    {% else %}<td></td>{% endif %}
    {% endfor %}
  </tr>
  {% endfor %}
</table>
</div>""",
)


def measure_coverage(graph: ReportGraph) -> ReportData:
    """Score the predictions that reach each of several confidence thresholds."""
    outcomes, rows = graph.class_outcomes, graph.eval_rows
    thresholds = np.unique(np.quantile(outcomes.confidences[rows], _COVERAGE_FRACTIONS, method="lower"))[::-1]
    subsets = (rows[outcomes.confidences[rows] >= threshold] for threshold in thresholds)
    return {
        "coverage": [
            {"confidence": float(threshold), "share": len(subset) / len(rows), "score": outcomes.compute_score(subset)}
            for threshold, subset in zip(thresholds, subsets, strict=True)
        ]
    }


def plot_coverage(points: list[dict[str, float]], metric: str) -> Plot:
    """Plot `metric` against the fraction of predictions kept, for the `points` of `measure_coverage`."""
    scores, title = [point["score"] for point in points], format_metric_name(metric)
    x_axis = Axis.from_range("share kept, most confident first", 0, 1, "percent")
    plot = Plot(f"{title} of the most confident predictions", x_axis, Axis.from_scores(title, min(scores), 1))
    plot.add_line([point["share"] for point in points], scores, "c0")
    for point in points:
        tooltip = (
            f"Confidence {format_percent(point['confidence'])} or more: {format_percent(point['share'], 0)} kept, "
            f"{title} {format_percent(point['score'])}"
        )
        plot.add_dot(point["share"], point["score"], "c0", tooltip)
    return plot


COVERAGE = Section(
    id="confidence",
    title="What confidence is worth",
    note="The score if only the most confident predictions are kept. Point at a dot for its threshold.",
    key="coverage",
    graph_measures={"confidence": measure_coverage},
    requires_labels=True,
    template="""
{% set metric = "accuracy" if run.metrics.metric == "auc" else run.metrics.metric %}
{{ macros.render_chart(plot_coverage(data.coverage, metric)) }}""",
    template_functions=(plot_coverage,),
)
