"""A split of a graph whose edges have times, for link and edge tasks."""

from dataclasses import dataclass

import numpy as np

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.pairs.edges import Edges
from nodelore.gnn.pairs.snapshots import Snapshots, choose_snapshot_times
from nodelore.gnn.pairs.state import read_state, write_state
from nodelore.gnn.tasks.base import GraphSplit, Task
from nodelore.pipeline.graph import TextGraph


@dataclass(frozen=True, kw_only=True)
class TimedSplit(GraphSplit):
    """A split with the `snapshots` of its `data`."""

    snapshots: Snapshots


def add_snapshots(
    task: Task, split: GraphSplit, is_train: np.ndarray, edge_mask: np.ndarray | slice = slice(None)
) -> GraphSplit:
    """Return `split` as a `TimedSplit` if its edges have times.

    Args:
        task: Its state gets the snapshot times of the first split.
        split: The split.
        is_train: bool [edges]: the training edges.
        edge_mask: The edges of the graph that `split.data` has.
    """
    if split.graph.edge_times is None:
        return split
    times = Edges.from_graph(split.graph).times
    snapshot_times = choose_snapshot_times(times, is_train)
    if not read_state(task.state, "snapshots", split.name):
        write_state(task.state, "snapshots", {"times": snapshot_times}, split.name)
    return TimedSplit(**vars(split), snapshots=Snapshots(split.data, times[edge_mask], snapshot_times))


def restore_snapshots(task: Task, name: str, graph: TextGraph, data: GraphData) -> Snapshots:
    """Return the snapshots of `graph` and its `data` at the times that `task` stored for the graph `name`.

    A task without times has one snapshot, at inf, which is the whole graph.
    """
    tensors = read_state(task.state, "snapshots", name)
    return Snapshots(data, Edges.from_graph(graph).times, tensors["times"].numpy() if tensors else np.array([np.inf]))
