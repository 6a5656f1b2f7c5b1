import numpy as np

from nodelore.gnn.config import LinkTaskConfig
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.read import read_pairs
from nodelore.pipeline.splitters.base import Examples
from tests.gnn.graphs import build_graph


def assign_roles(graph):
    return LinkTaskConfig().spec.splitter.assign_roles(Examples.from_edges(graph))[0]


def test_the_latest_edges_are_held_out_even_if_every_pair_is_linked():
    sources = np.arange(200) % 3
    graph = build_graph(3, sources, (sources + 1) % 3, edge_columns={"time": np.arange(200)})
    assert assign_roles(graph).tolist() == [SplitRole.TRAIN] * 170 + [SplitRole.VAL] * 10 + [SplitRole.TEST] * 20
    LinkTaskConfig().spec.splitter.check_graph("graph", graph)


def test_a_split_column_holds_out_the_simultaneous_and_later_edges_of_a_link():
    columns = {"time": [1, 2, 2, 3, 3], "split": ["train", "test", "train", "train", "train"]}
    roles = assign_roles(build_graph(4, [0, 0, 1, 0, 2], [1, 1, 0, 1, 3], edge_columns=columns))
    assert [SplitRole(role).name for role in roles] == ["TRAIN", "TEST", "TEST", "TEST", "TRAIN"]


def test_pairs_carry_their_times_and_types():
    columns = {"timestamp": ["2024-01-01", "2024-01-02"], "relation": ["likes", "knows"]}
    graph = build_graph(3, [0, 1], [1, 2], edge_columns=columns, type="relation")
    pairs = read_pairs({"source": ["n0"], "target": ["n2"], "time": ["2024-01-02"], "type": ["knows"]}, graph)
    assert pairs["times"].tolist() == [graph.edge_times[1]]
    assert pairs["types"].to_pylist() == ["knows"]
