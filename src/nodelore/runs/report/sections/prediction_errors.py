"""Sections that locate the errors of class and link predictions: by node degree, and the most confident ones."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from nodelore.runs.report.formatting import format_metric_name, format_percent
from nodelore.runs.report.graph import DEGREE_BINS, ReportGraph, assign_degree_bins, sort_descending
from nodelore.runs.report.plots import Axis, Plot
from nodelore.runs.report.sections.base import ReportData, Section
from nodelore.runs.report.sections.binary import get_binary_scores
from nodelore.runs.report.sections.links import get_link_scores

_MAX_MISTAKES = 10


def iter_degree_masks(graph: ReportGraph, degree_offset: np.ndarray | int = 0) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each degree bin's name and its mask over `graph.eval_rows`. A pair has the lower of its two degrees."""
    bins = assign_degree_bins(graph.degrees[graph.get_example_nodes(graph.eval_rows)].min(0) - degree_offset)
    return ((name, bins == name) for name in DEGREE_BINS)


def measure_class_score_by_degree(graph: ReportGraph) -> ReportData:
    """Compute the accuracy or micro-F1 in each non-empty degree bin, or the AUC if that is the run's metric."""
    if graph.result.metrics["metric"] == "auc":
        examples = get_binary_scores(graph, graph.eval_rows)
        return _measure_auc_bins(graph, *examples) if examples else {}
    return {
        "by_degree": [
            {"degree": name, "count": len(rows), "score": graph.class_outcomes.compute_score(rows)}
            for name, mask in iter_degree_masks(graph)
            if len(rows := graph.eval_rows[mask])
        ]
    }


def measure_auc_by_degree(graph: ReportGraph) -> ReportData:
    """Compute the AUC in each degree bin that has both links and non-links."""
    scores, is_linked = get_link_scores(graph)
    # Counting the evaluated link itself would put links in higher bins than non-links.
    return _measure_auc_bins(graph, scores, is_linked, degree_offset=is_linked)


def _measure_auc_bins(
    graph: ReportGraph, scores: np.ndarray, y_true: np.ndarray, degree_offset: np.ndarray | int = 0
) -> ReportData:
    from sklearn.metrics import roc_auc_score

    return {
        "by_degree": [
            {"degree": name, "count": int(mask.sum()), "score": float(roc_auc_score(y_true[mask], scores[mask]))}
            for name, mask in iter_degree_masks(graph, degree_offset)
            if 0 < y_true[mask].sum() < mask.sum()
        ]
    }


def plot_score_by_degree(bins: list[ReportData], metric: str, x_title: str) -> Plot:
    """Plot one bar of `metric` for each of `bins`, on an axis named `x_title`."""
    title, x_axis = format_metric_name(metric), Axis.from_categories(x_title, [row["degree"] for row in bins])
    plot = Plot(f"{title} by degree", x_axis, Axis.from_range(title, 0, 1, "percent"))
    for index, (score, count) in enumerate((row["score"], row["count"]) for row in bins):
        tooltip = f"{format_percent(score)} of {count:,}"
        plot.add_bar(index - 0.38, index + 0.38, score, "c0" if count >= 20 else "c0 faint", tooltip)
        plot.add_label(index, score, format_percent(score, 0))
        plot.add_label(index, 0.01, f"{count:,}", "within")
    return plot


SCORE_BY_DEGREE = Section(
    id="degree",
    title="Score by degree",
    note="What the neighbours add. Each bar has its count at the foot, and is pale under 20.",
    key="by_degree",
    graph_measures={"confidence": measure_class_score_by_degree, "linked": measure_auc_by_degree},
    requires_nodes=True,
    requires_labels=True,
    template="""
{% set x_title = "neighbours of the lesser end" if run.task_spec.predicts_pairs else "neighbours" %}
{{ macros.render_chart(plot_score_by_degree(data.by_degree, run.metrics.metric, x_title)) }}""",
    template_functions=(plot_score_by_degree,),
)


def measure_class_mistakes(graph: ReportGraph) -> ReportData:
    """Count the misclassified examples, and describe the most confident ones."""
    outcomes, rows = graph.class_outcomes, graph.eval_rows
    rows = rows[sort_descending(outcomes.confidences[rows], outcomes.is_misclassified[rows])]
    return {
        "wrong": len(rows),
        "mistakes": [
            {
                "nodes": [graph.describe_node(node, 320 // len(nodes)) for node in nodes],
                **outcomes.describe_row(row),
                "confidence": float(outcomes.confidences[row]),
                "around": _count_neighbour_labels(graph, nodes[0]) if len(nodes) == 1 else [],
            }
            for row, *nodes in zip(rows[:_MAX_MISTAKES], *graph.get_example_nodes(rows[:_MAX_MISTAKES]), strict=True)
        ],
    }


def _count_neighbour_labels(graph: ReportGraph, node: int) -> list[tuple[str, int]]:
    counts = Counter(graph.class_outcomes.y_true[graph.adjacency[[node]].indices].indices.tolist())
    return [(graph.class_outcomes.class_names[index], count) for index, count in counts.most_common(3)]


def measure_link_mistakes(graph: ReportGraph) -> ReportData:
    """Count the errors at a threshold of 0.5, and describe the most confident false positives and false negatives."""
    scores, is_linked = get_link_scores(graph)
    endpoints, is_error = graph.get_example_nodes(graph.eval_rows), (scores > 0.5) != is_linked
    return {
        "wrong": int(is_error.sum()),
        "mistakes": [
            {
                "nodes": [graph.describe_node(node, 160) for node in endpoints[:, index]],
                "truth": "link" if is_linked[index] else "no link",
                "prediction": "no link" if is_linked[index] else "link",
                "confidence": float(max(scores[index], 1 - scores[index])),
                "around": [],
            }
            for confidences, mask in ((scores, ~is_linked), (-scores, is_linked))
            for index in sort_descending(confidences, is_error & mask)[: _MAX_MISTAKES // 2]
        ],
    }


MISTAKES = Section(
    id="mistakes",
    title="Confident mistakes",
    note="Some will be faults of the labels, not of the model.",
    key="mistakes",
    graph_measures={"confidence": measure_class_mistakes, "linked": measure_link_mistakes},
    requires_nodes=True,
    requires_labels=True,
    full_width=True,
    template="""
<div class="scroll"><table>
  <tr><th>{{ "Ends" if run.task_spec.predicts_pairs else run.task_spec.example_name | capitalize }}</th>
    <th>Label</th><th>Predicted</th><th class="n">Confidence</th></tr>
  {% for mistake in data.mistakes %}
  <tr>
    <td class="text">{{ macros.render_nodes(mistake.nodes) }}
      {% if mistake.around %}
      <p class="caption">Its neighbours' labels:
        {% for name, count in mistake.around %}{{ name }} ({{ count | number }}){{ ", " if not loop.last }}{% endfor %}
      </p>
      {% endif %}
    </td>
    <td class="label"><span class="tag c2">{{ mistake.truth }}</span></td>
    <td class="label"><span class="tag c3">{{ mistake.prediction }}</span></td>
    <td class="n">{{ mistake.confidence | percent }}</td>
  </tr>
  {% endfor %}
</table></div>
<p class="caption">
  {{ data.mistakes | length }} of {{ data.wrong | number }} mistakes in {{ macros.describe_examples(run, data) }}.
</p>""",
)
