"""What a recommender learns and saves. The retrieval models are not saved: each graph's own links determine them."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nodelore.gnn.recommendation.content import Whitening
from nodelore.gnn.recommendation.ranker import Ranker
from nodelore.gnn.recommendation.relation import Relation


@dataclass(frozen=True)
class RetrievalSettings:
    """The choices that were made on the training graph.

    Attributes:
        time_span: The duration of the training edges, or 0 if they have no times.
        allows_repeats: Whether a linked target is a candidate.
        uses_context: Whether the graph has context edges.
        penalty: The L2 penalty of EASE.
    """

    time_span: float
    allows_repeats: bool
    uses_context: bool
    penalty: float


@dataclass(frozen=True, eq=False)
class RecommenderModel:
    """The output of both rankers is the log odds of a link, minus those of a random pair.

    Attributes:
        relation: The predicted relation.
        settings: The settings of retrieval.
        whitening: The components of the targets' vectors.
        side_classifier: The result of `fit_side_classifier`.
        reranker: Scores a pair whose target has links.
        cold_ranker: Scores a pair whose target has none, from the content features alone.
        cold_offset: Is added to the output of `cold_ranker`. It is positive if new targets attract more links.
    """

    relation: Relation
    settings: RetrievalSettings
    whitening: Whitening
    side_classifier: np.ndarray
    reranker: Ranker
    cold_ranker: Ranker
    cold_offset: float

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the model as tensors, by name."""
        metadata = {"relation": asdict(self.relation), "settings": asdict(self.settings), "offset": self.cold_offset}
        arrays = self.whitening._asdict() | {"side_classifier": self.side_classifier}
        arrays["metadata"] = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
        rankers = self.reranker.to_tensors("reranker.") | self.cold_ranker.to_tensors("cold_ranker.")
        return {name: torch.tensor(array) for name, array in arrays.items()} | rankers

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Restore the model from `tensors`, the result of `to_tensors`."""
        metadata = json.loads(tensors["metadata"].numpy().tobytes())
        return cls(
            Relation(**metadata["relation"]),
            RetrievalSettings(**metadata["settings"]),
            Whitening(*(tensors[name].numpy() for name in Whitening._fields)),
            tensors["side_classifier"].numpy(),
            Ranker.from_tensors(tensors, "reranker."),
            Ranker.from_tensors(tensors, "cold_ranker."),
            metadata["offset"],
        )
