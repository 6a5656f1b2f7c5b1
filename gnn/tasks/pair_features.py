"""Untrained features of a pair of nodes: common neighbours, degrees and feature similarities.

A message-passing encoder cannot count common neighbours, and on a small graph it memorises the training links before
it learns that similar texts link. These features need no training, so they generalise to unseen pairs and nodes.
"""

from urllib.parse import quote

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.graph.topology import Topology
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.kernels.sparse import DenseMatrix, FeatureMatrix
from nodelore.gnn.scaling import normalize_rows

_SVD_RANK = 128
_MAX_SVD_ROWS = 100_000
_HOP_COUNTS = (0, 1, 2, 6)
"""The numbers of propagation steps after which node features are compared."""
PAIR_FEATURE_COUNT = 6 + 2 * len(_HOP_COUNTS) - 1


def compute_idf(matrix: csr_array) -> np.ndarray:
    """Return the smoothed inverse document frequency of each column of `matrix`."""
    return np.log((1 + matrix.shape[0]) / (1 + np.bincount(matrix.indices, minlength=matrix.shape[1]))) + 1


def fit_svd_basis(block: FeatureMatrix) -> Tensor:
    """Return the leading right singular vectors [columns, at most 128] of `block`, with IDF weights if it is sparse."""
    from sklearn.utils.extmath import randomized_svd

    if (row_count := block.row_count) > _MAX_SVD_ROWS:
        block = block.select_rows(torch.arange(0, row_count, -(-row_count // _MAX_SVD_ROWS), device=block.device))
    if isinstance(block, DenseMatrix):
        matrix, idf = block.to_tensor().cpu().numpy(), np.ones(block.column_count)
    else:
        matrix = block.to_scipy()
        idf = compute_idf(matrix)
        matrix = normalize_rows(matrix @ diags_array(idf.astype(np.float32)))
    *_, components = randomized_svd(matrix, min(_SVD_RANK, *matrix.shape), n_iter=3, random_state=0)
    return torch.tensor(components.T * idf[:, None], dtype=torch.float32).contiguous()


def reduce_node_features(data: GraphData, state: dict[str, Tensor], kernels: Kernels) -> Tensor:
    """Project each node block of `data` on its basis with `kernels`, centre, normalise and concatenate.

    `state` has the basis of block N under "N". Its mean is under "mean.N.NAME" for the graph `data.name`, and is
    computed from `data` and added if absent.
    """
    parts = []
    for index, block in enumerate(data.node_blocks):
        part = kernels.project_block(block, state[str(index)].to(data.device))
        mean = state.setdefault(f"mean.{index}.{quote(data.name, safe='')}", part.mean(0))
        parts.append(functional.normalize(part.sub_(mean.to(data.device)), out=part))
    return torch.cat(parts, dim=1)


def estimate_neighbour_capacity(topology: Topology, links: Topology, sample_size: int) -> int:
    """Overestimate the summed lower degree in `topology` of `sample_size` random `links` and as many negative pairs."""
    degrees = np.diff(topology.neighbours.indptr)
    min_degrees = np.minimum(degrees[links.pairs[0]], degrees[links.pairs[1]])
    return int(1.25 * sample_size * (min_degrees.mean() + degrees.mean()) + 4 * min_degrees.max())


class PairFeaturizer:
    """Computes pair features from the unmasked pairs of one graph.

    Args:
        data: The graph.
        node_features: Its rows of `reduce_node_features`.
        kernels: The kernels for its device.
        external_degrees: In a mini-batch, the number of each node's neighbours outside it.
    """

    def __init__(
        self, data: GraphData, node_features: Tensor, kernels: Kernels, external_degrees: Tensor | None = None
    ) -> None:
        is_visible = (data.adjacency.pair_weights > 0).float()
        self._adjacency = data.adjacency.build_matrix(is_visible, 0)
        self._degrees = data.adjacency.sum_by_node(is_visible) + (0 if external_degrees is None else external_degrees)
        self._kernels, self._levels = kernels, [node_features.contiguous()]
        for hop_count in range(1, _HOP_COUNTS[-1] + 1):
            node_features = kernels.multiply_sparse(data.adjacency.gcn_matrix, node_features)
            if hop_count in _HOP_COUNTS:
                self._levels.append(node_features.contiguous())
        self._norms = [level.norm(dim=1).clamp_min(1e-12) for level in self._levels]

    def compute_retrieval_vectors(self) -> Tensor:
        """Return unit vectors [num_nodes, columns] of the node features after two propagation steps."""
        return functional.normalize(self._levels[_HOP_COUNTS.index(2)])

    def __call__(self, sources: Tensor, targets: Tensor, capacity: int | None = None) -> Tensor:
        """Return float32 [pairs, PAIR_FEATURE_COUNT], which is symmetric in `sources` and `targets`.

        `capacity` is the total number of neighbours to examine. Setting it avoids a GPU synchronisation.
        """
        swap = self._degrees[sources] > self._degrees[targets]
        sources, targets = torch.where(swap, targets, sources), torch.where(swap, sources, targets)
        degrees = self._degrees[sources], self._degrees[targets]
        common_count, resource_allocation = self._count_common_neighbours(sources, targets, capacity)
        degree_features = [degree.log1p() for degree in degrees] + [(degree == 0).float() for degree in degrees]
        cosines = self._compute_cosines(sources, targets)
        return torch.stack([common_count.log1p(), resource_allocation.sqrt(), *degree_features, *cosines], dim=1)

    def _compute_cosines(self, sources: Tensor, targets: Tensor) -> list[Tensor]:
        """Compare the endpoints at each level, and then the raw features of each with the other's propagated ones."""
        levels = range(len(_HOP_COUNTS))
        level_pairs = [(n, n) for n in levels] + [pair for n in levels[1:] for pair in ((0, n), (n, 0))]
        dots = self._kernels.compute_pair_dots(self._levels, level_pairs, torch.stack([sources, targets]))
        source_norms, target_norms = ([norms[nodes] for norms in self._norms] for nodes in (sources, targets))
        cosines = {
            (i, j): dot / (source_norms[i] * target_norms[j]) for (i, j), dot in zip(level_pairs, dots.T, strict=True)
        }
        return [cosines[n, n] for n in levels] + [(cosines[0, n] + cosines[n, 0]) / 2 for n in levels[1:]]

    def _count_common_neighbours(self, sources: Tensor, targets: Tensor, capacity: int | None) -> tuple[Tensor, Tensor]:
        """Return their number and their sum of 1 / degree. `sources` has the lower degree, so hubs cost little."""
        pattern, is_visible = self._adjacency.pattern, self._adjacency.values
        row_stops = pattern.indptr[sources + 1]
        slot_stops = (row_stops - pattern.indptr[sources]).cumsum(0)
        slots = torch.arange(capacity or int(slot_stops[-1:].sum()), device=sources.device)
        pairs = torch.searchsorted(slot_stops, slots, right=True).clamp_max(len(sources) - 1)
        remaining = slot_stops[pairs] - slots
        source_entries = row_stops[pairs] - remaining.clamp_min(1)
        neighbours = pattern.indices[source_entries]
        keys = targets[pairs] * pattern.shape[1] + neighbours
        target_entries = torch.searchsorted(pattern.keys, keys).clamp_max(len(is_visible) - 1)
        is_match = (pattern.keys[target_entries] == keys) & (remaining > 0)
        is_common = is_visible[source_entries] * is_visible[target_entries] * is_match
        zeros, neighbour_degrees = self._degrees.new_zeros(len(sources)), self._degrees[neighbours].clamp_min(1)
        return zeros.index_add(0, pairs, is_common), zeros.index_add(0, pairs, is_common / neighbour_degrees)
