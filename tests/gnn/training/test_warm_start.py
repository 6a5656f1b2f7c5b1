from dataclasses import replace

import numpy as np
import pytest
import torch

from nodelore.gnn.training.job import prepare_trainer
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.features import FeatureBlock
from tests.gnn.graphs import build_features, build_graph, build_plan, fit_model, generate_communities

_, SOURCES, TARGETS, FEATURES = generate_communities()


def build_labelled_graph(class_names="abc", task="node"):
    labels = np.array(list(class_names))[np.arange(240) % len(class_names)]
    if task == "edge":
        return build_graph(240, SOURCES, TARGETS, edge_columns={"label": labels[SOURCES]}, labels_on="edges")
    return build_graph(240, SOURCES, TARGETS, {"label": labels})


def list_unloaded_keys(pretrained, graph, features=FEATURES):
    """Return the saved weights that a fine-tuned network does not start from."""
    model, task = pretrained.task.model_config.model_dump(by_alias=True), pretrained.task.config.type
    weights = prepare_trainer(build_plan(graph, features, model, task, pretrained=pretrained)).network.state_dict()
    return {key for key, saved in pretrained.weights[0].items() if not saved.equal(weights[key])}


def list_logged_keys(caplog):
    messages = [message for message in caplog.messages if "Fine-tuning" in message]
    return {key for message in messages for key in message.rpartition(": ")[2].split(", ")}


@pytest.mark.parametrize("task", ["node", "edge", "link"])
@pytest.mark.parametrize("model", ["gcniii", "cen-dgcnn"])
def test_same_classes_load_every_weight(caplog, model, task):
    graph = build_labelled_graph(task=task)
    assert not list_unloaded_keys(fit_model(graph, FEATURES, model, task, epochs=2).predictor, graph)
    assert not list_logged_keys(caplog)


@pytest.mark.parametrize("class_names", ["xyz", "wxyz"])
@pytest.mark.parametrize(("model", "task"), [("gcniii", "node"), ("gat", "node"), ("cen-dgcnn", "edge")])
def test_new_classes_log_each_skipped_weight_by_name(caplog, model, task, class_names):
    pretrained = fit_model(build_labelled_graph(task=task), FEATURES, model, task, epochs=2).predictor
    unloaded_keys = list_unloaded_keys(pretrained, build_labelled_graph(class_names, task))
    assert unloaded_keys
    assert unloaded_keys | set(pretrained.task.state) <= list_logged_keys(caplog)
    assert set(pretrained.weights[0]) - list_logged_keys(caplog)


def test_skipped_weights_are_logged_once_per_job(caplog):
    pretrained = fit_model(build_labelled_graph(), FEATURES, "gcn", epochs=1).predictor
    fit_model(build_labelled_graph("xy"), FEATURES, "gcn", pretrained=pretrained, epochs=1, seeds=[0, 1])
    assert caplog.text.count("Fine-tuning") == 1


def test_learnable_features_of_another_graph_are_logged(caplog):
    def build_job(node_count):
        block = FeatureBlock(np.ones((node_count, 8), np.float32), "learnable", trainable=True)
        graph = build_graph(node_count, [0], [1], {"label": np.arange(node_count) % 2})
        return graph, replace(build_features(block.matrix), deep=(block,))

    pretrained = fit_model(*build_job(40), "gcn", epochs=1).predictor
    unloaded_keys = list_unloaded_keys(pretrained, *build_job(50))
    assert unloaded_keys == list_logged_keys(caplog) == {"deep.projections.0.features.0"}


@pytest.mark.parametrize("class_names", ["abc", "xy"])
@pytest.mark.parametrize("key", ["deep.renamed", "head.renamed", "deep.layer_weights"])
def test_unknown_or_misshapen_weight_raises(key, class_names):
    pretrained = fit_model(build_labelled_graph(), FEATURES, epochs=1).predictor
    pretrained.weights[0][key] = torch.zeros(7)
    with pytest.raises(ConfigError, match=rf"'{key}' of shape \(7,\)"):
        list_unloaded_keys(pretrained, build_labelled_graph(class_names))
