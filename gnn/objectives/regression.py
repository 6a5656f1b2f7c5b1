"""One number per example."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.config import TrainConfig
from nodelore.gnn.objectives import statistics
from nodelore.gnn.objectives.base import Calibration, LabelSpace, Metric, Objective, to_float64
from nodelore.pipeline.errors import ConfigError

INTERVAL_COVERAGE = 0.9


@dataclass(frozen=True)
class RegressionObjective(Objective):
    """The Huber loss on standardised labels. Outputs and `y_true` are float32 [examples, 1].

    Attributes:
        centre: The label value of an output of 0.
        scale: The label difference of an output difference of 1.
        interval_radius: Half the width of a prediction interval, in label units. None without validation data.
    """

    centre: float = 0.0
    scale: float = 1.0
    interval_radius: float | None = None

    name, primary_metric = "regression", Metric("r2")
    has_signed_contributions = True
    compute_influences = staticmethod(statistics.compute_r2_influences)
    compute_calibrated_loss = staticmethod(statistics.compute_huber_loss)

    @classmethod
    def from_config(cls, labels: LabelSpace, task_config: Any, train_config: TrainConfig) -> Self:
        """Take the scaling from `labels`, and reject class settings in `train_config`. `task_config` is not read."""
        if train_config.class_weights != "none" or train_config.stop_on == "macro_f1":
            raise ConfigError(
                "train.class_weights and `stop_on: macro_f1` need classes, but the label is a number. "
                "Remove them, or set label_type: class."
            )
        assert labels.target_scaling
        centre, scale = labels.target_scaling
        return cls(centre, scale)

    @property
    def output_unit(self) -> float:
        return self.scale

    def compute_loss(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return half the squared error of `outputs` against `y_true`, which grows only linearly for outliers."""
        return functional.huber_loss(outputs, y_true, delta=statistics.HUBER_DELTA)

    def compute_metrics(self, outputs: Tensor, y_true: Tensor) -> dict[str, Tensor]:
        """Return the R² of `outputs`, which is NaN if `y_true` is constant, and the RMSE and MAE in label units."""
        targets = to_float64(y_true)
        errors = to_float64(outputs) - targets
        squared_error, variance = errors.square().mean(), (targets - targets.mean()).square().mean()
        return {
            "r2": (1 - squared_error / variance).where(targets.max() > targets.min(), torch.nan),
            "rmse": self.scale * squared_error.sqrt(),
            "mae": self.scale * errors.abs().mean(),
        }

    def fit_calibration(self, outputs: Sequence[Tensor], y_true: Tensor) -> Calibration:
        """Return the split-conformal `interval_radius` from the validation `outputs` and `y_true`."""
        errors = np.sort(np.abs(self._predict_values(outputs) - self._predict_values([y_true])))
        rank = math.ceil(INTERVAL_COVERAGE * (len(errors) + 1))
        return {"interval_radius": float(errors[rank - 1])} if rank <= len(errors) else {}

    def decode_outputs(self, outputs: Sequence[Tensor], top_k: int = 0) -> dict[str, pa.Array]:
        """Decode the mean of `outputs` to `prediction`, `lower` and `upper`. `top_k` must be 0."""
        if top_k:
            raise ConfigError(f"top_k is {top_k}, but this run predicts numbers, not classes. Remove it.")
        values, radius = self._predict_values(outputs), self.interval_radius
        lower, upper = (
            pa.nulls(len(values), pa.float64()) if radius is None else pa.array(values + sign * radius)
            for sign in (-1, 1)
        )
        return {"prediction": pa.array(values), "lower": lower, "upper": upper}

    def _predict_values(self, outputs: Sequence[Tensor]) -> np.ndarray:
        return self.centre + self.scale * torch.stack(list(outputs)).cpu().double().mean(0)[:, 0].numpy()
