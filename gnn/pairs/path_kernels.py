"""Enumerates the short typed paths from a node.

An *arc type* is twice an edge type, plus 1 against the edge's direction. A *rule* is the arc types of a path of one or
two arcs, which predicts an arc of another type between the path's ends.
"""

from typing import NamedTuple

import numpy as np

from nodelore.gnn.kernels.cpu.blocks import jit_serial

PATH_FEATURE_COUNT = 8
_MAX_GROUP_SIZE = 200
"""A path is not continued to more nodes of one arc type than this. It would be slow, and say little about each."""


class TypedAdjacency(NamedTuple):
    """The arcs of a graph, in *groups* that have the same source and arc type. All arrays are int64.

    Attributes:
        group_indptr: [nodes + 1]: the groups of each node.
        group_types: [groups]: their arc types.
        indptr: [groups + 1]: the arcs of each group.
        targets: [arcs].
        type_count: The number of arc types.
    """

    group_indptr: np.ndarray
    group_types: np.ndarray
    indptr: np.ndarray
    targets: np.ndarray
    type_count: int


@jit_serial
def _find_rule(graph: TypedAdjacency, first_type: int, second_type: int, rule_count: int) -> int:
    """`second_type` is -1 for one arc. With very many types, some rules share an index."""
    return (first_type * (graph.type_count + 1) + second_type + 1) % rule_count


@jit_serial
def count_rules(graph: TypedAdjacency, sources: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> None:
    """Add to `counts` [2, rules] the paths in `graph` from `sources`, and those that end in their `groups`."""
    is_target = np.zeros(len(graph.group_indptr), np.bool_)
    for index, source in enumerate(sources):
        targets = graph.targets[graph.indptr[groups[index]] : graph.indptr[groups[index] + 1]]
        is_target[targets] = True
        for first in range(graph.group_indptr[source], graph.group_indptr[source + 1]):
            middle_nodes = graph.targets[graph.indptr[first] : graph.indptr[first + 1]]
            rule = _find_rule(graph, graph.group_types[first], -1, counts.shape[1])
            for middle in middle_nodes:
                counts[0, rule] += 1
                counts[1, rule] += is_target[middle]
            for middle in middle_nodes[:: 1 + len(middle_nodes) // _MAX_GROUP_SIZE]:
                for second in range(graph.group_indptr[middle], graph.group_indptr[middle + 1]):
                    if graph.indptr[second + 1] - graph.indptr[second] <= _MAX_GROUP_SIZE:
                        rule = _find_rule(graph, graph.group_types[first], graph.group_types[second], counts.shape[1])
                        for arc in range(graph.indptr[second], graph.indptr[second + 1]):
                            counts[0, rule] += graph.targets[arc] != source
                            counts[1, rule] += is_target[graph.targets[arc]]
        is_target[targets] = False


@jit_serial
def _add_path(sums: np.ndarray, visited: list[int], node: int, confidence: float, share: float) -> None:
    if sums[node, 0] == 0 and sums[node, 3] == 0:
        visited.append(node)
    sums[node, 0] = max(sums[node, 0], confidence)
    sums[node, 1] += confidence
    sums[node, 2] += confidence * share


@jit_serial
def _sum_paths(
    graph: TypedAdjacency, source: int, confidences: np.ndarray, node_groups: np.ndarray, sums: np.ndarray
) -> list[int]:
    """Fill `sums` [nodes, 5] for the paths from `source`, and return the nodes whose rows are not zero."""
    visited, similar_nodes = [0 for _ in range(0)], [0 for _ in range(0)]  # numba infers their item type.
    for first in range(graph.group_indptr[source], graph.group_indptr[source + 1]):
        first_type, first_size = graph.group_types[first], graph.indptr[first + 1] - graph.indptr[first]
        direct_confidence = confidences[_find_rule(graph, first_type, -1, len(confidences))]
        for middle in graph.targets[graph.indptr[first] : graph.indptr[first + 1]]:
            if direct_confidence > 0:
                _add_path(sums, visited, middle, direct_confidence, 1 / first_size)
            for second in range(graph.group_indptr[middle], graph.group_indptr[middle + 1]):
                size = graph.indptr[second + 1] - graph.indptr[second]
                if size > _MAX_GROUP_SIZE:
                    continue
                confidence = confidences[_find_rule(graph, first_type, graph.group_types[second], len(confidences))]
                if confidence > 0:
                    for arc in range(graph.indptr[second], graph.indptr[second + 1]):
                        _add_path(sums, visited, graph.targets[arc], confidence, 1 / np.sqrt(first_size * size))
                if graph.group_types[second] == first_type ^ 1:  # These nodes have the same arc as the source.
                    for node in graph.targets[graph.indptr[second] : graph.indptr[second + 1]]:
                        if node != source and node_groups[node] >= 0:
                            if sums[node, 4] == 0:
                                similar_nodes.append(node)
                            sums[node, 4] += 1 / np.sqrt(first_size * size)
    total = 1.0
    for node in similar_nodes:
        total += sums[node, 4] ** 2
    for node in similar_nodes:  # Collaborative filtering: the targets of the nodes that resemble the source.
        targets = graph.targets[graph.indptr[node_groups[node]] : graph.indptr[node_groups[node] + 1]]
        if len(targets) <= _MAX_GROUP_SIZE:
            for target in targets:
                if sums[target, 0] == 0 and sums[target, 3] == 0:
                    visited.append(target)
                sums[target, 3] += sums[node, 4] ** 2 / (total * np.sqrt(len(targets)))
        sums[node, 4] = 0
    return visited


@jit_serial
def project_path_features(
    graph: TypedAdjacency,
    confidences: np.ndarray,
    node_groups: np.ndarray,
    sources: np.ndarray,
    indptr: np.ndarray,
    candidates: np.ndarray,
    projection: np.ndarray,
) -> np.ndarray:
    """Return the path features of candidate arcs of one type, times `projection`.

    Args:
        graph: The known arcs.
        confidences: float32 [rules]: the precision of each rule for the arc type.
        node_groups: [nodes]: each node's group of the arc type, or -1.
        sources: [queries].
        indptr: [queries + 1]: the rows of the result for each source.
        candidates: The target of each row. If it is empty, each source has one row per node.
        projection: float32 [PATH_FEATURE_COUNT, outputs].
    """
    sums = np.zeros((len(node_groups), 5), np.float32)
    result = np.zeros((indptr[-1], projection.shape[1]), np.float32)
    for index, source in enumerate(sources):
        visited = _sum_paths(graph, source, confidences, node_groups, sums)
        for offset in range(indptr[index + 1] - indptr[index] if len(candidates) else len(visited)):
            node = candidates[indptr[index] + offset] if len(candidates) else visited[offset]
            row = indptr[index] + (offset if len(candidates) else node)
            for column in range(4):  # Two roots of each sum let a linear model fit a concave function of it.
                root = np.sqrt(np.sqrt(sums[node, column]))
                for output in range(projection.shape[1]):
                    result[row, output] += root * projection[column, output]
                    result[row, output] += np.sqrt(root) * projection[column + 4, output]
        for node in visited:
            sums[node, :4] = 0
    return result
