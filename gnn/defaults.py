"""Chooses the unset hyperparameters from the training and validation data. An explicit value is never overridden."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nodelore.gnn.config import AnyModel, TrainConfig
from nodelore.gnn.inputs import TEXT_FEATURIZER_HINT
from nodelore.gnn.objectives.label_encoder import LabelEncoder
from nodelore.gnn.scaling import MAX_TABULAR_COLUMNS
from nodelore.gnn.specs import TaskSpec
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.features import FeatureBlock, FeatureSet
from nodelore.pipeline.graph import SplitRole, TextGraph
from nodelore.pipeline.settings import Settings

_PAPER_GAMMA = 0.02
_FEW_LABELS_PER_CLASS = 60
_LOW_LABEL_RATE = 0.25
_LOW_HOMOPHILY = 0.15
_PRIOR_EDGE_COUNT, _PRIOR_HOMOPHILY = 10, 0.6
"""With few edges between labelled nodes, the estimate shrinks towards the homophily of a typical graph."""
_MAX_WIDE_IN_DEEP_COLUMNS = 2**17
_LARGE_GRAPH_NODES = 50_000
_LARGE_VALIDATION_SIZE, _MIN_DELTA = 5000, 0.001
"""On a validation set this large, the score rises by single examples for hundreds of epochs."""
_UNLABELLED_VALIDATION_FRACTION = 0.05
"""The fraction of the edges that a task without labels is assumed to validate on."""
_MIN_TREE_EXAMPLES, _MAX_TREE_CLASSES = 100, 32
"""Boosting fits one tree per class and round."""
_MIN_COLUMNS_BESIDE_TEXT = 5
_PATIENCE_STEPS, _FINAL_PATIENCE_STEPS, _MIN_PATIENCE_EPOCHS = 100, 50, 5
_GRAPH_PATIENCE_STEPS, _MAX_GRAPH_PATIENCE_EPOCHS = 600, 60
_MAX_GRAPH_TREE_OUTPUTS = 12


@dataclass(frozen=True)
class DataProfile:
    """The properties of the data that the defaults depend on. No test label enters them.

    Attributes:
        few_labels: There are under 60 training examples per class.
        mostly_unlabelled: There are under a quarter as many training examples as nodes.
        homophilous: Linked nodes tend to share a class.
        low_dimensional: Deep has so few columns that input dropout would discard information.
        has_embeddings: Deep has a fixed dense block with more columns than that.
        wide_column_count: The total width of the Wide blocks.
        prefers_mini_batches: A graph is large, with enough labels for each mini-batch, and with validation data to
            detect when mini-batches stop helping.
        large_validation_set: There are over 5,000 validation examples.
        column_count: The number of typed node columns.
        columns_only: Those columns, with their missing-value indicators, account for each dense Deep block.
        train_count: The number of training examples.
    """

    few_labels: bool
    mostly_unlabelled: bool
    homophilous: bool
    low_dimensional: bool
    has_embeddings: bool
    wide_column_count: int
    prefers_mini_batches: bool
    large_validation_set: bool
    column_count: int = 0
    columns_only: bool = False
    train_count: int = 0

    @classmethod
    def from_graphs(
        cls, graphs: Mapping[str, TextGraph], features: Mapping[str, FeatureSet], label_encoder: LabelEncoder
    ) -> Self:
        """Profile the first split of `graphs` and their `features`. `label_encoder` names the labelled graphs."""
        labelled = [graphs[name] for name in label_encoder.trained_graphs]
        train_count, validation_count = (
            sum(len(graph.labels.select_rows(0, role)) for graph in labelled if graph.labels)
            for role in (SplitRole.TRAIN, SplitRole.VAL)
        )
        feature_set = next(iter(features.values()))
        few_labels = train_count < _FEW_LABELS_PER_CLASS * sum(map(len, label_encoder.domains))
        single_graphs = [graph for graph in graphs.values() if graph.parts is None and not graph.config.holdout]
        is_large = any(graph.num_nodes >= _LARGE_GRAPH_NODES for graph in single_graphs)
        edge_count = sum(graph.num_edges for graph in graphs.values())
        validation_size = validation_count if labelled else _UNLABELLED_VALIDATION_FRACTION * edge_count
        column_count = 0 if feature_set.node_columns is None else len(feature_set.node_columns.names)
        return cls(
            few_labels=few_labels,
            mostly_unlabelled=train_count < _LOW_LABEL_RATE * sum(graph.num_nodes for graph in labelled),
            homophilous=not labelled or bool(np.mean([*map(_estimate_homophily, labelled)]) >= _LOW_HOMOPHILY),
            low_dimensional=_count_columns(feature_set.deep or feature_set.wide) <= MAX_TABULAR_COLUMNS,
            has_embeddings=any(map(_is_embedding, feature_set.deep)),
            wide_column_count=_count_columns(feature_set.wide),
            prefers_mini_batches=is_large and not few_labels and (validation_count > 0 or not labelled),
            large_validation_set=validation_size > _LARGE_VALIDATION_SIZE,
            column_count=column_count,
            columns_only=column_count > 0
            and all(block.matrix.shape[1] <= 2 * column_count for block in feature_set.deep if _is_embedding(block)),
            train_count=train_count,
        )


def resolve_defaults(
    model: AnyModel, spec: TaskSpec, train: TrainConfig, label_encoder: LabelEncoder, profile: DataProfile
) -> tuple[AnyModel, TrainConfig]:
    """Return `model` and `train` with their unset fields filled in.

    Args:
        model: The model's settings.
        spec: The task. Without an ensemble, the network is trained end to end with mostly static defaults.
        train: The training settings. `patience` and the batch sizes depend on the memory plan, and stay unresolved.
        label_encoder: The classes of all graphs.
        profile: The properties of the data.

    Raises:
        ConfigError: If an explicit setting needs features that the data lacks.
    """
    if profile.low_dimensional and model.dropout is None:
        model = _fill_unset(model, input_dropout=0.0)
    if label_encoder.is_numeric:  # One outlier can dominate R², but not the Huber loss.
        train = _fill_unset(train, stop_on="loss")
    if spec.predicts_pairs:
        model = _resolve_pair_trees(model, spec, label_encoder, profile)
    if spec.has_ensemble:
        model, train = _resolve_ensemble_defaults(model, train, label_encoder, profile)
    elif spec.batches_graphs:
        supports_trees = (
            profile.train_count >= _MIN_TREE_EXAMPLES and label_encoder.class_count <= _MAX_GRAPH_TREE_OUTPUTS
        )
        model = _fill_unset(model, boosted_trees=model.uses_wide_ensemble and supports_trees)
        model = _fill_remaining_settings(_fill_unset(model, layers=3, alpha=0.3, input_dropout=0.0), 0.0)
        train = _fill_unset(train, stop_on="loss", weight_decay=1e-5, layer_weight_decay=1e-5, consistency=0.0)
    else:
        model = resolve_static_defaults(model, 0.2)
        train = _fill_unset(train, stop_on="score", weight_decay=0.0, layer_weight_decay=0.0, consistency=0.0)
    if (model.class_prior or model.class_embeddings or model.transfer) and not label_encoder.class_features:
        raise ConfigError(
            f"class_prior, class_embeddings and transfer read the classes' descriptions. {TEXT_FEATURIZER_HINT}"
        )
    needs_min_delta = profile.large_validation_set and train.stop_on != "loss" and train.patience == "auto"
    return model, _fill_unset(train, least_gain=_MIN_DELTA if needs_min_delta else 0.0)


def resolve_static_defaults(model: AnyModel, dropout: float = 0.5) -> AnyModel:
    """Complete `model` as one end-to-end network, without reading any data. `dropout` is the default rate."""
    if model.gamma == "auto":
        model = model.model_copy(update={"gamma": _PAPER_GAMMA})
    return _fill_remaining_settings(model, dropout)


def compute_patience(steps_per_epoch: int, final_phase: bool = False) -> int:
    """Return the early-stopping patience in epochs of `steps_per_epoch` steps.

    It is halved in the `final_phase`, whose batches are expensive and whose network is already trained.
    """
    return max(_MIN_PATIENCE_EPOCHS, -(-(_FINAL_PATIENCE_STEPS if final_phase else _PATIENCE_STEPS) // steps_per_epoch))


def compute_graph_patience(steps_per_epoch: int) -> int:
    """Return the early-stopping patience in epochs of `steps_per_epoch` batches of whole graphs."""
    return min(_MAX_GRAPH_PATIENCE_EPOCHS, max(_MIN_PATIENCE_EPOCHS, _GRAPH_PATIENCE_STEPS // steps_per_epoch))


def _resolve_ensemble_defaults(
    model: AnyModel, train: TrainConfig, label_encoder: LabelEncoder, profile: DataProfile
) -> tuple[AnyModel, TrainConfig]:
    class_count, multilabel = sum(map(len, label_encoder.domains)), label_encoder.multilabel
    has_descriptions = bool(label_encoder.class_features) and label_encoder.has_class_names
    model = _resolve_label_members(model, label_encoder, profile)
    if (profile.columns_only or label_encoder.is_numeric) and not profile.few_labels:
        model = _resolve_layer_type(model, class_count)
    if not profile.wide_column_count and model.gamma == "auto":
        model = model.model_copy(update={"gamma": 0.0})
    model = _fill_unset(
        model,
        hidden=model.hidden_size if class_count <= 32 else 128 if class_count <= 128 else 256,
        class_embeddings=has_descriptions and (len(label_encoder.domains) > 1 or model.transfer > 0),
    )
    semi_supervised = profile.few_labels and profile.mostly_unlabelled and profile.homophilous
    semi_supervised &= not label_encoder.is_numeric
    if model.type == "gcniii":
        layers, alpha = (2, 0.8) if not profile.homophilous else (8, 0.15) if profile.few_labels else (4, 0.2)
        model = _fill_unset(model, layers=layers, alpha=alpha)
    if model.type == "cen-dgcnn" and profile.few_labels and model.dropout is None:
        model = _fill_unset(model, input_dropout=0.8)
    supports_knn = profile.has_embeddings and not multilabel and not label_encoder.is_numeric
    if model.similar_nodes and not supports_knn:
        raise ConfigError(
            f"model.similar_nodes is {model.similar_nodes}, which needs embeddings in features.deep and one label per "
            "node. Set it to 0."
        )
    if model.uses_wide_ensemble:
        model = _fill_unset(
            model,
            similar_nodes=20 if supports_knn and not profile.few_labels else 0,
            wide_in_deep=profile.wide_column_count <= _MAX_WIDE_IN_DEEP_COLUMNS,
            class_prior=has_descriptions and semi_supervised,
        )
    uses_consistency = model.type in ("gcniii", "cen-dgcnn") and semi_supervised and not multilabel
    train = _fill_unset(train, consistency=float(uses_consistency))
    if profile.few_labels:
        train = _fill_unset(train, stop_on="loss", weight_decay=1e-3, layer_weight_decay=0.01)
        return _fill_remaining_settings(model, 0.6), train
    train = _fill_unset(train, stop_on="score", weight_decay=5e-5, layer_weight_decay=5e-4)
    return _fill_remaining_settings(model, 0.1 if profile.low_dimensional else 0.5), train


def _resolve_label_members(model: AnyModel, label_encoder: LabelEncoder, profile: DataProfile) -> AnyModel:
    if model.boosted_trees and (label_encoder.multilabel or profile.train_count < _MIN_TREE_EXAMPLES // 10):
        raise ConfigError(
            f"model.boosted_trees needs one label per node and at least {_MIN_TREE_EXAMPLES // 10} training nodes. "
            "Set it to false."
        )
    is_tabular = profile.column_count > 0 or label_encoder.is_numeric
    is_enabled = model.uses_wide_ensemble and is_tabular and profile.train_count >= _MIN_TREE_EXAMPLES
    # Trees for many classes take as long as the network, which a few numbers beside free text do not justify.
    is_mostly_text = not profile.columns_only and profile.column_count < _MIN_COLUMNS_BESIDE_TEXT
    max_class_count = 2 if is_mostly_text else _MAX_TREE_CLASSES
    supports_trees = not label_encoder.multilabel and label_encoder.class_count <= max_class_count
    return _fill_unset(model, boosted_trees=is_enabled and supports_trees, label_propagation=is_enabled)


def _resolve_pair_trees(model: AnyModel, spec: TaskSpec, label_encoder: LabelEncoder, profile: DataProfile) -> AnyModel:
    if model.boosted_trees and label_encoder.multilabel:
        raise ConfigError("model.boosted_trees needs one label per edge. Set it to false.")
    supports_labels = not label_encoder.multilabel and label_encoder.class_count <= _MAX_TREE_CLASSES
    has_examples = not spec.label_table or profile.train_count >= _MIN_TREE_EXAMPLES
    return _fill_unset(model, boosted_trees=model.uses_wide_ensemble and supports_labels and has_examples)


def _resolve_layer_type(model: AnyModel, class_count: int) -> AnyModel:
    """Default to the first candidate of `select_architecture`, unless `model` sets a field of the paper's layers."""
    fields, names = type(model).model_fields, getattr(model, "paper_settings", ())
    if all(getattr(model, name) == fields[name].default for name in names):
        model = _fill_unset(model, layer_type="normalized")
    if getattr(model, "layer_type", None) != "normalized":
        return model
    if model.dropout is None:
        model = _fill_unset(model, dropout=0.3, input_dropout=0.3)
    return _fill_unset(model, layers=4, hidden=32 if class_count <= 16 else None)


def _fill_remaining_settings(model: AnyModel, dropout: float) -> AnyModel:
    model = _fill_unset(model, layer_type="paper", boosted_trees=False, label_propagation=False)
    model = _fill_unset(model, dropout=dropout, hidden=model.hidden_size, layers=8, alpha=0.1)
    model = _fill_unset(model, wide_in_deep=False, similar_nodes=0, class_prior=False, class_embeddings=False)
    return _fill_unset(model, input_dropout=model.dropout, hidden_dropout=model.dropout)


def _fill_unset[S: Settings](settings: S, **defaults: Any) -> S:
    """Apply the `defaults` of the fields that `settings` has and that are None."""
    unset = {key: value for key, value in defaults.items() if getattr(settings, key, False) is None}
    return settings.model_copy(update=unset)


def _count_columns(blocks: tuple[FeatureBlock, ...]) -> int:
    return sum(block.matrix.shape[1] for block in blocks)


def _is_embedding(block: FeatureBlock) -> bool:
    return isinstance(block.matrix, np.ndarray) and block.matrix.shape[1] > MAX_TABULAR_COLUMNS and not block.trainable


def _estimate_homophily(graph: TextGraph) -> float:
    """Return the adjusted homophily of the training and validation nodes: 0 for random labels, 1 at most."""
    labels = graph.labels
    if not labels or labels.table_name != "nodes" or labels.multilabel:
        return _PRIOR_HOMOPHILY
    node_mask = labels.is_labelled & np.isin(labels.splits[0], (SplitRole.TRAIN, SplitRole.VAL))
    edge_mask = node_mask[graph.sources] & node_mask[graph.targets] & (graph.sources != graph.targets)
    codes = labels.codes
    if labels.is_numeric and node_mask.any():
        codes = (labels.values > np.median(labels.values[node_mask])).astype(np.int64)
    endpoint_classes = codes[graph.sources[edge_mask]], codes[graph.targets[edge_mask]]
    edge_count = len(endpoint_classes[0])
    baseline = np.square(np.bincount(np.concatenate(endpoint_classes)) / max(1, 2 * edge_count)).sum()
    excess = (np.equal(*endpoint_classes).sum() - baseline * edge_count) / max(1 - baseline, 1e-6)
    return float((excess + _PRIOR_EDGE_COUNT * _PRIOR_HOMOPHILY) / (edge_count + _PRIOR_EDGE_COUNT))
