"""Resolution of `auto` in the `features` section."""

from collections.abc import Mapping, Sequence

from nodelore.featurizers.base import Embedder, Featurizer
from nodelore.featurizers.column_matrix import find_shared_types
from nodelore.featurizers.config import FeaturesConfig
from nodelore.featurizers.numbers import VectorColumn
from nodelore.featurizers.sentence import SentenceEmbedder
from nodelore.featurizers.sparse_text import Tfidf
from nodelore.featurizers.tabular import build_typed_featurizers
from nodelore.pipeline.column_types import ColumnTypes, list_node_fields
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.rows import normalize_name
from nodelore.pipeline.templates import build_default_template, list_fields


def resolve_defaults(config: FeaturesConfig, graphs: Mapping[str, TextGraph]) -> FeaturesConfig:
    """Replace each `auto` in `config` with the typed columns that all `graphs` have, and features of any free text."""
    column_types = find_shared_types(graphs, "nodes")
    typed: tuple[Featurizer, ...] = (
        *(VectorColumn(name=name) for name, column_type in column_types.items() if column_type == "vector"),
        *build_typed_featurizers(column_types),
    )
    textless_graphs = [name for name, graph in graphs.items() if graph.config.text == ""]
    if textless_graphs and len(graphs) > 1 and not typed and config.wide == config.deep == "auto":
        raise ConfigError(
            f'Graph "{textless_graphs[0]}" has no text, and no numeric column in common with the other graphs, so it '
            "would have no features. Set its `text` template, or train it alone."
        )
    needs_text = not typed or any(_needs_text_features(graph, column_types) for graph in graphs.values())
    wide = ((Tfidf(), *typed) if needs_text else typed) if config.wide == "auto" else config.wide
    deep = ((SentenceEmbedder(), *typed) if needs_text else typed) if config.deep == "auto" else config.deep
    edge_fields = [name for graph in graphs.values() for name in list_fields(graph.config.edge_text or "")]
    edge = config.edge if any(graph.config.edge_text for graph in graphs.values()) else ()
    if edge == "auto":
        embedder = next((featurizer for featurizer in deep if isinstance(featurizer, Embedder)), SentenceEmbedder())
        edge = (embedder,) if _has_free_text(edge_fields, find_shared_types(graphs, "edges")) else ()
    return config.model_copy(update={"wide": wide, "deep": deep, "edge": edge})


def _needs_text_features(graph: TextGraph, column_types: ColumnTypes) -> bool:
    """Return whether the descriptions of `graph` add to the columns in `column_types`, or are matched with classes."""
    config = graph.config
    if config.text is None:
        config = config.model_copy(update={"text": build_default_template(graph.nodes)})
    fields = list_node_fields(config)
    return bool(fields) and (config.holdout or any(config.classes.values()) or _has_free_text(fields, column_types))


def _has_free_text(fields: Sequence[str], column_types: ColumnTypes) -> bool:
    typed_keys = {
        normalize_name(name) for name, value in column_types.items() if value in ("number", "category", "time")
    }
    return not typed_keys.issuperset(map(normalize_name, fields))
