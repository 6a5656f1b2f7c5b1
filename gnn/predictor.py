"""Saves trained networks without pickle, loads them, and binds them to any graph in their feature space."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import load_file, save_file
from scipy.sparse import csr_array
from torch import Tensor

from nodelore.gnn.config import ModelConfig, TaskConfig
from nodelore.gnn.devices import choose_device
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.inputs import InputSpace
from nodelore.gnn.kernels import choose_kernels
from nodelore.gnn.models.network import Network
from nodelore.gnn.objectives.label_encoder import LabelEncoder
from nodelore.gnn.scale.memory import JobSize
from nodelore.gnn.scale.memory_plan import select_inference_device
from nodelore.gnn.tasks.base import GraphSplit, Task
from nodelore.gnn.tasks.bound import NO_NETWORK_MESSAGE, BoundPredictor
from nodelore.gnn.tasks.registry import TASKS
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.settings import parse_settings

_METADATA_FILE, _WEIGHTS_FILE, _CLASSES_FILE = "network.json", "weights.safetensors", "classes.parquet"
_CSR_ARRAYS = "data", "indices", "indptr"
_INPUT_FIELDS = "fingerprints", "scaled", "edge_types", "wide_in_deep", "weight_units"
_LABEL_FIELDS = {"keys": "keys", "multilabel": "multilabel", "outputs": "output_indices", "trained": "trained_graphs"}
"""The field of `LabelEncoder` for each stored key."""
_OPTIONAL_LABEL_FIELDS = "positive_index", "is_imbalanced", "target_scaling", "is_multitask"
"""A run without these keys predicts classes by their highest probability."""


@dataclass(frozen=True)
class Predictor:
    """The trained state of a run.

    Attributes:
        task: The task, with its label encoder and fitted state.
        input_space: The feature space of the training graphs.
        weights: The state dict of each seed's network. Empty if the run has only holdout graphs.
        device: The device to predict on. A graph that does not fit there stays on the host.
        kernels: The value of `train.kernels` for `device`.
    """

    task: Task
    input_space: InputSpace
    weights: list[dict[str, Tensor]]
    device: torch.device
    kernels: str = "auto"

    def bind_graph(self, graph: TextGraph, features: FeatureSet, name: str = "graph") -> BoundPredictor[Any]:
        """Build the tensors and networks for a graph once, for any number of requests.

        Args:
            graph: The graph to predict on.
            features: Its features, in `input_space`.
            name: The trained graph whose classes apply.

        Raises:
            DataError: If the features are in another space, or a parameter's shape depends on the training graph.
        """
        task, size = self.task, JobSize.from_graphs([graph], self.task.label_encoder.class_count, {name: features})
        device = select_inference_device(size, task.model_config, task.spec, self.device)
        is_zero_shot = graph.config.holdout and not task.label_encoder.find_holdout_outputs(name, graph)
        input_space = replace(self.input_space, weight_units={}) if is_zero_shot else self.input_space
        data = input_space.build_graph_data(graph, features, device, name)
        kernels = choose_kernels(self.kernels if data.device == self.device else "auto", data.device)
        with torch.random.fork_rng([]):
            networks = [task.build_network(data, kernels).eval().requires_grad_(False) for _ in self.weights]
        for network, weights in zip(networks, self.weights, strict=True):
            for key, tensor in network.state_dict().items():
                if tensor.shape != weights[key].shape:
                    raise DataError(
                        f"Parameter {key!r} has shape {tuple(weights[key].shape)} in the saved run, but this graph "
                        f"requires {tuple(tensor.shape)}. Per-node features (type: learnable) apply only to the "
                        "training graph. Retrain, or predict on that graph."
                    )
            network.load_state_dict(weights)
        return task.bind_networks(networks, GraphSplit(name, graph, data), kernels)

    def bind(self, graph: TextGraph, features: FeatureSet, name: str = "graph") -> tuple[list[Network], GraphData]:
        """Return the networks, in evaluation mode, and the tensors of `bind_graph` for `graph`, `features`, `name`."""
        if not self.weights:
            raise ConfigError(NO_NETWORK_MESSAGE)
        bound = self.bind_graph(graph, features, name)
        return list(bound.networks), bound.data

    def save(self, directory: Path) -> None:
        """Write network.json, weights.safetensors and classes.parquet to `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        task, encoder = self.task, self.task.label_encoder
        metadata = {
            "model": task.model_config.model_dump(mode="json"),
            "task": task.config.model_dump(mode="json"),
            "inputs": {field: getattr(self.input_space, field) for field in _INPUT_FIELDS},
            "classes": {key: getattr(encoder, field) for key, field in _LABEL_FIELDS.items()},
            "labels": {field: getattr(encoder, field) for field in _OPTIONAL_LABEL_FIELDS},
            "calibration": task.calibration,
            **task.get_metadata(),
        }
        (directory / _METADATA_FILE).write_text(json.dumps(metadata, indent=2), encoding="utf-8")
        pq.write_table(pa.table({"class": encoder.classes}), directory / _CLASSES_FILE)
        groups: dict[str, dict[str, Any]] = {f"seed/{index}": weights for index, weights in enumerate(self.weights)}
        groups |= {f"scaling/{key}": arrays for key, arrays in self.input_space.statistics.items()}
        groups["task/"] = task.state
        for fingerprint, matrix in encoder.class_features.items():
            groups[f"classes/{fingerprint}"] = {key: np.array(getattr(matrix, key)) for key in (*_CSR_ARRAYS, "shape")}
        tensors = {
            f"{prefix}/{key}": torch.as_tensor(array).cpu().contiguous()
            for prefix, arrays in groups.items()
            for key, array in arrays.items()
        }
        save_file(tensors, directory / _WEIGHTS_FILE)

    @classmethod
    def load(cls, directory: Path, device: str = "auto") -> Self:
        """Read the files that `save` wrote to `directory`, to predict on `device`."""
        metadata = json.loads((directory / _METADATA_FILE).read_text(encoding="utf-8"))
        sections: dict[str, dict[str, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
        for path, tensor in load_file(directory / _WEIGHTS_FILE).items():
            section, subpath = path.split("/", 1)
            group, key = subpath.rsplit("/", 1)
            sections[section][group][key] = tensor
        class_features = {
            fingerprint: csr_array(tuple(tensors[key].numpy() for key in _CSR_ARRAYS), tuple(tensors["shape"].tolist()))
            for fingerprint, tensors in sections["classes"].items()
        }
        classes = pq.read_table(directory / _CLASSES_FILE)["class"].combine_chunks()
        label_fields = {field: metadata["classes"][key] for key, field in _LABEL_FIELDS.items()}
        encoder = LabelEncoder(classes, **label_fields, **metadata.get("labels", {}), class_features=class_features)
        config: Any = parse_settings(TaskConfig, metadata["task"])
        task = TASKS[config.type](config, parse_settings(ModelConfig, metadata["model"]), encoder)
        task.calibration = metadata.get("calibration", {})
        task.state.update(sections["task"][""])
        statistics = {
            fingerprint: {key: tensor.numpy() for key, tensor in tensors.items()}
            for fingerprint, tensors in sections["scaling"].items()
        }
        weights = [task.migrate_weights(sections["seed"][key], metadata) for key in sorted(sections["seed"], key=int)]
        return cls(task, InputSpace(statistics=statistics, **metadata["inputs"]), weights, choose_device(device))
