"""The contract check that a plug-in's author can run, in a test or interactively."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nodelore.featurizers.base import Corpus
from nodelore.featurizers.export import to_dense
from nodelore.featurizers.registry import parse_featurizer
from nodelore.pipeline.errors import NodeloreError

_SAMPLE_TEXTS = (
    "Graph networks pass messages along the edges of a graph.",
    "A short note on graph networks",
    "Rivers carry water from the hills to the sea, and the sea gives it back as rain.",
    "In 1969, 3 people flew to the Moon.",
)
_EDGE_CASE_TEXTS = ("", "{text} <b>=1+1</b>", "\u56fe\u795e\u7ecf\u7f51\u7edc caf\u00e9 \U0001f642", "word " * 2000)
_RELATIVE_TOLERANCE = 1e-3
"""A fraction of each column's largest absolute value: float32 sums differ slightly between batches."""


class ContractError(NodeloreError):
    """A featurizer would return wrong results once its rows are cached, batched or recomputed for prediction."""


def check_featurizer(featurizer: Any, texts: Sequence[str] = _SAMPLE_TEXTS) -> None:
    """Raise a NodeloreError that describes the violation if a plug-in breaks its contract.

    Args:
        featurizer: As for `deep`: a callable, a class, `module:name`, or a mapping with one of these as its `type`.
        texts: A few typical inputs. Empty, long and non-ASCII texts are added.
    """
    featurizer = parse_featurizer(featurizer).resolve_paths(Path.cwd())
    texts = list(dict.fromkeys([*texts, *_EDGE_CASE_TEXTS]))
    state, matrix = featurizer.fit_transform(Corpus(pa.array(texts)))
    expected = to_dense(matrix)

    def transform_texts(batch: Sequence[str]) -> np.ndarray:
        # A new corpus creates a new instance of a plug-in class, as prediction from a saved run does.
        return to_dense(featurizer.transform(Corpus(pa.array(batch)), state))

    if featurizer.fit(Corpus(pa.array(texts))) != state:
        raise ContractError("The fingerprint or fitted state differs between two fits. Seed all random generators.")
    if not _is_close(expected, transform_texts(texts)):
        raise ContractError(
            "A second call returns different rows. Seed all random generators, and return all fitted state from `fit`."
        )
    if not _is_close(expected, transform_texts(texts[::-1])[::-1]):
        raise ContractError("A text's row depends on its index in the batch. Return the rows in input order.")
    if not _is_close(expected, [transform_texts([text])[0] for text in texts]):
        raise ContractError(
            "A text's row depends on the other texts in its batch. Compute statistics in `fit`, and mask any padding."
        )
    if not np.ptp(expected, axis=0).any():
        raise ContractError("All texts have the same row. Pass `texts` that the featurizer can distinguish.")


def _is_close(expected: np.ndarray, actual: Iterable[np.ndarray]) -> bool:
    tolerance = _RELATIVE_TOLERANCE * np.abs(expected).max(axis=0) + 1e-6
    return all(
        expected_row.shape == row.shape and (np.abs(expected_row - row) <= tolerance).all()
        for expected_row, row in zip(expected, actual, strict=True)
    )
