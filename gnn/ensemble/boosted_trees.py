"""Fits, applies and serializes LightGBM models on plain arrays, for any task."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from lightgbm import Booster

type TreeObjective = Literal["regression", "binary", "multiclass", "lambdarank"]

_DEFAULT_PARAMETERS = {
    "learning_rate": 0.05,
    "num_leaves": 31,
    "max_bin": 127,
    "feature_fraction": 0.5,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 1.0,
    "min_data_per_group": 20,
    "deterministic": True,
    "force_col_wise": True,  # Otherwise LightGBM selects a layout by timing both, which is not reproducible.
    "verbosity": -1,
}
_MAX_ROUNDS, _ROUNDS_WITHOUT_VALIDATION, _EARLY_STOPPING_ROUNDS = 1000, 200, 40
_MAX_MIN_LEAF_SIZE = 20


class TreeExamples(NamedTuple):
    """A labelled feature matrix.

    Attributes:
        features: float32 [examples, columns], with NaN for a missing value.
        y_true: [examples]: numbers, class indices, or for `lambdarank` integer relevances.
        group_sizes: For `lambdarank`, the number of consecutive rows in each query.
        offsets: [examples]: known terms of a single raw output. The model fits and predicts the remainder.
    """

    features: np.ndarray
    y_true: np.ndarray
    group_sizes: np.ndarray | None = None
    offsets: np.ndarray | None = None

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the examples of all `parts`, which set the same fields."""
        return cls._make(None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*parts, strict=True))


@dataclass(frozen=True)
class BoostedTrees:
    """A fitted model. Its raw outputs are numbers or logits: one per class for `multiclass`, and else one."""

    booster: "Booster"

    @classmethod
    def fit(
        cls,
        objective: TreeObjective,
        train: TreeExamples,
        validation: TreeExamples | None = None,
        *,
        class_count: int = 1,
        is_category: np.ndarray | None = None,
        max_rounds: int | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> Self:
        """Fit a model reproducibly, on as many threads as torch uses.

        Args:
            objective: The loss.
            train: The examples to fit.
            validation: The examples for early stopping. Trees after the best round are discarded.
            class_count: The number of classes, for `multiclass`.
            is_category: bool [columns]: the columns that hold non-negative category codes.
            max_rounds: The maximum number of boosting rounds. By default 1,000, or 200 without `validation`.
            parameters: LightGBM parameters that override the defaults.
        """
        import lightgbm

        resolved = _DEFAULT_PARAMETERS | {
            "objective": objective,
            "num_class": class_count if objective == "multiclass" else 1,
            "min_data_in_leaf": int(np.clip(len(train.y_true) // 50, 1, _MAX_MIN_LEAF_SIZE)),
            "num_threads": torch.get_num_threads(),
            **({"bagging_freq": 0} if len(train.y_true) < _MAX_MIN_LEAF_SIZE else {}),  # A bag must not be empty.
            **(parameters or {}),
        }
        categories = [] if is_category is None else np.flatnonzero(is_category).tolist()
        dataset = lightgbm.Dataset(
            train.features,
            train.y_true,
            group=train.group_sizes,
            init_score=train.offsets,
            categorical_feature=categories,
        )
        validation_sets = []
        if validation is not None and len(validation.y_true):
            resolved.setdefault("early_stopping_round", _EARLY_STOPPING_ROUNDS)
            validation_sets = [
                dataset.create_valid(
                    validation.features, validation.y_true, None, validation.group_sizes, validation.offsets
                )
            ]
        round_count = max_rounds or (_MAX_ROUNDS if validation_sets else _ROUNDS_WITHOUT_VALIDATION)
        return cls(lightgbm.train(resolved, dataset, round_count, validation_sets))

    @property
    def output_size(self) -> int:
        return self.booster.num_model_per_iteration()

    def predict_outputs(self, features: np.ndarray) -> np.ndarray:
        """Return the raw outputs, float32 [examples, output_size], for `features` [examples, columns]."""
        return self._predict(features, raw_score=True).reshape(len(features), self.output_size)

    def compute_contributions(self, features: np.ndarray) -> np.ndarray:
        """Return the SHAP values of `features`: float32 [examples, output_size, columns], without the mean output."""
        shape = len(features), self.output_size, features.shape[1] + 1
        return self._predict(features, pred_contrib=True).reshape(shape)[..., :-1]

    def compute_gains(self) -> np.ndarray:
        """Return the total loss reduction of the splits on each column, float64 [columns]."""
        return self.booster.feature_importance("gain")

    def to_tensor(self) -> Tensor:
        """Return LightGBM's text format, compressed, as uint8 [bytes]."""
        return torch.frombuffer(bytearray(zlib.compress(self.booster.model_to_string().encode(), 1)), dtype=torch.uint8)

    @classmethod
    def from_tensor(cls, serialized: Tensor) -> Self:
        """Restore the model from `serialized`, the result of `to_tensor`."""
        import lightgbm

        return cls(lightgbm.Booster(model_str=zlib.decompress(serialized.cpu().numpy().tobytes()).decode()))

    def _predict(self, features: np.ndarray, **options: Any) -> np.ndarray:
        if not len(features):  # LightGBM rejects an empty matrix.
            return np.empty(0, np.float32)
        return np.asarray(self.booster.predict(features, num_threads=torch.get_num_threads(), **options), np.float32)
