"""The section with a t-SNE map of a sample of nodes."""

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from nodelore.runs.explanation import format_excerpt
from nodelore.runs.report.graph import ReportGraph, assign_degree_bins
from nodelore.runs.report.outcomes import ClassOutcomes, list_label_entries
from nodelore.runs.report.sections.base import ANY_PREDICTIONS, ReportData, Section
from nodelore.runs.report.tsne import compute_tsne
from nodelore.runs.scores import format_number

_MIN_NODES = 10
_MAX_GROUPS = 15
_MAX_CAPTIONS = 12
_SVD_COMPONENTS = 50


def measure_map(graph: ReportGraph) -> ReportData:
    """Compute each sampled node's coordinates in the unit square, its colour group and its tooltip.

    The layout is of the last hidden layer or, for a holdout graph, of the first feature block.
    """
    nodes, blocks = graph.sampled_nodes, graph.features.deep or graph.features.wide
    coordinates = _compute_layout(graph.hidden_layers[-1].numpy() if graph.hidden_layers else blocks[0].matrix[nodes])
    if coordinates is None:
        return {"map": None}
    has_node_classes = {"id", "confidence"} <= set(graph.predictions.column_names)
    outcomes = graph.class_outcomes if has_node_classes else None
    coloured_by, groups = _assign_groups(graph, outcomes)
    legend = [name for name, _ in Counter(filter(None, groups)).most_common(_MAX_GROUPS)]
    points = [
        {"x": x, "y": y, "group": legend.index(group) if group in legend else None}
        | graph.describe_node(node, 90)
        | (outcomes.describe_row(node) if outcomes and outcomes.is_misclassified[node] else {})
        for node, (x, y), group in zip(nodes, coordinates.astype(float).round(3).tolist(), groups, strict=True)
    ]
    return {"map": {"coloured_by": coloured_by, "legend": legend, "points": points}}


def _compute_layout(vectors: Any) -> np.ndarray | None:
    """Return None if there are too few nodes, or their vectors do not vary."""
    if vectors.shape[0] < _MIN_NODES:
        return None
    # A deep encoder's rows share a large mean, and their norms depend on the degree instead of the class.
    vectors = _normalize_rows(_reduce_sparse_vectors(vectors) if issparse(vectors) else vectors)
    vectors = vectors - vectors.mean(0)
    if vectors.shape[1] < 2 or np.abs(vectors).max() < 1e-6:
        return None
    coordinates = compute_tsne(_normalize_rows(vectors))
    return (coordinates - coordinates.min(0)) / np.ptp(coordinates, axis=0).clip(1e-9)


def _reduce_sparse_vectors(vectors: csr_array) -> np.ndarray:
    from sklearn.decomposition import TruncatedSVD

    vectors = vectors[:, np.union1d(vectors.indices, 0)]
    needs_svd = min(vectors.shape) > _SVD_COMPONENTS
    return TruncatedSVD(_SVD_COMPONENTS, random_state=0).fit_transform(vectors) if needs_svd else vectors.toarray()


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def _assign_groups(graph: ReportGraph, outcomes: ClassOutcomes | None) -> tuple[str, list[str | None]]:
    """Return what the colours represent, and the group name of each sampled node."""
    nodes, labels = graph.sampled_nodes, graph.graph.labels
    if outcomes:
        is_labelled, names = outcomes.is_labelled, outcomes.class_names
        unlabelled_predictions = outcomes.y_pred[nodes].multiply(~is_labelled[nodes, None])
        rows, classes = (outcomes.y_true[nodes] + unlabelled_predictions.tocsr()).nonzero()
        source = "label" if is_labelled.all() else "label, else by prediction" if is_labelled.any() else "prediction"
        return source, _select_rarest_classes(rows, classes, names, len(nodes))
    if labels and labels.table_name == "nodes" and labels.is_numeric:
        return "label", _name_quartiles(labels.values[nodes])
    if labels and labels.table_name == "nodes":
        rows, classes = list_label_entries(labels)
        mask, names = np.isin(rows, nodes), [format_excerpt(name, 80) for name in labels.classes]
        return "label", _select_rarest_classes(np.searchsorted(nodes, rows[mask]), classes[mask], names, len(nodes))
    return "degree", [f"degree {name}" for name in assign_degree_bins(graph.degrees[nodes])]


def _name_quartiles(values: np.ndarray) -> list[str | None]:
    """Return the range of the quartile of each of `values`, or None for NaN."""
    if np.isnan(values).all():
        return [None] * len(values)
    bounds = np.nanquantile(values, np.linspace(0, 1, 5))
    names = [f"{format_number(lower, 3)} to {format_number(upper, 3)}" for lower, upper in pairwise(bounds)]
    return [None if np.isnan(value) else names[np.searchsorted(bounds[1:-1], value)] for value in values]


def _select_rarest_classes(rows: np.ndarray, classes: np.ndarray, names: list[str], row_count: int) -> list[str | None]:
    """Return each row's class name. Of several classes, the rarest is the most informative."""
    order = np.argsort(-np.bincount(classes)[classes], kind="stable")
    class_by_row = dict(zip(rows[order].tolist(), classes[order].tolist(), strict=True))
    return [names[class_by_row[row]] if row in class_by_row else None for row in range(row_count)]


def compute_captions(node_map: ReportData) -> list[tuple[float, float, str]]:
    """Return (x, y, text) at the densest point of each of the largest groups, without overlapping captions."""
    captions: list[tuple[float, float, str]] = []
    for group, name in enumerate(node_map["legend"][:_MAX_CAPTIONS]):
        points = np.array([(point["x"], point["y"]) for point in node_map["points"] if point["group"] == group])
        x, y = points[(np.linalg.norm(points[:, None] - points, axis=2) < 0.07).sum(1).argmax()]
        text = name if len(name) <= 22 else f"{name[:21]}…"
        x = float(np.clip(x, 0.007 * len(text), 1 - 0.007 * len(text)))
        if all(abs(y - y2) > 0.045 or abs(x - x2) > 0.0075 * len(text + text2) for x2, y2, text2 in captions):
            captions.append((x, float(y), text))
    return captions


MAP = Section(
    id="map",
    title="Map",
    note="t-SNE: near points are alike to the model. Point at a node or a class.",
    key="map",
    graph_measures={ANY_PREDICTIONS: measure_map},
    requires_nodes=True,
    template="""
{% set map, width, height = data.map, 480, 340 %}
<figure class="map">
<svg viewBox="-10 -10 {{ width + 20 }} {{ height + 20 }}" role="img" aria-label="t-SNE map of the nodes">
  {% for point in map.points %}
  {% set colour = "other" if point.group is none else "c" ~ point.group %}
  <circle class="{{ colour }}{{ ' wrong' if 'truth' in point }}" r="3" cx="{{ (width * point.x) | round(1) }}" cy="
    {{- (height * point.y) | round(1) }}"><title>{{ point.id }}
    {%- if "truth" in point %} · {{ point.truth }}, predicted {{ point.prediction }}
    {%- elif point.group is not none %} · {{ map.legend[point.group] }}
    {%- endif %}&#10;{{ point.text }}</title></circle>
  {% endfor %}
  {% for x, y, text in compute_captions(map) %}
  <text x="{{ (width * x) | round(1) }}" y="{{ (height * y - 9) | round(1) }}" text-anchor="middle">{{ text }}</text>
  {% endfor %}
</svg>
<ul class="legend">
  {% for name in map.legend %}<li class="c{{ loop.index0 }}">{{ name }}</li>{% endfor %}
  {% if map.points | selectattr("group", "none") | list %}<li class="other">others</li>{% endif %}
  {% if map.points | selectattr("truth", "defined") | list %}<li class="wrong">predicted wrongly</li>{% endif %}
</ul>
</figure>
<p class="caption">
  {{ map.points | length | number }} of {{ data.nodes | number }} nodes, placed by
  {{ "their features" if data.holdout else "the last hidden layer" }} and coloured by {{ map.coloured_by }}.
</p>""",
    template_functions=(compute_captions,),
)
