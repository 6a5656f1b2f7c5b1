"""The weighted mean of the members that read a graph's bag of substructures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nodelore.gnn.substructures.bag import Arrays, Bags, BagSpace
from nodelore.gnn.substructures.members import MEMBERS, MemberInputs, iter_chunks

_MIN_DENSE_COLUMNS, _MAX_DENSE_COLUMNS, _MAX_DENSE_VALUES = 512, 2048, 2**25
_DESCRIPTOR_SCALE = 0.5
"""The typical standard deviation of a log count, which the descriptors are scaled to."""
_MAX_DESCRIPTOR = 3.0
_WEIGHT_PENALTY = 50
"""The cost, in examples' worth of squared error, of a squared distance of 1 from equal weights."""


@dataclass(frozen=True, eq=False)
class WideModel:
    """Predicts class indicators or a standardised number. `state` holds all that is fitted, by GROUP.KEY."""

    state: Arrays

    @classmethod
    def fit(cls, space: BagSpace, bags: Bags, targets: np.ndarray, member_names: Sequence[str]) -> Self:
        """Fit the members, and weight them by their out-of-sample predictions of the training graphs.

        Args:
            space: The feature space of `bags`.
            bags: The training graphs.
            targets: float32 [graphs, outputs], with NaN for a missing label.
            member_names: Keys of `MEMBERS`.
        """
        from scipy.optimize import nnls

        descriptors = np.where(np.isnan(bags.descriptors).all(axis=0), 0, bags.descriptors).astype(np.float64)
        centre, is_observed = np.nanmedian(descriptors, axis=0), ~np.isnan(targets)
        deviations = np.nanmean(np.abs(descriptors - centre), axis=0)
        means = np.nansum(targets, axis=0) / is_observed.sum(axis=0).clip(1)
        state = _add_prefix("space", space.to_arrays()) | {
            "centre": centre,
            "scale": np.where(deviations > 0, deviations, np.inf),
            "means": means,
            "columns": np.clip([_MAX_DENSE_VALUES // len(targets)], _MIN_DENSE_COLUMNS, _MAX_DENSE_COLUMNS),
        }
        inputs, centred = cls(state)._build_inputs(bags), np.nan_to_num(targets - means).astype(np.float32)
        errors = []
        for name in member_names:
            member_state, predictions = MEMBERS[name].fit(inputs, centred)
            state |= _add_prefix(name, member_state)
            errors.append((predictions - centred)[is_observed].astype(np.float64))
        error_matrix, identity = np.column_stack(errors), np.eye(len(errors))
        penalty = _WEIGHT_PENALTY * np.square(error_matrix.mean(axis=1)).mean() + 1e-9
        # For weights that sum to 1, the errors combine linearly, and |w|² is the distance from equal weights.
        gram = error_matrix.T @ error_matrix + penalty * identity
        factor = np.linalg.cholesky(gram / gram.max()).T
        weights = nnls(np.vstack([factor, np.ones(len(errors))]), np.append(np.zeros(len(errors)), 1))[0]
        return cls(
            state | _add_prefix("weight", dict(zip(member_names, weights[:, None] / weights.sum(), strict=True)))
        )

    @cached_property
    def space(self) -> BagSpace:
        return BagSpace.from_arrays(select_prefix("space", self.state))

    @cached_property
    def weights(self) -> dict[str, float]:
        """The non-zero weight of each member. They sum to 1."""
        return {
            name: float(value[0]) for name, value in sorted(select_prefix("weight", self.state).items()) if value[0]
        }

    def predict_targets(self, bags: Bags) -> np.ndarray:
        """Return float32 [graphs, outputs] for `bags`. A class indicator's estimate may be outside 0 to 1."""
        predictions = np.tile(self.state["means"], (len(bags.totals), 1))
        for rows in iter_chunks(len(predictions)):
            inputs = self._build_inputs(bags.select_rows(rows))
            predictions[rows] += sum(self.weights[name] * predict(inputs) for name, predict in self._members.items())
        return predictions.astype(np.float32)

    @cached_property
    def _members(self) -> dict[str, Callable[[MemberInputs], np.ndarray]]:
        return {name: MEMBERS[name].load(select_prefix(name, self.state)) for name in self.weights}

    def _build_inputs(self, bags: Bags) -> MemberInputs:
        """The inverse hyperbolic sine limits the effect of outliers. A missing descriptor becomes the median."""
        descriptors = np.arcsinh(np.nan_to_num((bags.descriptors - self.state["centre"]) / self.state["scale"]))
        descriptors = (_DESCRIPTOR_SCALE * descriptors).clip(-_MAX_DESCRIPTOR, _MAX_DESCRIPTOR)
        counts = bags.counts[:, : int(self.state["columns"][0])].log1p().toarray()
        return MemberInputs(bags, np.hstack([descriptors, counts], dtype=np.float32))


def select_prefix[T](prefix: str, mapping: dict[str, T]) -> dict[str, T]:
    """Return the entries of `mapping` whose keys start with `prefix` and a dot, without those."""
    return {key.removeprefix(f"{prefix}."): value for key, value in mapping.items() if key.startswith(f"{prefix}.")}


def _add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{key}": array for key, array in arrays.items()}
