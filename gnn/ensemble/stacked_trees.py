"""Two stages of boosted trees: one on label-free features, and one that corrects it from the training labels nearby."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from nodelore.gnn.ensemble.base import EnsembleMember, TrainingExamples
from nodelore.gnn.ensemble.boosted_trees import BoostedTrees, TreeExamples, TreeObjective
from nodelore.gnn.ensemble.label_features import build_contrast_features, build_label_features
from nodelore.gnn.ensemble.label_propagation import OutOfFoldPropagator
from nodelore.gnn.ensemble.linear_trees import LinearTrees
from nodelore.gnn.ensemble.node_table import FeatureGroup, NodeTable, TableSchema, concatenate_groups
from nodelore.gnn.ensemble.training_labels import NodeLabels, TrainingLabels, clip_targets
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.models.config import ModelSettings
from nodelore.pipeline.progress import track_progress

_BASE_MODEL_COUNT = 5
"""It divides `FOLD_COUNT`. Model m is fitted without the folds that equal m modulo this count."""
_VARIANTS: tuple[dict[str, Any], ...] = ({"num_leaves": 12}, {"extra_trees": True})
"""Randomised thresholds suit smooth effects, and optimised ones suit steps. Both stages average the two."""
_BASE_PARAMETERS = {"learning_rate": 0.12, "early_stopping_round": 15}
_STACKED_PARAMETERS = {"learning_rate": 0.05, "early_stopping_round": 30}
_MIN_PROBABILITY = 0.02
_BASE_OUTPUT_NAME, _CORRECTED_NAME = "prediction without labels", "prediction corrected by nearby errors"
_RESIDUAL_NAME = "errors of nearby nodes"


class _StageInputs(NamedTuple):
    """The result of the first stage on one graph.

    Attributes:
        features: The label-free features, followed by those of the labels and of the first stage.
        base_outputs: float32 [num_nodes, outputs], out of fold for a training node.
        corrections: The change of `base_outputs` by the propagated residuals, of the same shape.
        has_labels_nearby: bool [num_nodes].
    """

    features: FeatureGroup
    base_outputs: np.ndarray
    corrections: np.ndarray
    has_labels_nearby: np.ndarray


class StackedTreesMember(EnsembleMember):
    """Outputs `trees` (the first stage), `residuals` (Correct and Smooth of that stage) and `stacked_trees`.

    A numeric label also has `linear_trees`, a second stage that starts from a linear model. For a node that no training
    label reaches, `residuals` is 0 and each second stage equals `trees`.

    Attributes:
        importances: After `fit`, each feature's share of the gain, in descending order.
    """

    output_names = ("trees", "residuals", "stacked_trees", "linear_trees")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._inputs: WeakKeyDictionary[GraphData, _StageInputs] = WeakKeyDictionary()
        self._linear_model: LinearTrees | None = None
        self._output_size, self._prefix = len(self.output_indices), f"trees.{self.domain_index}"

    @staticmethod
    def is_enabled(model_config: ModelSettings) -> bool:
        return bool(model_config.boosted_trees)

    def get_initial_weights(self) -> dict[str, float]:
        if self.label_encoder.is_numeric:
            return {"trees": 0.0, "residuals": 0.5, "stacked_trees": 2.0, "linear_trees": 2.5}
        return {"trees": 0.0, "residuals": 0.6, "stacked_trees": 1.8}

    def get_total_weight(self) -> float:
        return sum(weight for name, weight in self.get_initial_weights().items() if name != "residuals")

    def fit(self, examples: Sequence[TrainingExamples]) -> None:
        """Fit both stages from scratch. The validation nodes of `examples` only stop the boosting."""
        self._inputs.clear()
        self._labels = TrainingLabels.from_examples(examples, self.output_indices)
        self._schema = TableSchema.from_graphs([graph.data for graph in examples])
        tables = [NodeTable(graph.data, self._schema) for graph in examples]
        labels = [self._labels.assign_to_nodes(graph.data, self._output_size) for graph in examples]
        features = [table.build_features() for table in tables]
        folds = np.concatenate([item.folds[item.node_indices] for item in labels]) % _BASE_MODEL_COUNT
        with track_progress("Fitting trees", _BASE_MODEL_COUNT + len(_VARIANTS)) as advance:
            train, validation = self._select_examples(examples, labels, features)
            self._base_models = []
            for fold in range(_BASE_MODEL_COUNT):
                subset = TreeExamples(train.features[folds != fold], train.y_true[folds != fold])
                parameters = _BASE_PARAMETERS | _VARIANTS[fold % len(_VARIANTS)] | {"seed": fold}
                self._base_models.append(self._fit_trees(examples[0].data, subset, validation, parameters))
                advance()
            for graph, table, item, group in zip(examples, tables, labels, features, strict=True):
                self._inputs[graph.data] = self._apply_first_stage(table, item, group)
            features = [self._inputs[graph.data].features for graph in examples]
            train, validation = self._select_examples(examples, labels, features)
            self._stacked_models = []
            for variant in _VARIANTS:
                parameters = _STACKED_PARAMETERS | variant
                self._stacked_models.append(self._fit_trees(examples[0].data, train, validation, parameters))
                advance()
        if self.label_encoder.is_numeric:
            is_category = _get_category_mask(examples[0].data)
            self._linear_model = LinearTrees.fit(train, validation, is_category, _STACKED_PARAMETERS | _VARIANTS[1])
        self.importances = self._compute_importances(features[0].names)

    def predict_outputs(self, data: GraphData) -> dict[str, Tensor]:
        inputs = self._get_inputs(data)
        outputs = {"trees": inputs.base_outputs, "residuals": inputs.corrections}
        for name, models in self._get_second_stages().items():
            stacked = np.mean([self._predict(model, inputs.features.values) for model in models], axis=0)
            outputs[name] = np.where(inputs.has_labels_nearby[:, None], stacked, inputs.base_outputs)
        return {name: data.topology.to_tensor(values) for name, values in outputs.items()}

    def _compute_importances(self, names: Sequence[str]) -> dict[str, float]:
        """Return the share of the second stage's gain for each of `names`, with the first stage's passed on."""
        base, gains = (np.sum([model.compute_gains() for model in models], axis=0) for models in self._list_stages())
        is_base_output = np.array([name == _BASE_OUTPUT_NAME for name in names])
        gains[: len(base)] += gains[is_base_output].sum() * base / max(base.sum(), 1e-12)
        shares = _sum_by_name(names, np.where(is_base_output, 0, gains) / max(gains[~is_base_output].sum(), 1e-12))
        return {name: float(share) for name, share in sorted(shares.items(), key=lambda item: -item[1]) if share > 0}

    def compute_contributions(
        self, data: GraphData, node_indices: np.ndarray, weights: Mapping[str, Tensor]
    ) -> dict[str, np.ndarray]:
        """Return each feature's contribution [len(node_indices), outputs] to the outputs under the ensemble `weights`.

        A contribution is relative to the mean node. The feature names and values come from `data`.
        """
        inputs = self._get_inputs(data)
        rows, names = inputs.features.values[node_indices], inputs.features.names
        base_size = self._base_models[0].booster.num_feature()

        def average_contributions(models: Sequence[BoostedTrees | LinearTrees], values: np.ndarray) -> np.ndarray:
            return self._expand_outputs(np.mean([model.compute_contributions(values) for model in models], axis=0))

        base, stages = average_contributions(self._base_models, rows[:, :base_size]), self._get_second_stages()
        is_stacked = inputs.has_labels_nearby[node_indices, None, None]
        total = is_stacked * sum(float(weights[name]) * average_contributions(stages[name], rows) for name in stages)
        base_weight = float(weights["trees"]) + ~is_stacked * sum(float(weights[name]) for name in stages)
        is_base_output = np.array([name == _BASE_OUTPUT_NAME for name in names])
        # What the second stage attributes to the first stage's output is divided as the first stage divides it.
        base_total = base.sum(2, keepdims=True)
        passed = total[..., is_base_output].sum(2, keepdims=True) * base_total / (base_total**2 + 1e-2)
        total[..., :base_size] += (base_weight + passed) * base
        contributions = _sum_by_name(names, np.moveaxis(total, 2, 0))
        del contributions[_BASE_OUTPUT_NAME]
        contributions[_RESIDUAL_NAME] += float(weights["residuals"]) * inputs.corrections[node_indices]
        return contributions

    def state_dict(self) -> dict[str, Tensor]:
        state = {
            f"{stage}.{index}": model.to_tensor()
            for stage, models in zip(("base", "stacked"), self._list_stages(), strict=True)
            for index, model in enumerate(models)
        }
        state |= {key: torch.tensor(value, dtype=torch.int64) for key, value in vars(self._schema).items()}
        state["importances"] = torch.tensor(list(json.dumps(self.importances).encode()), dtype=torch.uint8)
        state = {f"{self._prefix}.{key}": value for key, value in state.items()} | self._labels.state_dict(self._prefix)
        return state | (self._linear_model.state_dict(self._prefix) if self._linear_model else {})

    def load_state_dict(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        """Read `state`. The trees run on the host, whatever the `device`."""
        prefix = self._prefix
        self._labels = TrainingLabels.from_state_dict(state, prefix)
        schema_values: list[Any] = [state[f"{prefix}.{key}"].tolist() for key in TableSchema.__dataclass_fields__]
        self._schema = TableSchema(*schema_values)
        self._base_models, self._stacked_models = (
            [BoostedTrees.from_tensor(state[f"{prefix}.{stage}.{index}"]) for index in range(count)]
            for stage, count in (("base", _BASE_MODEL_COUNT), ("stacked", len(_VARIANTS)))
        )
        self._linear_model = LinearTrees.from_state_dict(state, prefix) if self.label_encoder.is_numeric else None

    def _get_second_stages(self) -> dict[str, Sequence[BoostedTrees | LinearTrees]]:
        stages: dict[str, Sequence[BoostedTrees | LinearTrees]] = {"stacked_trees": self._stacked_models}
        return stages | {"linear_trees": [self._linear_model]} if self._linear_model else stages

    def _list_stages(self) -> tuple[list[BoostedTrees], list[BoostedTrees]]:
        return self._base_models, self._stacked_models

    def _get_inputs(self, data: GraphData) -> _StageInputs:
        if data not in self._inputs:
            table, labels = NodeTable(data, self._schema), self._labels.assign_to_nodes(data, self._output_size)
            self._inputs[data] = self._apply_first_stage(table, labels, table.build_features())
        return self._inputs[data]

    def _apply_first_stage(self, table: NodeTable, labels: NodeLabels, features: FeatureGroup) -> _StageInputs:
        """Predict out of fold, and propagate the training labels and their residuals."""
        fold_outputs = np.stack([self._predict(model, features.values) for model in self._base_models])
        outputs, nodes = fold_outputs.mean(0), labels.node_indices
        outputs[nodes] = fold_outputs[labels.folds[nodes] % _BASE_MODEL_COUNT, nodes]
        is_numeric = self.label_encoder.is_numeric
        predictions = outputs if is_numeric else softmax(outputs, axis=1)
        # With two classes, one column determines the other.
        columns = slice(-1, None) if self._output_size == 2 else slice(None)
        prior = self._labels.encode_targets(self._output_size).mean(0)
        values = np.hstack([(labels.targets - baseline)[:, columns] for baseline in (prior, predictions[nodes])])
        groups = build_label_features(OutOfFoldPropagator(labels, values, table.device), table)
        residuals, weights = np.split(groups[0].values[:, values.shape[1] // 2 :], [-1], axis=1)
        corrected = predictions + (residuals * np.array([-1, 1], np.float32) if self._output_size == 2 else residuals)
        corrections = residuals
        if not is_numeric:
            corrections = np.log(corrected.clip(0) + _MIN_PROBABILITY) - np.log(predictions + _MIN_PROBABILITY)
        for name, matrix in ((_BASE_OUTPUT_NAME, predictions[:, columns]), (_CORRECTED_NAME, corrected[:, columns])):
            groups.append(FeatureGroup([name] * matrix.shape[1], matrix))
        if is_numeric and table.columns is not None:
            gains = np.sum([model.compute_gains() for model in self._base_models], axis=0)
            groups.append(build_contrast_features(table.columns, gains, labels, table))
        return _StageInputs(concatenate_groups([features, *groups]), outputs, corrections, weights[:, 0] > 0)

    def _select_examples(
        self, examples: Sequence[TrainingExamples], labels: Sequence[NodeLabels], features: Sequence[FeatureGroup]
    ) -> tuple[TreeExamples, TreeExamples | None]:
        """Return the training and the validation rows of all graphs."""
        train, validation = [], []
        for graph, item, group in zip(examples, labels, features, strict=True):
            y_true = item.targets[:, 0] if self.label_encoder.is_numeric else item.targets.argmax(1)
            train.append((group.values[item.node_indices], y_true))
            for nodes, values in graph.validation:
                y_true = values.cpu().numpy()
                y_true = clip_targets(y_true[:, 0]) if y_true.ndim > 1 else np.searchsorted(self.output_indices, y_true)
                validation.append((group.values[nodes.cpu().numpy()], y_true))
        first, *rest = (
            TreeExamples(*map(np.concatenate, zip(*rows, strict=True))) for rows in (train, validation) if rows
        )
        return first, next(iter(rest), None)

    def _fit_trees(
        self, data: GraphData, train: TreeExamples, validation: TreeExamples | None, parameters: dict[str, Any]
    ) -> BoostedTrees:
        objective: TreeObjective = (
            "regression" if self.label_encoder.is_numeric else "binary" if self._output_size == 2 else "multiclass"
        )
        is_category = _get_category_mask(data)
        return BoostedTrees.fit(
            objective, train, validation, class_count=self._output_size, is_category=is_category, parameters=parameters
        )

    def _predict(self, model: BoostedTrees | LinearTrees, features: np.ndarray) -> np.ndarray:
        return self._expand_outputs(model.predict_outputs(features))

    def _expand_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Convert the single logit of a binary model, on axis 1 of `outputs`, to one per class."""
        return np.concatenate([-outputs, outputs], axis=1) / 2 if self._output_size == 2 else outputs


def read_importances(state: Mapping[str, Tensor]) -> dict[str, float]:
    """Return the `importances` of the first domain in a task's `state`, or {} if it has no trees."""
    serialized = state.get("trees.0.importances")
    return {} if serialized is None else json.loads(bytes(serialized.tolist()))


def _get_category_mask(data: GraphData) -> np.ndarray | None:
    return None if data.node_columns is None else data.node_columns.is_category


def _sum_by_name(names: Sequence[str], values: np.ndarray) -> dict[str, Any]:
    sums: dict[str, Any] = {}
    for name, value in zip(names, values, strict=True):
        sums[name] = sums.get(name, 0) + value
    return sums
