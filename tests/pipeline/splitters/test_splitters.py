from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph import SplitRole, compute_pair_keys
from nodelore.pipeline.graph_config import FewShotSplit, FractionSplit
from nodelore.pipeline.read import read
from nodelore.pipeline.rows import Rows
from nodelore.pipeline.splitters.base import Examples
from nodelore.pipeline.splitters.link import LinkSplitter
from nodelore.pipeline.splitters.registry import build_splitter

LINK_SPLITTER = LinkSplitter(val_fraction=0.1, test_fraction=0.2, seed=0, split_count=2)


@pytest.fixture
def graph():
    sources, targets = np.random.default_rng(0).integers(30, size=(2, 200))
    return read(edges={"source": sources, "target": targets})


@pytest.mark.parametrize(
    ("split", "expected_counts"),
    [
        ("fold", [0, 5, 0, 5]),
        (["fold"], [0, 5, 0, 5]),
        ("val", [0, 0, 10, 0]),
        (FractionSplit(), [0, 6, 2, 2]),
        (FewShotSplit(shots=1), [0, 2, 2, 6]),
    ],
)
def test_registry_builds_a_splitter_for_each_setting(split, expected_counts):
    rows = Rows(pa.table({"fold": ["train", "test"] * 5}), "nodes")
    roles = build_splitter(split).assign_roles(Examples(pa.array(range(10)), strata=np.arange(10) % 2, rows=rows))
    assert (roles.dtype, roles.shape) == (np.int8, (1, 10))
    assert np.bincount(roles[0], minlength=4).tolist() == expected_counts


def test_link_roles_match_sampled_splits(graph):
    roles = LINK_SPLITTER.assign_roles(Examples.from_edges(graph))
    keys = compute_pair_keys(graph.sources, graph.targets, graph.num_nodes)
    splits = [LINK_SPLITTER.sample_split(graph, split_index) for split_index in range(2)]
    for split_roles, split in zip(roles, splits, strict=True):
        np.testing.assert_array_equal(split.train_edge_mask, split_roles == SplitRole.TRAIN)
        for role, (positives, negatives) in split.held_out.items():
            np.testing.assert_array_equal(np.isin(keys, positives), split_roles == role)
            assert len(set(negatives) - set(keys)) == len(positives)
    expected = splits[0].train_edge_mask & splits[1].train_edge_mask
    np.testing.assert_array_equal(LINK_SPLITTER.select_visible_edges(graph), expected)


def test_link_takes_the_highest_preset_role_and_self_loops_stay_in_training():
    edges = {"source": [0, 1, 1, 2, 3], "target": [1, 0, 2, 3, 3], "split": ["val", "test", "val", None, "test"]}
    assert LINK_SPLITTER.assign_roles(Examples.from_edges(read(edges=edges))).tolist() == [[3, 3, 2, 1, 1]]


def test_graph_with_too_few_links_or_negatives_is_rejected(graph):
    LINK_SPLITTER.check_graph("cites", graph)
    with pytest.raises(DataError, match='"cites" has 2 linked pairs'):
        LINK_SPLITTER.check_graph("cites", read(edges=[(0, 1), (1, 2)]))
    with pytest.raises(DataError, match="links nearly every pair"):
        replace(LINK_SPLITTER, split_count=1).check_graph("cites", read(edges=[(0, 1), (1, 2), (0, 2)]))
