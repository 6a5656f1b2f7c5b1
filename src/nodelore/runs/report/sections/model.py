"""Sections about the trained model: Wide's top words, the ensemble weights and the layer diagnostics."""

from dataclasses import replace

import numpy as np

from nodelore.runs.explanation import compute_class_words, format_excerpt
from nodelore.runs.report.graph import ReportGraph
from nodelore.runs.report.plots import Axis, Plot, plot_histograms
from nodelore.runs.report.sections.base import ANY_PREDICTIONS, ReportData, Section
from nodelore.runs.report.sections.classification import MAX_CLASSES
from nodelore.runs.report.subgraph import can_extract_subgraph, extract_subgraph
from nodelore.runs.result import RunResult

_WORDS_PER_CLASS = 10
_ATTENTION_BIN_COUNT = 24
_MAX_IMPORTANCES = 15


def measure_class_words(result: RunResult) -> ReportData:
    """List each class's top words. They depend only on the weights, so the model is bound to at most 100 nodes."""
    graphs, features = dict(result.graphs), dict(result.features)
    for name, graph in result.graphs.items():
        if can_extract_subgraph(features[name]):
            graphs[name], features[name] = extract_subgraph(graph, features[name], np.arange(min(graph.num_nodes, 100)))
    class_words = compute_class_words(replace(result, graphs=graphs, features=features), _WORDS_PER_CLASS)
    return {"words": class_words[:MAX_CLASSES]}


CLASS_WORDS = Section(
    id="words",
    title="Wide's top words",
    note="What the linear component weighs most for each class.",
    key="words",
    run_measure=measure_class_words,
    full_width=True,
    template="""
<div class="scroll tall"><table>
  {% for name, words in data.words %}
  <tr><th class="text">{{ name }}</th><td class="words">
    {% for word, weight in words %}
    <span style="--share: {{ (4 + 26 * weight / words[0][1]) | round }}%" title="weight {{ '%.3g' | format(weight) }}">
      {{- word }}</span>
    {% endfor %}
  </td></tr>
  {% endfor %}
</table></div>""",
)

ENSEMBLE_WEIGHTS = Section(
    id="blend",
    title="The blend",
    note="The predicted scores add up these terms, with weights that were set on validation data.",
    key="blend",
    min_length=2,
    template="""
{% set titles = {
  "deep": "Deep: the network",
  "own": "Wide: its own features",
  "out": "Wide: nodes that it points to",
  "in": "Wide: nodes that point to it",
  "two_hops": "Wide: nodes two hops away",
  "similar": "The most similar training nodes",
  "descriptions": "The class descriptions",
  "trees": "Trees: columns and structure",
  "residuals": "The errors of those trees on nearby training nodes",
  "stacked_trees": "Trees: columns, structure and nearby labels",
  "linear_trees": "A linear model of the same, with trees on its errors",
  "linear": "Wide: a linear model of the substructure counts",
  "kernel": "Wide: the training graphs with similar substructures",
  "forest": "Wide: a random forest on the substructure counts",
  "labels": "The labels of nearby training nodes",
} %}
{% set max_weight = data.blend.values() | map("abs") | max %}
<table>
  <tr><th>Term</th><th class="n">Weight</th></tr>
  {% for name, weight in data.blend.items() %}
  <tr><td>{{ titles.get(name, name) }}</td>
    <td class="n meters">{{ macros.render_meter([weight, 0] | max / max_weight, "%.2f" | format(weight)) }}</td></tr>
  {% endfor %}
</table>""",
)


def measure_importances(result: RunResult) -> ReportData:
    """List the features with the largest share of the boosted trees' gain."""
    from nodelore.gnn.ensemble.stacked_trees import read_importances

    shares = list(read_importances(result.predictor.task.state).items())[:_MAX_IMPORTANCES]
    return {"importances": [(format_excerpt(name, 80), share) for name, share in shares]} if shares else {}


IMPORTANCES = Section(
    id="importances",
    title="Column importances",
    note="Each feature's share of what the boosted trees gain in training.",
    key="importances",
    run_measure=measure_importances,
    template="""
<table>
  <tr><th>Feature</th><th class="n">Share</th></tr>
  {% for name, share in data.importances %}
  <tr><td class="text">{{ name }}</td>
    <td class="n meters">
      {{- macros.render_meter(share / data.importances[0][1], "%.1f%%" | format(100 * share)) }}</td></tr>
  {% endfor %}
</table>""",
)


def measure_mad(graph: ReportGraph) -> ReportData:
    """Compute the mean average distance (MAD) of the sampled nodes in each hidden layer."""
    from nodelore.gnn.diagnostics import compute_mad

    return {"mad": list(map(compute_mad, graph.hidden_layers))} if graph.hidden_layers else {}


def plot_mad(values: list[float]) -> Plot:
    x_axis = Axis.from_range("hidden layer", 1, len(values), "integer")
    plot = Plot("MAD by layer", x_axis, Axis.from_range("MAD", 0, max(*values, 0.01)))
    plot.add_line(range(1, len(values) + 1), values, "c2")
    for layer, value in enumerate(values, 1):
        plot.add_dot(layer, value, "c2", f"Layer {layer}: {value:.3g}")
    return plot


MAD = Section(
    id="mad",
    title="MAD by layer",
    note="The mean cosine distance between nodes' vectors. A fall towards 0 is over-smoothing.",
    key="mad",
    min_length=2,
    graph_measures={ANY_PREDICTIONS: measure_mad},
    template="{{ macros.render_chart(plot_mad(data.mad)) }}",
    template_functions=(plot_mad,),
)


def measure_attention(graph: ReportGraph) -> ReportData:
    """For CEN-DGCNN, compute histograms of the attention discrepancy of the nodes that have a neighbour."""
    from nodelore.gnn.diagnostics import attention_discrepancy

    if graph.graph.config.holdout or graph.result.config.model.type != "cen-dgcnn":
        return {}
    network, data, nodes = graph.bound_network
    if not (has_neighbours := graph.degrees[nodes] > 0).any():
        return {}
    before, after = (values[has_neighbours] for values in attention_discrepancy(network, data))
    max_value = max(float(np.quantile(after, 0.99)), float(np.quantile(before, 0.99)), 1e-3)
    counts = {
        name: np.histogram(values.astype(float).clip(0, max_value), _ATTENTION_BIN_COUNT, (0, max_value))[0].tolist()
        for name, values in (("before the first layer", before), ("after the last", after))
    }
    return {"attention": {"top": max_value, "means": [float(before.mean()), float(after.mean())], "counts": counts}}


ATTENTION = Section(
    id="attention",
    title="Attention discrepancy",
    note="How far each linked node's attention is from uniform, over its degree. "
    "Further right, it favours some neighbours.",
    key="attention",
    graph_measures={ANY_PREDICTIONS: measure_attention},
    template="""
{{ macros.render_chart(plot_histograms(data.attention.counts, data.attention.top, "discrepancy", "nodes")) }}
<p class="caption">The mean goes from {{ "%.3g to %.3g" | format(*data.attention.means) }}.</p>""",
    template_functions=(plot_histograms,),
)
