"""Subgraph extraction. Each function takes the `GraphData` of a whole graph."""

from dataclasses import replace

import numpy as np

from nodelore.gnn.graph.adjacency import Adjacency
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.graph.receptive_field import ReceptiveField, find_hop_frontiers


def select_k_hop_subgraph(data: GraphData, output_nodes: np.ndarray, hop_count: int | None) -> GraphData:
    """Restrict a graph to the nodes that affect some outputs. A network then returns one row per output node.

    Args:
        data: The whole graph.
        output_nodes: Distinct node indices of shape [num_outputs].
        hop_count: The radius of the model's receptive field. None computes every node and selects the outputs last.
    """
    topology = data.topology
    if hop_count is None:
        return replace(data, output_index=topology.to_tensor(output_nodes))
    frontiers = find_hop_frontiers(topology, output_nodes, hop_count)
    nodes = topology.to_tensor(np.concatenate(frontiers).astype(np.int64))
    field = ReceptiveField(topology, nodes, tuple(np.cumsum([len(frontier) for frontier in frontiers]).tolist()))
    deep = tuple(block.select_rows(nodes) for block in data.deep)
    return replace(data, adjacency=replace(data.adjacency, receptive_field=field), deep=deep)


def select_edges(data: GraphData, edges: np.ndarray) -> GraphData:
    """Keep all nodes of `data` and only the input edges at the indices `edges`, with unchanged weights."""
    return _replace_edges(data, data.num_nodes, edges, data.topology.sources[edges], data.topology.targets[edges])


def select_subgraph(
    data: GraphData, nodes: np.ndarray, edges: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> GraphData:
    """Extract a relabelled subgraph, whose weights keep the scale of the whole graph.

    Args:
        data: The whole graph.
        nodes: int64 indices of the nodes to keep, in their new order.
        edges: Indices of the input edges to keep.
        sources: The source of each of `edges`, as an index into `nodes`.
        targets: The target of each of `edges`, likewise.
    """
    rows = data.topology.to_tensor(nodes)
    data = data.map_node_blocks(lambda block: block.select_rows(rows))
    return _replace_edges(data, len(nodes), edges, sources, targets)


def _replace_edges(
    data: GraphData, num_nodes: int, edges: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> GraphData:
    weights = None if data.edge_weights.values is None else data.edge_weights.values[edges]
    mask = None if data.topology.undirected_mask is None else data.topology.undirected_mask[edges]
    return replace(
        data,
        adjacency=Adjacency.from_edges(num_nodes, sources, targets, weights, data.device, data.edge_weights.unit, mask),
        edge=tuple(block.select_rows(data.topology.to_tensor(edges)) for block in data.edge),
    )
