"""Selects the saved weights that fine-tuning starts from. No saved weight is skipped without a message."""

import re
from dataclasses import replace

import pyarrow as pa
from torch import Tensor

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.predictor import Predictor
from nodelore.gnn.tasks.base import Task
from nodelore.pipeline.errors import ConfigError

_NODE_FEATURES_KEY = re.compile(r"\.features\.\d+$")
"""Matches the parameters of `type: learnable` features, which have one row per node."""


def select_compatible_weights(
    pretrained: Predictor, seed_index: int, task: Task, data: GraphData
) -> tuple[dict[str, Tensor], list[str]]:
    """Split a saved network's weights into those to load and those that, by design, do not transfer.

    Two kinds do not transfer: the weights that are specific to the saved classes, if the classes have changed, and
    learnable node features, if the node count has.

    Args:
        pretrained: The model to fine-tune.
        seed_index: Selects among its networks, cyclically.
        task: The task of the new job.
        data: A graph of the new job, which determines the input sizes.

    Returns:
        The `state_dict` entries to load, and the names of the skipped ones.

    Raises:
        ConfigError: If any other saved weight is absent from the new network, or has another shape there.
    """
    label_encoder, saved_encoder = task.label_encoder, pretrained.task.label_encoder
    shapes = probe_shapes = _list_shapes(task, data)
    if label_encoder.keys != saved_encoder.keys:
        # The class counts may be equal, so a network with one more class reveals which shapes depend on the count.
        probe_encoder = replace(label_encoder, classes=pa.nulls(label_encoder.class_count + 1))
        probe_shapes = _list_shapes(type(task)(task.config, task.model_config, probe_encoder), data)
    classes_changed = not label_encoder.has_same_classes(saved_encoder)
    weights, skipped_keys = {}, list(pretrained.task.state) if classes_changed else []
    for key, tensor in pretrained.weights[seed_index % len(pretrained.weights)].items():
        shape, saved_shape = shapes.get(key), tuple(tensor.shape)
        is_class_specific = shape != probe_shapes.get(key) or (classes_changed and key.startswith("head."))
        if saved_shape == shape == probe_shapes.get(key):
            weights[key] = tensor
        elif shape is not None and (is_class_specific or _NODE_FEATURES_KEY.search(key)):
            skipped_keys.append(key)
        else:
            raise ConfigError(
                f"The run in start_from has the weight {key!r} of shape {saved_shape}, but the new network "
                f"{'has no such weight' if shape is None else f'requires shape {shape}'}. "
                "Use the same model settings and inputs as that run, or train without start_from."
            )
    return weights, skipped_keys


def _list_shapes(task: Task, data: GraphData) -> dict[str, tuple[int, ...]]:
    return {key: tuple(tensor.shape) for key, tensor in task.build_network(data, Kernels()).state_dict().items()}
