"""Stage 1: retrieves each source's candidates from several cheap models, whose scores become the reranker's inputs."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from nodelore.gnn.recommendation.retriever import Queries, Retriever
from nodelore.gnn.recommendation.sparse_ops import (
    gather_dots,
    gather_products,
    get_row_indices,
    multiply_top_k,
    select_first_columns,
    select_top_k,
)
from nodelore.pipeline.neighbours import normalize_rows

LIST_LENGTH = 50
"""The length of the lists that are evaluated. A longer list retrieves proportionally more candidates."""
_DECAYS = {"all": 1.0, "recent": 0.9, "latest": 0.6}
"""The weight of a link relative to the source's next link."""
_EASE_COUNT, _SPARSE_COUNT, _VECTOR_COUNT, _POPULAR_COUNT = 40, 25, 10, 10
_EPSILON = np.float32(1e-9)


@dataclass(frozen=True, eq=False)
class RetrievalBatch:
    """The scores of `retriever` for `queries`. The features of a pair do not depend on the other pairs."""

    retriever: Retriever
    queries: Queries
    _top_lists: dict[tuple[str, int], csr_array] = field(default_factory=dict, init=False)

    @cached_property
    def _weights(self) -> dict[str, csr_array]:
        decays = _DECAYS if self.retriever.trends else {"all": 1.0}
        return {name: self.queries.histories.weigh_links(decay) for name, decay in decays.items()}

    @cached_property
    def _ease_scores(self) -> dict[str, np.ndarray]:
        return {f"ease.{name}": self.retriever.ease.score_targets(weights) for name, weights in self._weights.items()}

    @cached_property
    def _sparse_factors(self) -> dict[str, tuple[csr_array, csr_array]]:
        """The two factors of each sparse score."""
        retriever, nodes = self.retriever, self.queries.nodes
        factors = {
            f"{model_name}.{name}": (weights, matrix)
            for model_name, matrix in retriever.target_matrices.items()
            for name, weights in self._weights.items()
            if name != ("all" if model_name in ("successor", "predecessor") else "latest")
        }
        if retriever.context is not None:
            neighbours = csr_array(retriever.context[nodes].multiply(nodes[:, None] >= 0))
            factors["context.direct"] = neighbours, retriever.context_paths[0]
            factors["context.neighbours"] = neighbours, retriever.context_paths[1]
        return factors

    @cached_property
    def _profiles(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The source vectors and the target vectors of each dense score."""
        catalogue, nodes, profiles = self.retriever.catalogue, self.queries.nodes, {}
        spaces = {"text.ridge": catalogue.whitened, "text.cosine": catalogue.centred}
        for space, vectors in (spaces | {"network": self.retriever.network_search.vectors}).items():
            for name in list(self._weights)[:2]:
                profiles[f"{space}.{name}"] = normalize_rows(self._weights[name] @ vectors), vectors
        own_vectors = catalogue.node_vectors[nodes] @ catalogue.whitening.basis * (nodes[:, None] >= 0)
        return profiles | {"text.own": (own_vectors, catalogue.centred)}

    def retrieve_candidates(self, k: int = LIST_LENGTH) -> csr_array:
        """Return a mask [sources, targets] of at least `k` candidates per source, if as many are not excluded."""
        retriever, (histories, _, excluded), scale = self.retriever, self.queries, -(-k // LIST_LENGTH)
        profiles = {name.rpartition(".")[0]: vectors for name, (vectors, _) in self._profiles.items()}
        masks = [self._select_top(name, scale) for name in (*self._ease_scores, *self._sparse_factors)]
        for search, name in (
            (retriever.catalogue.search, "text.ridge"),
            (retriever.cold_search, "text.ridge"),
            (retriever.network_search, "network"),
        ):
            masks.append(search.find_nearest(profiles[name], scale * _VECTOR_COUNT))
        counts = np.full(histories.row_count, min(scale * _POPULAR_COUNT, histories.target_count))
        orders = [retriever.popularity_order, *([retriever.trends.order] if retriever.trends else [])]
        masks += [select_first_columns(order, counts, excluded) for order in orders]
        candidates = _merge_masks([*masks, self._weights["all"]], excluded)
        missing_counts = min(k, histories.target_count) - np.diff(candidates.indptr)
        if (missing_counts > 0).any():
            padding = select_first_columns(retriever.popularity_order, missing_counts, candidates + excluded)
            candidates = _merge_masks([candidates, padding], excluded)
        return candidates

    def compute_content_features(self, pairs: csr_array) -> dict[str, np.ndarray]:
        """Return the features [pairs.nnz] that do not depend on the links of the targets in `pairs`."""
        features = {name: gather_dots(*vectors, pairs) for name, vectors in self._profiles.items() if "text" in name}
        return features | {
            "text.popularity": self.retriever.predicted_popularity[pairs.indices],
            "source.degree": self.queries.histories.lengths[get_row_indices(pairs)],
        }

    def compute_features(self, pairs: csr_array) -> dict[str, np.ndarray]:
        """Return the features [pairs.nnz] of the pattern `pairs`, by a name that starts with their model's name."""
        retriever, histories, rows, targets = (
            self.retriever,
            self.queries.histories,
            get_row_indices(pairs),
            pairs.indices,
        )
        scores = {name: gather_products(*factors, pairs) for name, factors in self._sparse_factors.items()}
        ease_columns = np.full(histories.target_count, -1)
        ease_columns[retriever.ease.columns] = np.arange(len(retriever.ease.columns))
        is_modelled = (ease_columns := ease_columns[targets]) >= 0
        for name, matrix in self._ease_scores.items():
            scores[name] = np.zeros(pairs.nnz, np.float32)
            scores[name][is_modelled] = matrix[rows[is_modelled], ease_columns[is_modelled]]
        features = scores | self.compute_content_features(pairs)
        for name, values in scores.items():
            top_list = self._select_top(name)
            top_means = np.bincount(get_row_indices(top_list), top_list.data, histories.row_count) / _SPARSE_COUNT
            features[f"{name}.relative"] = values / (top_means.astype(np.float32) + _EPSILON)[rows]
        features |= {
            name: gather_dots(*vectors, pairs) for name, vectors in self._profiles.items() if "network" in name
        }
        log_degrees, weights = np.log1p(retriever.degrees, dtype=np.float32), list(self._weights.values())[:2][-1]
        mean_log_degrees = (weights @ log_degrees / (weights.sum(axis=1) + _EPSILON))[rows]
        features["popularity.degree"] = log_degrees[targets]
        features["target.relative_degree"] = log_degrees[targets] - mean_log_degrees
        features["source.mean_target_degree"] = mean_log_degrees
        if retriever.settings.allows_repeats:
            counts = {"count": histories.build_matrix(np.ones(len(histories.targets)))}
            features |= {f"repeat.{name}": matrix[rows, targets] for name, matrix in (self._weights | counts).items()}
        return features | (retriever.trends.compute_features(histories, rows, targets) if retriever.trends else {})

    def _select_top(self, name: str, scale: int = 1) -> csr_array:
        """Return the highest scores of the model `name`, in lists of `scale` times the default length."""
        if (name, scale) not in self._top_lists:
            excluded, max_count = self.queries.excluded, self.queries.histories.target_count
            if name in self._ease_scores:
                count = min(scale * _EASE_COUNT, max_count)
                top_list = select_top_k(self._ease_scores[name], self.retriever.ease.columns, count, excluded)
            else:
                top_list = multiply_top_k(*self._sparse_factors[name], min(scale * _SPARSE_COUNT, max_count), excluded)
            self._top_lists[name, scale] = top_list
        return self._top_lists[name, scale]


def _merge_masks(masks: list[csr_array], excluded: csr_array) -> csr_array:
    """Return the union of the patterns of `masks` without that of `excluded`, with sorted columns."""
    rows, columns = np.concatenate([*map(get_row_indices, masks)]), np.concatenate([mask.indices for mask in masks])
    union = csr_array((np.ones(len(rows), bool), (rows, columns)), excluded.shape)
    return union > excluded.astype(bool)
