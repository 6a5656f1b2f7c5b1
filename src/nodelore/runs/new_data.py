"""Reading the input of a prediction: data with a training graph's schema, or another graph with its own classes."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

from nodelore.pipeline.describe import UnknownFieldError
from nodelore.pipeline.errors import ConfigError, DataError, suggest_choice
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.read import read, read_for_prediction
from nodelore.runs.result import RunResult

logger = logging.getLogger(__name__)

NEW_GRAPH_NAME = "new"
"""The value of the `graph` column for a graph that corresponds to no training graph."""


def read_new_data(result: RunResult, name: str | None, source: Any, data: dict[str, Any]) -> tuple[str, TextGraph]:
    """Read the graph to predict for.

    Args:
        result: The trained run.
        name: The training graph whose schema and templates apply, or None to infer it.
        source: A TextGraph or any source of `nodelore.read`. With None and no tables in `data`, the training graph.
        data: `nodes`, `edges` and keys of `GraphConfig`.

    Returns:
        The name of the corresponding training graph or `NEW_GRAPH_NAME`, and the graph.
    """
    graph_configs = result.config.graphs
    data = {key: value for key, value in data.items() if value is not None or key not in ("nodes", "edges")}
    if source is None and result.graphs and data.keys() <= {"classes"}:
        source = result.graphs[name := _select_graph_name(graph_configs, name)]
        if not data:
            return name, source
    elif name is None:
        name = next((key for key, graph in result.graphs.items() if graph is source), None)
    node_source = source if source is not None else data.get("nodes", data.get("path"))
    may_be_unrelated = name is None and node_source is not None and "classes" in data
    is_holdout = isinstance(source, TextGraph) and source.config.holdout
    if (name is None and is_holdout) or (may_be_unrelated and len(graph_configs) > 1):
        return NEW_GRAPH_NAME, _read_unrelated_graph(source, data)
    name = _select_graph_name(graph_configs, name)
    try:
        graph = read_for_prediction(graph_configs[name], source, **data)
    except UnknownFieldError as error:
        if may_be_unrelated:
            return NEW_GRAPH_NAME, _read_unrelated_graph(source, data)
        location = node_source if isinstance(node_source, str | Path) else "The data"
        raise DataError(
            f'{location} lacks a column that the template of graph "{name}" uses. {error} '
            "Add the column, or set text to another template."
        ) from None
    if graph_configs[name].edges and not graph.num_edges:
        logger.warning("The run was trained with edges, and this data has none. Expect lower accuracy.")
    return name, graph


def _select_graph_name(graph_names: Collection[str], name: str | None) -> str:
    if name is None and len(graph_names) > 1:
        raise ConfigError(
            f"This run has several graphs. Give the `name` of one: {', '.join(graph_names)}. "
            "For another graph, give its `classes`."
        )
    if name is not None and name not in graph_names:
        raise ConfigError(f'This run has no graph "{name}". {suggest_choice(name, graph_names)}')
    return name or next(iter(graph_names))


def _read_unrelated_graph(source: Any, data: dict[str, Any]) -> TextGraph:
    """Infer the schema as for training, which excludes a label column from the descriptions."""
    if isinstance(source, TextGraph):
        return read_for_prediction(source.config, source, **data)
    graph = read(source, **{key: value for key, value in data.items() if key != "classes"})
    logger.info("Describing the new graph's nodes as %r", graph.config.text)
    return read_for_prediction(graph.config, graph, classes=data["classes"])
