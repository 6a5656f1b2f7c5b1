"""Ridge regression, with boosted trees on its residuals. Trees alone approximate a linear effect poorly."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from nodelore.gnn.ensemble.boosted_trees import BoostedTrees, TreeExamples

_PENALTIES = np.logspace(0, 4, 9)
_MAX_DEVIATIONS = 4.0
_MAX_RIDGE_ROWS = 50_000


@dataclass(frozen=True)
class LinearTrees:
    """A regression model with the prediction methods of `BoostedTrees`.

    Attributes:
        linear: float32 [3, columns]: each column's centre, inverse scale and coefficient.
        trees: The model of the residuals, which includes the intercept.
    """

    linear: np.ndarray
    trees: BoostedTrees

    @classmethod
    def fit(
        cls,
        train: TreeExamples,
        validation: TreeExamples | None,
        is_category: np.ndarray | None,
        parameters: Mapping[str, Any],
    ) -> Self:
        """Fit to `train`. `validation`, `is_category` and `parameters` are as for `BoostedTrees.fit`."""
        from sklearn.linear_model import RidgeCV

        features, y_true = train.features[:_MAX_RIDGE_ROWS], train.y_true[:_MAX_RIDGE_ROWS]
        linear = np.zeros((3, features.shape[1]), np.float32)
        category_indices = set(np.flatnonzero(is_category).tolist()) if is_category is not None else set()
        for index, column in enumerate(features.T):
            if len(values := column[np.isfinite(column)].astype(np.float64)) and index not in category_indices:
                values = values.clip(*np.quantile(values, [0.01, 0.99]))  # An outlier must not set the scale.
                linear[:2, index] = values.mean(), 1 / values.std() if np.ptp(values) > 0 else 0
        linear[2] = RidgeCV(_PENALTIES).fit(_standardize(features, linear).astype(np.float64), y_true).coef_

        def subtract_linear(examples: TreeExamples) -> TreeExamples:
            return TreeExamples(
                examples.features, examples.y_true - _standardize(examples.features, linear) @ linear[2]
            )

        residuals = subtract_linear(train), validation and subtract_linear(validation)
        return cls(linear, BoostedTrees.fit("regression", *residuals, is_category=is_category, parameters=parameters))

    def predict_outputs(self, features: np.ndarray) -> np.ndarray:
        """Return float32 [examples, 1] for `features` [examples, columns]."""
        return self.trees.predict_outputs(features) + _standardize(features, self.linear) @ self.linear[2, :, None]

    def compute_contributions(self, features: np.ndarray) -> np.ndarray:
        """Return float32 [examples, 1, columns] for `features`, relative to the mean example."""
        linear_terms = _standardize(features, self.linear) * self.linear[2]
        return self.trees.compute_contributions(features) + linear_terms[:, None]

    def state_dict(self, prefix: str) -> dict[str, Tensor]:
        """Return the model under keys that start with `prefix`."""
        return {f"{prefix}.linear": torch.tensor(self.linear), f"{prefix}.linear_trees": self.trees.to_tensor()}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor], prefix: str) -> Self:
        """Restore the model that `state_dict(prefix)` added to `state`."""
        return cls(state[f"{prefix}.linear"].cpu().numpy(), BoostedTrees.from_tensor(state[f"{prefix}.linear_trees"]))


def _standardize(features: np.ndarray, linear: np.ndarray) -> np.ndarray:
    return np.nan_to_num((features - linear[0]) * linear[1]).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
