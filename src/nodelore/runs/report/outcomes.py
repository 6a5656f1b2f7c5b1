"""The true and predicted classes of a classifier, as sparse indicator matrices for one label per row or several."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from nodelore.pipeline.columns import get_parent_indices, is_list, to_array
from nodelore.pipeline.graph import Labels
from nodelore.runs.explanation import format_excerpt

_MAX_LISTED_CLASSES = 8


@dataclass(frozen=True, eq=False)
class ClassOutcomes:
    class_names: list[str]
    """The classes that are labelled or predicted."""
    y_true: csr_array
    y_pred: csr_array
    """Both int32 of shape [rows, classes], with 1 where a row has the class."""
    confidences: np.ndarray
    is_labelled: np.ndarray
    multilabel: bool

    @classmethod
    def from_predictions(cls, predictions: pa.Table, labels: Labels | None) -> Self:
        """Align one graph's `predictions` with its `labels`, which have the same rows."""
        predicted = to_array(predictions["prediction"])
        row_count, multilabel = len(predicted), is_list(predicted.type)
        rows = get_parent_indices(predicted) if multilabel else np.arange(row_count)
        values = (predicted.flatten() if multilabel else predicted).cast(pa.string())
        labelled_classes = labels.classes.cast(pa.string()) if labels else values[:0]
        names = pc.unique(pa.concat_arrays([labelled_classes, values]))  # The labelled classes keep their indices.
        y_true, y_pred = (
            csr_array((np.ones(len(entries[0]), np.int32), entries), shape=(row_count, len(names)))
            for entries in (list_label_entries(labels), (rows, pc.index_in(values, names).to_numpy()))
        )
        if labels and labels.is_observed is not None:  # A prediction for a missing label is not an error.
            y_pred = y_pred[:, : len(labels.classes)].multiply(labels.is_observed).tocsr()
            y_pred.resize(y_true.shape)
            y_pred.eliminate_zeros()
        return cls(
            class_names=[format_excerpt(name, 80) for name in names],
            y_true=y_true,
            y_pred=y_pred,
            confidences=predictions["confidence"].to_numpy(),
            is_labelled=labels.is_labelled if labels else np.zeros(row_count, bool),
            multilabel=multilabel or bool(labels and labels.multilabel),
        )

    @cached_property
    def f1_terms(self) -> np.ndarray:
        """Shape [2, rows]: twice the correctly predicted classes, and the true plus the predicted classes."""
        return np.stack([2 * self.y_true.multiply(self.y_pred).sum(1), self.y_true.sum(1) + self.y_pred.sum(1)])

    @cached_property
    def is_misclassified(self) -> np.ndarray:
        return self.is_labelled & (self.f1_terms[0] < self.f1_terms[1])

    def compute_score(self, rows: np.ndarray) -> float:
        """Return the micro-F1 of `rows`, which is their accuracy where each has one label."""
        return float(self.f1_terms[0, rows].sum() / max(1, self.f1_terms[1, rows].sum()))

    def describe_row(self, row: int) -> dict[str, str]:
        """Return the true and the predicted classes of `row` as text, under their keys in report.json."""
        return {"truth": self._format_classes(self.y_true, row), "prediction": self._format_classes(self.y_pred, row)}

    def _format_classes(self, indicators: csr_array, row: int) -> str:
        names = [self.class_names[index] for index in indicators.indices[slice(*indicators.indptr[row : row + 2])]]
        suffix = f" and {len(names) - _MAX_LISTED_CLASSES} more" if len(names) > _MAX_LISTED_CLASSES else ""
        return ", ".join(names[:_MAX_LISTED_CLASSES]) + suffix or "no class"


def list_label_entries(labels: Labels | None) -> tuple[np.ndarray, ...]:
    """Return the row index and the class index of every label, as two arrays."""
    if labels is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    if labels.multilabel:
        return labels.codes.nonzero()
    return np.flatnonzero(labels.is_labelled), labels.codes[labels.is_labelled]
