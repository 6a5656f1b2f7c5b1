"""The retrieval models of one set of links. Each is fitted at first use, in near-linear time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from nodelore.gnn.recommendation import similarities
from nodelore.gnn.recommendation.content import VectorSearch, Whitening, predict_popularity
from nodelore.gnn.recommendation.ease import Ease
from nodelore.gnn.recommendation.history import Histories
from nodelore.gnn.recommendation.model import RetrievalSettings
from nodelore.gnn.recommendation.relation import RelationGraph
from nodelore.gnn.recommendation.trends import Trends
from nodelore.pipeline.neighbours import normalize_rows


@dataclass(frozen=True, eq=False)
class Catalogue:
    """What retrieval needs besides the links.

    Attributes:
        target_nodes: The node index of each candidate target.
        node_vectors: The reduced features of all nodes, float32 [nodes, width].
        whitening: The components of the training graph's target vectors.
    """

    target_nodes: np.ndarray
    node_vectors: np.ndarray
    whitening: Whitening

    @cached_property
    def centred(self) -> np.ndarray:
        """The targets' centred unit vectors."""
        return normalize_rows(self.whitening.project_vectors(self.node_vectors[self.target_nodes]))

    @cached_property
    def whitened(self) -> np.ndarray:
        return self.whitening.project_vectors(self.node_vectors[self.target_nodes]) * self.whitening.scales

    @cached_property
    def search(self) -> VectorSearch:
        return VectorSearch(self.whitened, np.arange(len(self.target_nodes)))


class Queries(NamedTuple):
    """The sources of one batch.

    Attributes:
        histories: Their links.
        nodes: Their node indices, with -1 for a source that is not in the graph.
        excluded: [sources, targets]: the pairs that must not be recommended.
    """

    histories: Histories
    nodes: np.ndarray
    excluded: csr_array


@dataclass(frozen=True, eq=False)
class Retriever:
    """The retrieval models of one set of links.

    Attributes:
        catalogue: The targets.
        histories: The links, with one row per node.
        context: The symmetric adjacency of the other edges, or None if the model uses none.
        network_vectors: The network's embedding of each target.
        settings: The choices that were made on the training graph.
    """

    catalogue: Catalogue
    histories: Histories
    context: csr_array | None
    network_vectors: np.ndarray
    settings: RetrievalSettings

    @classmethod
    def from_edges(
        cls,
        relation_graph: RelationGraph,
        edge_mask: np.ndarray,
        catalogue: Catalogue,
        embeddings: np.ndarray,
        settings: RetrievalSettings,
    ) -> Self:
        """Use only the edges of `relation_graph` in `edge_mask`, from which the node `embeddings` were computed.

        `catalogue` and `settings` become the attributes.
        """
        context = relation_graph.build_context(edge_mask) if settings.uses_context else None
        histories = relation_graph.select_histories(edge_mask)
        return cls(catalogue, histories, context, embeddings[catalogue.target_nodes], settings)

    @cached_property
    def degrees(self) -> np.ndarray:
        """The number of sources of each target."""
        return np.bincount(self.histories.links.indices, minlength=self.histories.target_count)

    @cached_property
    def popularity_order(self) -> np.ndarray:
        return np.argsort(-self.degrees, kind="stable")

    @cached_property
    def predicted_popularity(self) -> np.ndarray:
        return predict_popularity(self.catalogue.whitened, self.degrees)

    @cached_property
    def ease(self) -> Ease:
        return Ease.fit(self.histories.links, self.settings.penalty)

    @cached_property
    def trends(self) -> Trends | None:
        return Trends(self.histories, self.settings.time_span) if self.settings.time_span else None

    @cached_property
    def target_matrices(self) -> dict[str, csr_array]:
        """The sparse target-by-target models, by name."""
        matrices = {"cooccurrence": similarities.compute_cooccurrences(self.histories)}
        if self.trends:
            matrices["successor"], matrices["predecessor"] = similarities.compute_transitions(self.histories)
        return matrices | ({"context": self.context_paths[2]} if self.context is not None else {})

    @cached_property
    def context_paths(self) -> tuple[csr_array, ...]:
        assert self.context is not None
        return similarities.compute_context_paths(self.context, self.histories.links, self.catalogue.target_nodes)

    @cached_property
    def network_search(self) -> VectorSearch:
        return VectorSearch(normalize_rows(self.network_vectors), np.flatnonzero(self.degrees))

    @cached_property
    def cold_search(self) -> VectorSearch:
        return VectorSearch(self.catalogue.whitened, np.flatnonzero(self.degrees == 0))

    def build_queries(self, nodes: np.ndarray, histories: Histories | None = None) -> Queries:
        """Return the queries of the source `nodes`, with their stored links or else with `histories`."""
        histories = histories or self.histories.select_rows(nodes)
        target_nodes = self.catalogue.target_nodes
        columns = np.searchsorted(target_nodes, nodes).clip(max=len(target_nodes) - 1)
        rows = np.flatnonzero(target_nodes[columns] == nodes)
        excluded = csr_array((np.ones(len(rows), np.float32), (rows, columns[rows])), histories.links.shape)
        return Queries(histories, nodes, excluded if self.settings.allows_repeats else excluded + histories.links)
