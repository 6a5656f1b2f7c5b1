"""The section that shows how well a link model separates held-out links from non-links."""

import numpy as np

from nodelore.runs.report.graph import ReportGraph
from nodelore.runs.report.plots import Axis, Plot, plot_histograms
from nodelore.runs.report.sections.base import ReportData, Section

_ROC_POINT_COUNT = 200
_SCORE_BIN_COUNT = 20


def get_link_scores(graph: ReportGraph) -> tuple[np.ndarray, ...]:
    """Return the predicted probabilities and the boolean labels of the evaluated pairs."""
    return tuple(graph.predictions[column].take(graph.eval_rows).to_numpy() for column in ("score", "linked"))


def measure_roc(graph: ReportGraph) -> ReportData:
    """Compute the ROC curve, and the score histograms of links and non-links."""
    from sklearn.metrics import roc_curve

    scores, is_linked = get_link_scores(graph)
    rates = np.stack(roc_curve(is_linked, scores)[:2])
    indices = np.unique(np.linspace(0, rates.shape[1] - 1, _ROC_POINT_COUNT).round().astype(int))
    return {
        "roc": rates[:, indices].round(4).tolist(),
        "scores": {
            name: np.histogram(scores[mask], _SCORE_BIN_COUNT, (0, 1))[0].tolist()
            for name, mask in (("links", is_linked), ("non-links", ~is_linked))
        },
    }


def plot_roc(
    false_positive_rates: list[float],
    true_positive_rates: list[float],
    titles: tuple[str, str] = ("non-links taken for links", "links found"),
) -> Plot:
    """Plot `true_positive_rates` against `false_positive_rates`, with the axis `titles`."""
    axes = (Axis.from_range(title, 0, 1, "percent") for title in titles)
    plot = Plot("ROC curve", next(axes), next(axes))
    plot.add_line([0, 1], [0, 1], "guide")
    plot.add_line(false_positive_rates, true_positive_rates, "c0")
    return plot


ROC = Section(
    id="roc",
    title="Links against non-links",
    note="The ROC curve, and the scores that the two kinds of pair get.",
    key="roc",
    graph_measures={"linked": measure_roc},
    requires_labels=True,
    template="""
{{ macros.render_chart(plot_roc(*data.roc)) }}
{{ macros.render_chart(plot_histograms(data.scores, 1, "score", "pairs")) }}
<p class="caption">{{ macros.describe_examples(run, data) }} of the first split, as in predictions.parquet.</p>""",
    template_functions=(plot_roc, plot_histograms),
)
