"""The substructures and nodes behind the prediction for a graph.

Contributions are in units of the predicted class's probability, or of the numeric label. A Wide contribution is the
change when one feature is removed from the graph's bag. A Deep contribution is a node's embedding times its gradient.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.sparse import csr_array

from nodelore.gnn.models.network import Network
from nodelore.gnn.substructures.bag import Bags
from nodelore.gnn.tasks.graph_ensemble import GraphEnsemble
from nodelore.gnn.tasks.graph_head import GraphBatch
from nodelore.pipeline.substructures import Occurrences, get_column, get_row_graphs, iter_occurrences

_MAX_OCCLUDED_FEATURES = 256
"""Per graph, for each of the counts and the descriptors. The counts that are most frequent in training come first."""
_MAX_NAMED_NEIGHBOURS = 6


def explain_batches(
    ensemble: GraphEnsemble,
    networks: Sequence[Network],
    network_weights: Sequence[float],
    batches: Iterable[GraphBatch],
    output_indices: np.ndarray,
    top: int,
) -> pa.Table:
    """Return `wide_share`, `deep_share`, `substructures` and `nodes` for each graph of `batches`.

    Args:
        ensemble: The Wide model and the collection.
        networks: One per seed.
        network_weights: The weight of each network in its ensemble.
        batches: The graphs to explain.
        output_indices: The output to explain, for every graph of the collection.
        top: The maximum number of substructures and of nodes per graph.
    """
    explainer, records = _WideExplainer(ensemble), []
    graph, unit, wide_weight = ensemble.graph, ensemble.task.objective.output_unit, 1 - np.mean(network_weights)
    is_signed = ensemble.task.objective.has_signed_contributions
    for batch in batches:
        deep_scores = np.mean(
            [
                weight * _attribute_nodes(ensemble, network, batch, output_indices[batch.rows])
                for network, weight in zip(networks, network_weights, strict=True)
            ],
            axis=0,
        )
        batch_nodes = np.flatnonzero(np.isin(get_row_graphs(graph, "nodes"), batch.rows))
        for row in batch.rows:
            nodes = explainer.select_rows("nodes", row)
            node_scores = unit * deep_scores[np.searchsorted(batch_nodes, nodes)]
            deep_total, features = np.abs(node_scores).sum(), explainer.list_features(row, output_indices[row])
            scores = unit * wide_weight * np.array([score for score, _, _ in features])
            for score, (_, _, roots) in zip(scores, features, strict=True):
                np.add.at(node_scores, np.searchsorted(nodes, roots), score / max(1, len(roots)))
            wide_share = float(np.abs(scores).sum() / max(np.abs(scores).sum() + deep_total, 1e-12))
            substructures = [
                explainer.describe_feature(*features[index][1:]) | {"contribution": scores[index]}
                for index in _select_top(scores, top, is_signed)
            ]
            top_nodes = [
                {"id": graph.ids[nodes[index]].as_py(), "contribution": node_scores[index]}
                for index in _select_top(node_scores, top, is_signed)
            ]
            records.append((wide_share, 1 - wide_share, substructures, top_nodes))
    substructure_fields = {"substructure": pa.string(), "contribution": pa.float64(), "nodes": pa.list_(graph.ids.type)}
    schema = pa.schema(
        dict.fromkeys(("wide_share", "deep_share"), pa.float64())
        | {"substructures": pa.list_(pa.struct(substructure_fields))}
        | {"nodes": pa.list_(pa.struct({"id": graph.ids.type, "contribution": pa.float64()}))}
    )
    return pa.Table.from_pylist([dict(zip(schema.names, record, strict=True)) for record in records], schema)


def _select_top(scores: np.ndarray, top: int, is_signed: bool) -> np.ndarray:
    magnitudes = np.abs(scores) if is_signed else scores
    indices = np.argsort(-magnitudes, kind="stable")[:top]
    return indices[magnitudes[indices] > 0]


def _attribute_nodes(ensemble: GraphEnsemble, network: Network, batch: GraphBatch, outputs: np.ndarray) -> np.ndarray:
    """Return each node's contribution to the estimate at the index `outputs` of its graph."""
    embeddings = batch.embed_nodes(network).requires_grad_()
    with torch.enable_grad():
        logits = ensemble.task.label_encoder.mask_logits(
            ensemble.name, network.head(batch.pool_nodes(network, embeddings))
        )
        [gradient] = torch.autograd.grad(
            ensemble.to_estimates(logits)[np.arange(len(outputs)), outputs].sum(), embeddings
        )
    return (gradient * embeddings).sum(1).cpu().numpy()


class _WideExplainer:
    """Occludes the features of one graph at a time, and names them after an occurrence in that graph."""

    def __init__(self, ensemble: GraphEnsemble) -> None:
        self._ensemble, self._graph = ensemble, ensemble.graph
        self._adjacency, self._indices = self._graph.build_undirected_adjacency(), {}
        for table_name in ("nodes", "edges", "graphs"):
            order = np.argsort(row_graphs := get_row_graphs(self._graph, table_name), kind="stable")
            self._indices[table_name] = order, row_graphs[order]
        self._occurrences: list[tuple[Occurrences, np.ndarray]] = []
        self._label_column: str | None = None
        if ensemble.wide:
            space = ensemble.wide.space
            occurrences = iter_occurrences(self._graph, space.discrete_columns)
            self._occurrences = [(item, space.find_columns(item.keys)) for item in occurrences]
            self._label_column = next(iter(space.discrete_columns["nodes"]), None)

    def select_rows(self, table_name: str, graph_row: int) -> np.ndarray:
        """Return the ascending indices of the rows of the table `table_name` that belong to the graph `graph_row`."""
        order, sorted_graphs = self._indices[table_name]
        return order[slice(*np.searchsorted(sorted_graphs, np.array([graph_row, graph_row + 1], sorted_graphs.dtype)))]

    def list_features(self, graph_row: int, output: int) -> list[tuple[float, Any, np.ndarray]]:
        """Return the effect on `output`, the source and the root nodes of each feature of the graph `graph_row`."""
        if not (wide := self._ensemble.wide):
            return []
        bag = self._ensemble.bags.select_rows(slice(graph_row, graph_row + 1))
        columns = np.sort(bag.counts.indices)[:_MAX_OCCLUDED_FEATURES]
        names = wide.space.list_descriptor_names()[:_MAX_OCCLUDED_FEATURES]
        occluded = self._ensemble.predict_wide(_occlude_features(bag, columns, len(names)))
        effects = (self._ensemble.wide_estimates[graph_row, output] - occluded[:, output]).tolist()
        sources = {column: source for column, *source in self._iter_sources(graph_row)}
        features: list[Any] = [sources[column] for column in columns] + [
            (name, np.empty(0, np.int64)) for name in names
        ]
        return [(effect, source, roots) for effect, (source, roots) in zip(effects, features, strict=True)]

    def _iter_sources(self, graph_row: int) -> Iterator[tuple[int, tuple[Occurrences, int], np.ndarray]]:
        for occurrences, all_columns in self._occurrences:
            rows = self.select_rows(occurrences.table_name, graph_row)
            for column in np.unique(columns := all_columns[rows]):
                roots = matches = rows[columns == column]
                if occurrences.table_name == "edges":
                    roots = np.append(self._graph.sources[matches], self._graph.targets[matches])
                yield column, (occurrences, matches[0]), roots[:0] if occurrences.table_name == "graphs" else roots

    def describe_feature(self, source: Any, roots: np.ndarray) -> dict[str, Any]:
        """Return the name of the feature from `source`, and the ids of its `roots` or of its first subtree's nodes."""
        if isinstance(source, str):
            return {"substructure": source, "nodes": []}
        occurrences, row = source
        if occurrences.column_name:
            name = self._format_value(occurrences.table_name, occurrences.column_name, row)
            return {"substructure": name, "nodes": self._graph.ids.take(np.unique(roots)).to_pylist()}
        nodes = np.array([row])
        for _ in range(occurrences.radius):
            nodes = np.union1d(nodes, self._adjacency[nodes].indices)
        assert self._ensemble.wide
        names = self._ensemble.wide.space.discrete_columns["nodes"][: 1 if occurrences.is_coarse else None]
        name = ", ".join(self._format_value("nodes", column_name, row) for column_name in names) or "a node"
        if occurrences.radius:
            neighbours = self._adjacency[[row]].indices[:_MAX_NAMED_NEIGHBOURS]
            labels = get_column(self._graph, "nodes", self._label_column or "").take(neighbours).to_pylist()
            listing = f"; neighbours: {', '.join(sorted(f'{label!s:.40}' for label in labels))}" if names else ""
            name = f"radius {occurrences.radius} around {name}{listing}"
        return {"substructure": name, "nodes": self._graph.ids.take(nodes).to_pylist()}

    def _format_value(self, table_name: str, column_name: str, row: int) -> str:
        return f"{column_name} = {get_column(self._graph, table_name, column_name)[row].as_py()!s:.60}"


def _occlude_features(bag: Bags, columns: np.ndarray, descriptor_count: int) -> Bags:
    """Return copies of `bag`, each without one of its count `columns`, or of its first `descriptor_count` values."""
    copies = bag.select_rows(np.zeros(len(columns) + descriptor_count, np.int64))
    values = bag.counts[:, columns].toarray()[0]
    removed = csr_array((values, (np.arange(len(columns)), columns)), shape=copies.counts.shape)
    copies.descriptors[len(columns) + np.arange(descriptor_count), np.arange(descriptor_count)] = np.nan
    return Bags(copies.counts - removed, copies.totals - removed.sum(axis=1), copies.descriptors)
