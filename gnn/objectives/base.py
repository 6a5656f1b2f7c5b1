"""The interface of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
from torch import Tensor

from nodelore.gnn.config import TrainConfig

MASKED_LOGIT = -1e4
"""The logit of a class that is not allowed. It is finite, and small enough in magnitude to keep the loss precise."""

type Calibration = dict[str, float]
"""Values of an objective's fields that are fitted after training, by field name. A saved run stores them."""


class LabelSpace(Protocol):
    """The attributes of `LabelEncoder` that an objective reads."""

    @property
    def classes(self) -> pa.Array: ...
    @property
    def positive_index(self) -> int | None: ...
    @property
    def target_scaling(self) -> list[float] | None: ...


class Metric(NamedTuple):
    """A key of `Objective.compute_metrics`, and its direction."""

    name: str
    greater_is_better: bool = True


class Objective(ABC):
    """The loss, metrics and prediction columns of one type of target.

    `compute_loss` and `compute_metrics` run every epoch, so they must not synchronise with a GPU.

    Attributes:
        name: The key in `OBJECTIVES`.
        primary_metric: The metric for early stopping, `compare` and `tune`.
        uses_softmax: Whether the outputs of an example are the logits of mutually exclusive classes.
        has_signed_contributions: Whether an explanation also lists the inputs that lower the output.
        has_threshold: Whether `train.threshold` applies.
    """

    name: ClassVar[str]
    primary_metric: ClassVar[Metric]
    uses_softmax: ClassVar[bool] = False
    has_signed_contributions: ClassVar[bool] = False
    has_threshold: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def from_config(cls, labels: LabelSpace, task_config: Any, train_config: TrainConfig) -> Self:
        """Create the objective for `labels`, with the settings `task_config` and `train_config`."""

    @property
    def output_size(self) -> int:
        """The number of outputs per example."""
        return 1

    @abstractmethod
    def compute_loss(self, outputs: Tensor, y_true: Tensor) -> Tensor:
        """Return the mean loss of `outputs` [examples, ...] against `y_true` [examples, ...], as a scalar."""

    @abstractmethod
    def compute_metrics(self, outputs: Tensor, y_true: Tensor) -> dict[str, Tensor]:
        """Return each scalar metric of `outputs` against `y_true` by name, with `primary_metric` first."""

    @abstractmethod
    def decode_outputs(self, outputs: Sequence[Tensor], top_k: int = 0) -> dict[str, pa.Array]:
        """Convert `outputs`, one tensor per network, to prediction columns that list up to `top_k` alternatives."""

    @staticmethod
    @abstractmethod
    def compute_influences(outputs: np.ndarray, y_true: np.ndarray, /) -> dict[str, np.ndarray]:
        """Return the zero-mean influence [examples] of each example on each metric of `outputs` against `y_true`."""

    @staticmethod
    @abstractmethod
    def compute_calibrated_loss(outputs: np.ndarray, y_true: np.ndarray, /) -> float:
        """Return the loss of `outputs` against `y_true` at the temperature that minimises it."""

    @property
    def output_unit(self) -> float:
        """The factor from an output to the units of an explanation."""
        return 1.0

    def list_output_values(self) -> list[Any]:
        """Return the label value that each output stands for, if any."""
        return []

    def select_explained_outputs(self, outputs: Sequence[Tensor]) -> tuple[np.ndarray, list[Any], list[float | None]]:
        """Return each example's output index to explain, its prediction and its confidence, from `outputs`."""
        predictions = self.decode_outputs(outputs)["prediction"].to_pylist()
        return np.zeros(len(predictions), np.int64), predictions, [None] * len(predictions)

    def get_calibration(self) -> Calibration:
        """Return the calibration that applies without validation data."""
        return {}

    def fit_calibration(self, outputs: Sequence[Tensor], y_true: Tensor) -> Calibration:
        """Fit to the validation `outputs`, one tensor per network, and `y_true`. Updates `get_calibration`."""
        return {}

    def apply_calibration(self, calibration: Calibration) -> Self:
        """Return the objective that scores and decodes with the entries of `calibration` that are its fields."""
        values = {name: value for name, value in calibration.items() if hasattr(self, name)}
        return replace(self, **values)  # type: ignore[type-var]

    def select_outputs(self, output_indices: Sequence[int]) -> Self:
        """Return the objective for tensors that have only the columns `output_indices`."""
        return self

    def center_outputs(self, outputs: Tensor) -> Tensor:
        """Subtract the row means if a softmax ignores them, so that the magnitude of `outputs` is meaningful."""
        return outputs - outputs.mean(1, keepdim=True) if self.uses_softmax else outputs


@dataclass(frozen=True, eq=False)
class ClassificationObjective(Objective):
    """An objective with one logit per class.

    Attributes:
        classes: The label value of each output.
        balanced: Whether every class has the same total weight in the loss of a batch.
    """

    classes: pa.Array
    balanced: bool = False

    @classmethod
    def from_config(cls, labels: LabelSpace, task_config: Any, train_config: TrainConfig) -> Self:
        """Balance the classes of `labels` if `train_config` sets `class_weights`. `task_config` is not read."""
        return cls(labels.classes, train_config.class_weights == "balanced")

    @property
    def output_size(self) -> int:
        return len(self.classes)

    def select_outputs(self, output_indices: Sequence[int]) -> Self:
        return replace(self, classes=self.classes.take(output_indices))

    def list_output_values(self) -> list[Any]:
        return self.classes.to_pylist()

    def select_explained_outputs(self, outputs: Sequence[Tensor]) -> tuple[np.ndarray, list[Any], list[float | None]]:
        """Return the index, value and probability of the class that `outputs` predict."""
        y_pred = self._select_classes(probabilities := self.predict_proba(outputs))
        return y_pred, self.classes.take(y_pred).to_pylist(), probabilities[np.arange(len(y_pred)), y_pred].tolist()

    def _select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(1)

    def predict_proba(self, outputs: Sequence[Tensor]) -> np.ndarray:
        """Return the mean probabilities, float32 [examples, classes], of several networks' logits."""
        first, *rest = (logits.softmax(1) if self.uses_softmax else logits.sigmoid() for logits in outputs)
        return (sum(rest, first) / len(outputs)).cpu().numpy()

    def decode_outputs(self, outputs: Sequence[Tensor], top_k: int = 0) -> dict[str, pa.Array]:
        """Decode `outputs` to `prediction` and `confidence` and, with `top_k`, `top_classes` and `top_confidences`."""
        probabilities = self.predict_proba(outputs)
        columns = self._decode_probabilities(probabilities)
        if top_k:
            is_masked = (outputs[0] < MASKED_LOGIT / 2).cpu().numpy()
            top_k = min(top_k, int((~is_masked).sum(1).max(initial=0)))
            top_indices = np.argsort(np.where(is_masked, 1, -probabilities), axis=1, kind="stable")[:, :top_k]
            lengths, confidences = np.full(len(top_indices), top_k), np.take_along_axis(probabilities, top_indices, 1)
            columns["top_classes"] = build_list_array(self.classes.take(top_indices.ravel()), lengths)
            columns["top_confidences"] = build_list_array(pa.array(confidences.ravel()), lengths)
        return columns

    @abstractmethod
    def _decode_probabilities(self, probabilities: np.ndarray) -> dict[str, pa.Array]:
        """Return the columns `prediction` and `confidence` for `probabilities` [examples, classes]."""

    def _compute_f1_scores(self, true_positives: Tensor, occurrences: Tensor) -> dict[str, Tensor]:
        """Return micro-F1 as the primary metric, and macro-F1 over the classes that are present or predicted.

        `occurrences` [classes] is the number of predictions plus the number of labels of each class.
        """
        true_positives, occurrences = to_float64(true_positives), to_float64(occurrences)
        return {
            self.primary_metric.name: 2 * true_positives.sum() / occurrences.sum().clamp_min(1),
            "macro_f1": (2 * true_positives / occurrences).nanmean().nan_to_num(),
        }


def to_float64(values: Tensor) -> Tensor:
    """Convert `values` to float64, or to float32 on MPS, which has no float64."""
    return values.float() if values.is_mps else values.double()


def build_list_array(items: pa.Array, lengths: np.ndarray) -> pa.Array:
    """Split `items` into consecutive lists of the given `lengths`."""
    return pa.ListArray.from_arrays(np.concatenate([[0], lengths.cumsum()]), items)
