"""The inputs that a bundle derives from typed columns: the plain matrices, and the edges' attribute blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from nodelore.featurizers.base import Corpus, Featurizer, State
from nodelore.featurizers.column_matrix import build_column_matrix, find_shared_types, fit_column_encodings
from nodelore.featurizers.tabular import TYPED_FEATURIZERS, build_typed_featurizers
from nodelore.pipeline.cache.store import compute_digest
from nodelore.pipeline.column_types import get_column_types
from nodelore.pipeline.features import FeatureBlock
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.rows import normalize_name
from nodelore.pipeline.templates import list_fields


def fit_edge_columns(graphs: Mapping[str, TextGraph], has_node_columns: bool) -> list[State]:
    """Fit the encodings of the typed edge columns of `graphs`, and featurizers for those that `edge_text` names.

    Returns:
        One state, or none if there is no such column. Edge columns are inputs only with `has_node_columns` or with
        edge descriptions.
    """
    templates = [graph.config.edge_text or "" for graph in graphs.values()]
    column_types = find_shared_types(graphs, "edges") if has_node_columns or any(templates) else {}
    if not (encodings := fit_column_encodings([graph.edges for graph in graphs.values()], column_types)):
        return []
    fields = {normalize_name(name) for template in templates for name in list_fields(template)}
    featurizers = build_typed_featurizers(
        {k: value for k, value in column_types.items() if normalize_name(k) in fields}
    )
    corpus = _build_edge_corpus(graphs) if featurizers else Corpus(pa.nulls(0))
    return [
        {"encodings": encodings, "featurizers": {featurizer.type: featurizer.fit(corpus) for featurizer in featurizers}}
    ]


def compute_typed_inputs(
    graph: TextGraph, featurizers: Sequence[Featurizer], states: Mapping[str, list[State]]
) -> dict[str, Any]:
    """Return `node_columns`, `edge_columns` and `edge_attributes` of the `FeatureSet` of `graph`.

    Args:
        graph: The graph.
        featurizers: The node featurizers. The node matrix has the columns that they read.
        states: The bundle's fitted states.
    """
    encodings = list_node_encodings(featurizers, states["nodes"])
    inputs: dict[str, Any] = {
        "node_columns": build_column_matrix(graph.nodes, graph.num_nodes, encodings, allow_missing=graph.config.holdout)
    }
    for state in states.get("edge_columns", ()):
        inputs["edge_columns"] = build_column_matrix(
            graph.edges, graph.num_edges, state["encodings"], allow_missing=True
        )
        inputs["edge_attributes"] = tuple(
            FeatureBlock(
                TYPED_FEATURIZERS[name]().transform(_build_edge_corpus({"graph": graph}), fitted),
                compute_digest({"edges": name, "state": fitted}),
            )
            for name, fitted in state["featurizers"].items()
        )
    return inputs


def list_node_encodings(featurizers: Sequence[Featurizer], states: Sequence[State]) -> list[dict[str, Any]]:
    """Return the distinct encodings of the columns that `featurizers` read under their `states`."""
    pairs = zip(featurizers, states, strict=True)
    return list(
        {item["name"]: item for featurizer, state in pairs for item in featurizer.list_encodings(state)}.values()
    )


def _build_edge_corpus(graphs: Mapping[str, TextGraph]) -> Corpus:
    """Present the edges of `graphs` as nodes. `holdout` permits missing columns, as in a graph without edges."""
    edge_graphs = {
        name: replace(
            graph,
            ids=pa.nulls(graph.num_edges),
            nodes=graph.edges,
            config=graph.config.model_copy(update={"column_types": get_column_types(graph, "edges"), "holdout": True}),
        )
        for name, graph in graphs.items()
    }
    return Corpus(pa.nulls(sum(graph.num_edges for graph in graphs.values())), edge_graphs)
