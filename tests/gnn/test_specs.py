import subprocess
import sys
from typing import get_args

import numpy as np
import pytest

from nodelore.gnn.config import AnyTask, LinkTaskConfig, NodeTaskConfig
from nodelore.gnn.specs import infer_task_name
from nodelore.gnn.tasks.bound import BoundPredictor
from nodelore.gnn.tasks.registry import TASKS
from nodelore.pipeline.graph import SplitRole, compute_pair_keys
from tests.gnn.graphs import build_community_graph, build_graph


def test_config_and_specs_do_not_import_torch():
    script = "import sys, nodelore.gnn.config as c; c.LinkTaskConfig().spec; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("config_type", get_args(AnyTask))
def test_a_predictor_implements_exactly_the_operations_of_its_spec(config_type):
    config = config_type()
    predictor_type = TASKS[config.type].predictor_type
    assert config.spec.name == config.type
    for operation, method in {
        "explain": "explain_graphs" if config.spec.batches_graphs else "explain",
        "embed_graphs": "embed_graphs",
        "score_pairs": "score_pairs",
        "recommend": "recommend_links",
    }.items():
        is_implemented = getattr(predictor_type, method) is not getattr(BoundPredictor, method)
        assert is_implemented == (operation in config.spec.operations)


def test_task_name_is_inferred_from_the_labels_and_edges():
    edges, labels = (range(30), range(1, 31)), ["x", "y"] * 15
    assert infer_task_name(build_community_graph()[0]) == "node"
    assert infer_task_name(build_graph(31, *edges, edge_columns={"kind": labels}, label="kind")) == "edge"
    assert infer_task_name(build_graph(31, *edges)) == "link"


def test_removing_test_examples_erases_only_the_test_labels():
    graph, _ = build_community_graph()
    labels = NodeTaskConfig.spec.remove_test_examples(graph).labels
    is_test = graph.labels.splits[0] == SplitRole.TEST
    assert np.array_equal(labels.is_labelled, ~is_test)
    assert np.array_equal(labels.codes, np.where(is_test, -1, graph.labels.codes))


def test_removing_test_examples_drops_the_test_links_and_keeps_the_validation_links():
    (graph, _), spec = build_community_graph(), LinkTaskConfig(splits=2).spec
    held_out, reduced = spec.splitter.sample_split(graph, 0).held_out, spec.remove_test_examples(graph)
    keys = compute_pair_keys(reduced.sources, reduced.targets, reduced.num_nodes)
    assert spec.count_splits(reduced) == 1
    assert not np.isin(keys, held_out[SplitRole.TEST][0]).any()
    assert set(keys[reduced.edge_splits[0] == SplitRole.VAL]) == set(held_out[SplitRole.VAL][0])
