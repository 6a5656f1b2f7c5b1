"""Sections for a binary label: the precision-recall and ROC curves, and a table of decision thresholds."""

import numpy as np

from nodelore.runs.explanation import format_excerpt
from nodelore.runs.report.graph import ReportGraph
from nodelore.runs.report.plots import Axis, Plot
from nodelore.runs.report.sections.base import ReportData, Section
from nodelore.runs.report.sections.links import plot_roc

_CURVE_POINT_COUNT = 200
_TABLE_RECALLS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95)


def get_binary_scores(graph: ReportGraph, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the `probability` of `rows` and whether each is positive, or None unless they have both classes."""
    encoder, labels = graph.result.predictor.task.label_encoder, graph.labels
    if not labels or encoder.positive_index is None:
        return None
    is_positive = encoder.encode_labels(graph.name, labels, rows) == encoder.positive_index
    return (
        (graph.predictions["probability"].take(rows).to_numpy(), is_positive)
        if 0 < is_positive.sum() < len(rows)
        else None
    )


def measure_curves(graph: ReportGraph) -> ReportData:
    """Compute the precision-recall and ROC curves of the evaluated examples."""
    from sklearn.metrics import precision_recall_curve, roc_curve

    if not (examples := get_binary_scores(graph, graph.eval_rows)):
        return {}
    scores, is_positive = examples
    precisions, recalls, _ = precision_recall_curve(is_positive, scores, drop_intermediate=True)
    curves = {
        "precision_recall": _subsample_curve(recalls[:-1], precisions[:-1]),
        "roc": _subsample_curve(*roc_curve(is_positive, scores)[:2]),
    }
    return {
        "curves": curves | {"positive_rate": float(is_positive.mean()), "positive_class": _format_positive_class(graph)}
    }


def _subsample_curve(*coordinates: np.ndarray) -> list[list[float]]:
    indices = np.unique(np.linspace(0, len(coordinates[0]) - 1, _CURVE_POINT_COUNT).round().astype(int))
    return [values[indices].round(4).tolist() for values in coordinates]


def _format_positive_class(graph: ReportGraph) -> str:
    encoder = graph.result.predictor.task.label_encoder
    return format_excerpt(encoder.classes[encoder.positive_index], 80)


def plot_precision_recall(recalls: list[float], precisions: list[float], positive_rate: float) -> Plot:
    """Plot `precisions` against `recalls`, above the `positive_rate` that a random ranking achieves."""
    axes = (Axis.from_range(title, 0, 1, "percent") for title in ("recall", "precision"))
    plot = Plot("Precision-recall curve", next(axes), next(axes))
    plot.add_line([0, 1], [positive_rate] * 2, "guide")
    plot.add_line(recalls, precisions, "c0")
    return plot


CURVES = Section(
    id="curves",
    title="Precision-recall and ROC",
    note="Each point is one decision threshold. The dashed line is a random ranking.",
    key="curves",
    graph_measures={"probability": measure_curves},
    requires_labels=True,
    template="""
{{ macros.render_chart(plot_precision_recall(*data.curves.precision_recall, positive_rate=data.curves.positive_rate)) }}
{{ macros.render_chart(plot_roc(*data.curves.roc, titles=("false positive rate", "true positive rate"))) }}
<p class="caption">{{ macros.describe_examples(run, data) }}, of which {{ data.curves.positive_rate | percent }} have
  the positive class, <bdi>{{ data.curves.positive_class }}</bdi>.</p>""",
    template_functions=(plot_precision_recall, plot_roc),
)


def measure_thresholds(graph: ReportGraph) -> ReportData:
    """Tabulate the run's threshold and those of several recalls, on validation data, where a user may select one."""
    role = "val" if len(graph.select_rows("val")) else "test"
    if not (examples := get_binary_scores(graph, graph.select_rows(role))):
        return {}
    (scores, is_positive), run_threshold = examples, graph.result.predictor.task.calibration["threshold"]
    quantiles = np.quantile(scores[is_positive], 1 - np.array(_TABLE_RECALLS), method="lower")
    rows = []
    for threshold in sorted({run_threshold, *(float(f"{value:.3g}") for value in quantiles)}, reverse=True):
        flagged_count, hit_count = int((scores >= threshold).sum()), int((scores[is_positive] >= threshold).sum())
        rows.append(
            {
                "threshold": threshold,
                "is_used": threshold == run_threshold,
                "flagged": flagged_count / len(scores),
                "precision": hit_count / flagged_count if flagged_count else None,
                "recall": hit_count / int(is_positive.sum()),
                "f1": 2 * hit_count / (flagged_count + int(is_positive.sum())),
            }
        )
    return {"thresholds": rows, "thresholds_role": role}


THRESHOLDS = Section(
    id="thresholds",
    title="Decision thresholds",
    note="Set train.threshold to one of these, or to {precision: 0.9} or {recall: 0.8}.",
    key="thresholds",
    graph_measures={"probability": measure_thresholds},
    requires_labels=True,
    template="""
<div class="scroll"><table>
  <tr><th>Threshold</th><th class="n">Flagged</th><th class="n">Precision</th><th class="n">Recall</th>
    <th class="n">F1</th></tr>
  {% for row in data.thresholds %}
  <tr><td>{{ "%.3g" | format(row.threshold) }}{% if row.is_used %} <span class="tag c2">in use</span>{% endif %}</td>
    {% for key in ("flagged", "precision", "recall", "f1") %}<td class="n">{{ row[key] | percent }}</td>{% endfor %}
  </tr>
  {% endfor %}
</table></div>
<p class="caption">On the {{ data.thresholds_role | role }} {{ run.task_spec.example_name }}s of the first split.
</p>""",
)
