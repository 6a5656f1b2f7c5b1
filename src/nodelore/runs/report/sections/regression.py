"""Sections for a numeric label: predicted against actual values, errors by degree and the largest errors."""

import numpy as np

from nodelore.runs.report.graph import ReportGraph
from nodelore.runs.report.plots import Axis, Plot
from nodelore.runs.report.sections.base import ReportData, Section
from nodelore.runs.report.sections.prediction_errors import iter_degree_masks
from nodelore.runs.scores import format_number

_MAX_POINTS = 500
_MAX_ERRORS = 10
_AXIS_QUANTILES = 0.005, 0.995


def get_numeric_outcomes(graph: ReportGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and the predictions of the evaluated examples."""
    assert graph.labels
    return graph.labels.values[graph.eval_rows], graph.predictions["prediction"].take(graph.eval_rows).to_numpy()


def measure_fit(graph: ReportGraph) -> ReportData:
    """Sample pairs of label and prediction, and compute how many labels the intervals cover."""
    y_true, y_pred = get_numeric_outcomes(graph)
    lower, upper = (graph.predictions[name].take(graph.eval_rows).to_numpy() for name in ("lower", "upper"))
    has_intervals, sample = not np.isnan(lower).any(), np.random.default_rng(0).permutation(len(y_true))[:_MAX_POINTS]
    return {
        "fit": np.column_stack([y_true, y_pred])[sample].tolist(),
        "interval_coverage": float(np.mean((lower <= y_true) & (y_true <= upper))) if has_intervals else None,
        "interval_width": float(np.mean(upper - lower)) if has_intervals else None,
    }


def plot_fit(points: list[list[float]]) -> Plot:
    """Plot `points`, each a label and its prediction. An outlier is drawn at the edge of the axes."""
    low, high = np.quantile(points, _AXIS_QUANTILES, method="nearest").tolist()
    plot = Plot(
        "Predicted against actual", Axis.from_range("actual", low, high), Axis.from_range("predicted", low, high)
    )
    plot.add_line([plot.x.low, plot.x.high], [plot.x.low, plot.x.high], "guide")
    for y_true, y_pred in points:
        plot.add_dot(y_true, y_pred, "c0 faint", f"Actual {format_number(y_true)}, predicted {format_number(y_pred)}")
    return plot


FIT = Section(
    id="fit",
    title="Predicted against actual",
    note="An exact prediction lies on the dashed line.",
    key="fit",
    graph_measures={"upper": measure_fit},
    requires_labels=True,
    template="""
{{ macros.render_chart(plot_fit(data.fit)) }}
<p class="caption">{{ data.fit | length | number }} of {{ macros.describe_examples(run, data) }}.
  {% if data.interval_coverage is not none %}
  The 90% intervals are {{ format_number(data.interval_width) }} wide, and cover {{ data.interval_coverage | percent }}
  of their labels.
  {% else %}There are too few validation labels for intervals.{% endif %}
</p>""",
    template_functions=(plot_fit, format_number),
)


def measure_error_by_degree(graph: ReportGraph) -> ReportData:
    """Compute the mean absolute error in each non-empty degree bin."""
    errors = np.abs(np.subtract(*get_numeric_outcomes(graph)))
    return {
        "error_by_degree": [
            {"degree": name, "count": int(mask.sum()), "mae": float(errors[mask].mean())}
            for name, mask in iter_degree_masks(graph)
            if mask.any()
        ]
    }


def plot_error_by_degree(bins: list[ReportData], x_title: str) -> Plot:
    """Plot one bar for each of `bins`, on an axis named `x_title`."""
    y_axis = Axis.from_range("mean absolute error", 0, max(row["mae"] for row in bins))
    plot = Plot("Error by degree", Axis.from_categories(x_title, [row["degree"] for row in bins]), y_axis)
    for index, (error, count) in enumerate((row["mae"], row["count"]) for row in bins):
        tooltip = f"{format_number(error)} over {count:,}"
        plot.add_bar(index - 0.38, index + 0.38, error, "c0" if count >= 20 else "c0 faint", tooltip)
        plot.add_label(index, error, format_number(error, 3))
        plot.add_label(index, 0.01 * y_axis.high, f"{count:,}", "within")
    return plot


ERROR_BY_DEGREE = Section(
    id="error-by-degree",
    title="Error by degree",
    note="Each bar has its count at the foot, and is pale under 20.",
    key="error_by_degree",
    graph_measures={"upper": measure_error_by_degree},
    requires_nodes=True,
    requires_labels=True,
    template="""
{% set x_title = "neighbours of the lesser end" if run.task_spec.predicts_pairs else "neighbours" %}
{{ macros.render_chart(plot_error_by_degree(data.error_by_degree, x_title)) }}""",
    template_functions=(plot_error_by_degree,),
)


def measure_largest_errors(graph: ReportGraph) -> ReportData:
    """Describe the examples with the largest absolute errors."""
    y_true, y_pred = get_numeric_outcomes(graph)
    indices = np.argsort(-np.abs(y_true - y_pred), kind="stable")[:_MAX_ERRORS]
    return {
        "largest_errors": [
            {
                "nodes": [graph.describe_node(node, 320 // len(nodes)) for node in nodes],
                "truth": float(y_true[index]),
                "prediction": float(y_pred[index]),
            }
            for index, *nodes in zip(indices, *graph.get_example_nodes(graph.eval_rows[indices]), strict=True)
        ]
    }


LARGEST_ERRORS = Section(
    id="largest-errors",
    title="Largest errors",
    note="Some will be faults of the labels, not of the model.",
    key="largest_errors",
    graph_measures={"upper": measure_largest_errors},
    requires_nodes=True,
    requires_labels=True,
    full_width=True,
    template="""
<div class="scroll"><table>
  <tr><th>{{ "Ends" if run.task_spec.predicts_pairs else run.task_spec.example_name | capitalize }}</th>
    <th class="n">Label</th><th class="n">Predicted</th></tr>
  {% for row in data.largest_errors %}
  <tr><td class="text">{{ macros.render_nodes(row.nodes) }}</td>
    <td class="n">{{ format_number(row.truth) }}</td><td class="n">{{ format_number(row.prediction) }}</td></tr>
  {% endfor %}
</table></div>""",
    template_functions=(format_number,),
)
