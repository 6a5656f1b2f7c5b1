"""Baselines that remove one component from a config: the graph, or the language models."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from nodelore.featurizers.base import Embedder
from nodelore.featurizers.config import deduplicate_featurizers
from nodelore.featurizers.language_model import LanguageModelFeaturizer
from nodelore.featurizers.sparse_text import Tfidf
from nodelore.gnn.models.config import MlpConfig
from nodelore.pipeline.describe import uses_edge_fields
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.runs.config import RunConfig

_LLM_FEATURIZERS = (Embedder, LanguageModelFeaturizer)  # A plug-in is assumed to use a language model.
_TEMPLATE_FIELD = re.compile(r"\{\{|\}\}|\{[^{}]+\}")


@dataclass(frozen=True)
class Ablation:
    """A component and its removal. The functions take a config whose featurizers and templates are resolved."""

    baseline_name: str
    component_name: str
    uses_component: Callable[[RunConfig], bool]
    remove_component: Callable[[RunConfig], RunConfig]
    section: str
    """The config section that the baseline changes."""
    replacement_name: str
    """The value of `section` in the baseline's cell name."""


def uses_graph(config: RunConfig) -> bool:
    ignores_edges = config.model.type == "mlp" and not (config.model.gamma or config.model.class_prior)
    return not ignores_edges or any(map(uses_edge_fields, config.graphs.values()))


def remove_graph(config: RunConfig) -> RunConfig:
    """Return the config of an MLP on the Wide and Deep features of descriptions that mention no neighbour."""
    return config.model_copy(
        update={
            "graphs": {name: _remove_edge_fields(graph) for name, graph in config.graphs.items()},
            "model": MlpConfig(hidden=config.model.hidden, wide_in_deep=True),
            "preset": None,
            "start_from": None,
        }
    )


def _remove_edge_fields(graph: GraphConfig) -> GraphConfig:
    def filter_template(template: str | None) -> str | None:
        return template and _TEMPLATE_FIELD.sub(
            lambda match: "" if uses_edge_fields(GraphConfig(text=match[0])) else match[0], template
        )

    nodes = graph.nodes
    if isinstance(nodes, dict):
        nodes = {name: kind.model_copy(update={"text": filter_template(kind.text)}) for name, kind in nodes.items()}
    return graph.model_copy(update={"text": filter_template(graph.text), "nodes": nodes})


def uses_llm(config: RunConfig) -> bool:
    return any(
        isinstance(featurizer, _LLM_FEATURIZERS)
        for part in ("wide", "deep", "edge")
        for featurizer in config.features.get_featurizers(part)
    )


def remove_llm(config: RunConfig) -> RunConfig:
    """Replace each language model with TF-IDF. Edge descriptions require a language model, so they are dropped."""
    parts = {
        part: tuple(
            deduplicate_featurizers(
                [
                    Tfidf() if isinstance(featurizer, _LLM_FEATURIZERS) else featurizer
                    for featurizer in config.features.get_featurizers(part)
                ]
            )
        )
        for part in ("wide", "deep")
    }
    features = config.features.model_copy(update={**parts, "edge": ()})
    return config.model_copy(update={"features": features, "start_from": None})


ABLATIONS = (
    Ablation("no graph", "the graph", uses_graph, remove_graph, "model", "mlp"),
    Ablation("no LLM", "LLM features", uses_llm, remove_llm, "features", "tfidf"),
)
