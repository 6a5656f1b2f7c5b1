"""Graphs from DGL, PyTorch Geometric and NetworkX."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nodelore.pipeline.direction import declare_direction
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph_config import EdgeKind, GraphConfig
from nodelore.pipeline.optional import import_dgl
from nodelore.pipeline.readers.arrays import build_rows, build_tables
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import translate_parse_errors
from nodelore.pipeline.readers.frames import get_class_packages
from nodelore.pipeline.readers.graph_collections import attach_graph_rows
from nodelore.pipeline.readers.kinds import join_kinds
from nodelore.pipeline.readers.normalization import rekey_tables
from nodelore.pipeline.readers.records import build_column, build_table
from nodelore.pipeline.rows import Rows, Tables

log = logging.getLogger(__name__)

_COLUMN_NAMES = {
    **dict.fromkeys(("x", "feat", "feature", "edge_attr"), "features"),
    **dict.fromkeys(("y", "labels", "edge_label"), "label"),
    "edge_weight": "weight",
    **dict.fromkeys(("edge_type", "etype"), "type"),
    "batch": "part",
}


class GraphObjectReader:
    """A graph in memory. A list or dataset of graphs becomes one graph with one part for each."""

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Recognize `source`, or its first item, by the package of its class, if `options` requests a graph."""
        with translate_parse_errors(f"The {type(source).__name__}", "a graph"):
            if options.target != "graph":
                return False
            graph = source[0] if _is_collection(source) else source
            graph = graph[0] if isinstance(graph, tuple) and graph else graph
            return not get_class_packages(graph).isdisjoint(("dgl", "torch_geometric", "networkx"))

    def read_tables(self, source: Any, options: ReadOptions) -> Tables:
        """Convert `source`. An attribute that `options.config` names keeps its name."""
        with translate_parse_errors(f"The {type(source).__name__}", "a graph"):
            graphs = [source[index] for index in range(len(source))] if _is_collection(source) else [source]
            labels = None
            if isinstance(graphs[0], tuple):
                graphs, labels = [item[0] for item in graphs], _stack_values([item[1] for item in graphs])
            if "dgl" in (packages := get_class_packages(graphs[0])):
                tables = _convert_dgl(graphs, "the DGL graph", options.config)
            elif "torch_geometric" in packages:
                tables = _convert_pyg(graphs, "the PyG graph", options.config)
            elif _is_collection(source) or options.config.labels_on == "graphs":
                tables = _convert_networkx_graphs(graphs, "the NetworkX graphs")
            else:
                tables = convert_networkx(source, "the NetworkX graph")
            if labels is not None or (options.config.labels_on == "graphs" and not tables.graphs):
                columns = {} if labels is None else {"label": labels}
                tables = attach_graph_rows(tables, len(graphs), columns, "the list")
        return rekey_tables(tables, options.config.id)


def _is_collection(source: Any) -> bool:
    """Return whether `source` is a non-empty list, tuple or dataset."""
    is_dataset = any(base.__name__.endswith("Dataset") for base in type(source).__mro__)
    return (is_dataset or isinstance(source, list | tuple)) and len(source) > 0


def convert_networkx(graph: Any, name: str) -> Tables:
    """Convert a NetworkX `graph`, called `name` in error messages."""
    edges = list(graph.edges(data=True))
    sources, targets, attributes = ([edge[index] for edge in edges] for index in range(3))
    tables = Tables(
        Rows(_build_attribute_table({"id": list(graph)}, list(graph.nodes.values())), f"the nodes of {name}"),
        Rows(_build_attribute_table({"source": sources, "target": targets}, attributes), f"the edges of {name}"),
    )
    return declare_direction(tables, graph.is_directed())


def _convert_networkx_graphs(graphs: list[Any], name: str) -> Tables:
    """A node's id becomes GRAPH_INDEX/NODE. The attributes in each `graph.graph` form the graph table."""
    nodes = [(index, node, data) for index, graph in enumerate(graphs) for node, data in graph.nodes.items()]
    edges: list[Any] = [(index, *edge) for index, graph in enumerate(graphs) for edge in graph.edges(data=True)]
    node_keys: dict[str, list[Any]] = {
        "id": [f"{index}/{node}" for index, node, _ in nodes],
        "part": [index for index, _, _ in nodes],
    }
    edge_keys = {key: [f"{edge[0]}/{edge[end]}" for edge in edges] for end, key in enumerate(("source", "target"), 1)}
    table = _build_attribute_table({"id": list(range(len(graphs)))}, [graph.graph for graph in graphs])
    tables = Tables(
        Rows(_build_attribute_table(node_keys, [data for _, _, data in nodes]), f"the nodes of {name}"),
        Rows(_build_attribute_table(edge_keys, [edge[3] for edge in edges]), f"the edges of {name}"),
        parts_column="part",
        graphs=Rows(table, name) if table.num_columns > 1 else None,
    )
    return declare_direction(tables, [graphs[edge[0]].is_directed() for edge in edges])


def _stack_values(values: list[Any]) -> np.ndarray:
    """Stack one scalar or tensor per graph into [graphs, items]."""
    arrays = (_to_array(value) if "torch" in get_class_packages(value) else value for value in values)
    return np.stack([np.ravel(array) for array in arrays])


def _build_attribute_table(keys: dict[str, list[Any]], attributes: list[Mapping[Any, Any]]) -> pa.Table:
    table = build_table(attributes)
    # A tuple, as in a grid graph, is one id and not a list.
    ids = {
        name: build_column([str(node) if isinstance(node, tuple) else node for node in nodes])
        for name, nodes in keys.items()
    }
    return pa.table(ids | {f"{name}_attribute" if name in ids else name: table[name] for name in table.column_names})


def read_dgl_file(path: Path, options: ReadOptions) -> Tables:
    """Read the output of `dgl.save_graphs` at `path`. An attribute that `options.config` names keeps its name."""
    dgl = import_dgl()
    try:
        graphs, graph_labels = dgl.load_graphs(str(path))
    except dgl.DGLError:
        raise ValueError("dgl.load_graphs does not recognize the format") from None
    tables, config = _convert_dgl(graphs, str(path), options.config), options.config
    has_labels = (graphs[0].ndata.keys() | graphs[0].edata.keys()) & {"label", "labels"}
    if config.labels_on == "graphs" or (graph_labels and len(graphs) > 1 and not has_labels):
        columns = {"label" if key == "glabel" else key: values for key, values in graph_labels.items()}
        return attach_graph_rows(tables, len(graphs), _convert_attributes(columns, config), str(path))
    return tables


def _convert_dgl(graphs: list[Any], name: str, config: GraphConfig) -> Tables:
    graph = graphs[0] if len(graphs) == 1 else import_dgl().batch(graphs)
    nodes = {}
    for kind in graph.ntypes:
        columns = _convert_attributes(graph.nodes[kind].data, config)
        if graph.batch_size > 1:
            columns["part"] = np.repeat(np.arange(graph.batch_size), _to_array(graph.batch_num_nodes(kind)))
        nodes[kind] = graph.num_nodes(kind), columns
    edges = {
        triple: (list(map(_to_array, graph.edges(etype=triple))), _convert_attributes(graph.edges[triple].data, config))
        for triple in graph.canonical_etypes
    }
    return _join_stores(name, nodes, edges)


def _convert_pyg(graphs: list[Any], name: str, config: GraphConfig) -> Tables:
    from torch_geometric.data import Batch

    data = graphs[0] if len(graphs) == 1 else Batch.from_data_list(graphs)
    nodes, edges, has_graph_labels = {}, {}, config.labels_on == "graphs"
    for store in data.node_stores:
        if not store.num_nodes:
            raise DataError(f"{name} has no node count. Set its x or num_nodes.")
        if "y" in store and not store.is_node_attr("y") and not len(store["y"]) == data.num_edges != len(graphs):
            has_graph_labels = True
        skipped_keys = ("ptr", "y") if has_graph_labels else ("ptr",)
        columns = _convert_attributes(
            {key: store[key] for key in store.node_attrs() if key not in skipped_keys}, config
        )
        nodes[store._key or "node"] = store.num_nodes, columns
    for store in data.edge_stores:
        if "adj_t" in store and "edge_index" not in store:
            raise DataError(f"{name} has adj_t but no edge_index. Load it without the ToSparseTensor transform.")
        edge_index = _to_array(store["edge_index"]) if "edge_index" in store else np.empty((2, 0), np.int64)
        attributes = {
            key: store[key]
            for key in store.edge_attrs()
            if not key.endswith("index")
            and not (has_graph_labels and key == "y")
            and len(store[key]) == edge_index.shape[1]
        }
        if "edge_label_index" in store:  # edge_label belongs to these pairs, even if their count equals the edges'.
            attributes.pop("edge_label", None)
            log.warning(
                "%s has edge_label_index, as from RandomLinkSplit. Those pairs and their edge_label are ignored, and "
                "only edge_index is read. Pass the graph from before the split, and set task: link.",
                name,
            )
        for key in ("pos_edge_label", "neg_edge_label"):
            if f"{key}_index" in store:
                attributes.pop(key, None)
                log.warning("%s: the pairs in %s_index are ignored, and only edge_index is read.", name, key)
        edges[store._key or ("node", "edge", "node")] = edge_index, _convert_attributes(attributes, config)
    tables = _join_stores(name, nodes, edges)
    if not has_graph_labels:
        return tables
    graph_count, columns = getattr(data, "num_graphs", 1), dict[str, Any]()
    if label_key := next((key for key in (config.label, "y") if key and key in data), None):
        columns[config.label or "label"] = _stack_values([data[label_key]]).reshape(graph_count, -1)
    if isinstance(roles := getattr(data, "split", None), list):
        columns["split"] = pa.array(roles)
    return attach_graph_rows(tables, graph_count, columns, name)


def _join_stores(
    name: str, nodes: dict[str, tuple[int, dict[str, Any]]], edges: dict[tuple[str, str, str], Any]
) -> Tables:
    """Join each node type's count and columns with each edge type's edge index and columns."""
    if len(nodes) == 1 and len(edges) == 1:
        [(node_count, node_columns)], [(edge_index, edge_columns)] = nodes.values(), edges.values()
        return build_tables(name, node_count, edge_index, node_columns, edge_columns)
    node_tables = {
        kind: (build_rows({"id": np.arange(node_count)} | columns, f"the {kind} nodes of {name}"), "id")
        for kind, (node_count, columns) in nodes.items()
    }
    edge_tables = [
        (
            relation,
            build_rows({"source": edge_index[0], "target": edge_index[1]} | columns, f"the {relation} edges of {name}"),
            EdgeKind(source_kind=source, target_kind=target),
        )
        for (source, relation, target), (edge_index, columns) in edges.items()
    ]
    return join_kinds(node_tables, edge_tables)


def _convert_attributes(attributes: Mapping[str, Any], config: GraphConfig) -> dict[str, Any]:
    """Rename attributes to the default column names unless `config` names them. Drop internal ones such as _ID."""
    configured_names = (config.label, config.weight, config.type, config.parts)
    columns = {}
    for key, values in attributes.items():
        if not key.startswith("_") and key not in ("n_id", "e_id", "stopping_mask"):
            name = (
                key if key in configured_names or _COLUMN_NAMES.get(key) in attributes else _COLUMN_NAMES.get(key, key)
            )
            array = _to_array(values)
            is_scalar = isinstance(array, np.ndarray) and array.shape[1:] == (1,) and name != "features"
            columns["id_attribute" if name == "id" else name] = array[:, 0] if is_scalar else array
    return columns


def _to_array(values: Any) -> Any:
    if "torch" not in get_class_packages(values):
        return values if isinstance(values, np.ndarray) else build_column(values)
    values = values.detach().cpu().to_dense()
    return (values.float() if values.is_floating_point() else values).numpy()
