"""A run's training curves, and the diagnosis of their generalisation gap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

_WINDOW_RADIUS = 5
"""Dropout makes one epoch's training score noisy, so the gap is averaged over this many epochs on each side."""
_MIN_GAP = 0.03


@dataclass(frozen=True, eq=False)
class TrainingHistory:
    """The epochs of one seed on one split."""

    split_index: int
    epochs: np.ndarray
    seconds: float
    curves: dict[str, tuple[np.ndarray, np.ndarray]]
    """The training and the validation values of "loss" and "error". NaN where one was not computed."""
    kept_index: int
    """The index of the epoch whose weights were kept."""

    @property
    def is_validated(self) -> bool:
        return bool(np.isfinite(self.curves["error"][1][self.kept_index]))

    @property
    def errors_near_kept_epoch(self) -> np.ndarray:
        window = slice(max(0, self.kept_index - _WINDOW_RADIUS), self.kept_index + _WINDOW_RADIUS + 1)
        return np.nanmean(np.stack(self.curves["error"])[:, window], axis=1)


def split_history(table: pa.Table) -> list[TrainingHistory]:
    """Split the rows of history.parquet by seed and split."""
    if not len(table):
        return []
    names = ("split", "epoch", "seconds", "train_loss", "val_loss", "train_score", "val_score", "kept")
    columns = np.stack([table[name].cast(pa.float64()).to_numpy() for name in names])
    chunks = np.split(columns, np.flatnonzero(np.diff(columns[names.index("epoch")]) <= 0) + 1, axis=1)
    return [
        TrainingHistory(
            split_index=int(split_indices[0]),
            epochs=epochs,
            seconds=seconds.sum(),
            curves={"loss": (train_loss, val_loss), "error": (1 - train_score, 1 - val_score)},
            kept_index=int(is_kept.argmax()),
        )
        for split_indices, epochs, seconds, train_loss, val_loss, train_score, val_score, is_kept in chunks
    ]


def describe_generalisation_gap(histories: Sequence[TrainingHistory]) -> tuple[str, str] | None:
    """Return a name for the gap between training and validation error, and advice. None without validation."""
    if not histories or not all(history.is_validated for history in histories):
        return None
    train_error, val_error = np.mean([history.errors_near_kept_epoch for history in histories], axis=0)
    summary = f"Around the kept epoch, the error is {train_error:.1%} in training and {val_error:.1%} in validation."
    if any(np.nanargmin(history.curves["loss"][1]) == len(history.epochs) - 1 for history in histories):
        summary += " Validation was still improving at the last epoch, so a larger train.epochs may help."
    if train_error - val_error > _MIN_GAP:
        return "Over-generalising", f"{summary} Less dropout or fewer layers narrow such a gap."
    if val_error - train_error > _MIN_GAP:
        return "Over-fitting", f"{summary} More dropout or weight decay narrows such a gap, as do more labels."
    return "Balanced", summary
