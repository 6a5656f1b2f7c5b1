"""Boosted trees that rank a link above the hardest non-links of its endpoints, in a graph without times.

Random negatives rarely resemble a link, so the network cannot order the top of a list. The trees also see negatives
from each node's nearest neighbours. An offset removes that oversampling, so both estimate the same odds.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.ensemble.boosted_trees import BoostedTrees, TreeExamples
from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.kernels.sparse import SparseMatrix
from nodelore.gnn.pairs.edges import Edges
from nodelore.gnn.pairs.negatives import NegativeSampler
from nodelore.gnn.scaling import normalize_rows
from nodelore.gnn.tasks.base import GraphSplit
from nodelore.gnn.tasks.link_network import LinkNetworkTask
from nodelore.gnn.tasks.pair_features import PairFeaturizer, compute_idf
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.id_keys import hash_values, rank_ids

_FOLD_COUNT = 8
_MIN_LINK_COUNT, _MAX_LINK_COUNT = 500, 4000
_MAX_SEARCH_SCORES, _MAX_CHUNK_SCORES = 10**9, 2**23
_POOL_SIZE, _HARD_COUNT, _RANDOM_COUNT = 40, 8, 4
_CHUNK_SIZE = 8192
_MIN_TRANSITION_WEIGHT = 0.06
"""Paths skip the weaker entries of the normalised adjacency, which bounds their number per pair."""
_ROUND_COUNT = 120
_PARAMETERS = {"learning_rate": 0.1, "num_leaves": 15, "max_bin": 63, "lambda_l2": 10, "max_delta_step": 2}
_TREE_WEIGHTS = 0.0, 0.25, 0.5, 0.75, 1.0
_AUC_TOLERANCE = 0.0005


@dataclass(frozen=True, eq=False)
class LinkTable:
    """The features of `featurizer`, the weight of the paths of three edges in `data`, and the cosine in each block.

    `blocks` are the sparse node features, whose rare words an SVD loses.
    """

    featurizer: PairFeaturizer
    blocks: list[csr_array]
    data: GraphData

    @cached_property
    def _transitions(self) -> csr_array:
        matrix = self.data.adjacency.gcn_matrix.to_scipy()
        matrix = matrix.multiply(matrix >= _MIN_TRANSITION_WEIGHT).tocsr()
        matrix.eliminate_zeros()
        return matrix

    def compute_features(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return float32 [pairs, features], which is symmetric in `sources` and `targets`."""
        chunks = []
        for pairs in np.array_split(np.stack([sources, targets], dtype=np.int64), 1 + len(sources) // _CHUNK_SIZE, 1):
            sums = [block[pairs[0]].multiply(block[pairs[1]]).sum(1) for block in self.blocks]
            first, second = (self._transitions[nodes].astype(np.float64) for nodes in pairs)
            sums.append((first @ self._transitions).multiply(second).sum(1))
            chunks.append(np.column_stack([self.featurizer(*self.data.topology.to_tensor(pairs)).cpu(), *sums]))
        return np.concatenate(chunks, dtype=np.float32)

    def predict_logits(self, trees: BoostedTrees, sources: np.ndarray, targets: np.ndarray) -> Tensor:
        """Return the logits [pairs] of `trees` for `sources` and `targets`, at a prior of 0.5."""
        return self.data.topology.to_tensor(trees.predict_outputs(self.compute_features(sources, targets))[:, 0])


def weigh_sparse_blocks(data: GraphData, state: dict[str, Tensor]) -> list[csr_array]:
    """Return the sparse node blocks of `data` as unit rows, weighted by the IDF in `state`, or add that if absent."""
    blocks = []
    for index, block in enumerate(data.node_blocks):
        if isinstance(block, SparseMatrix):
            idf = state.setdefault(
                f"idf.{index}", torch.tensor(compute_idf(matrix := block.to_scipy()), dtype=torch.float32)
            )
            blocks.append(normalize_rows(matrix @ diags_array(idf.numpy())))
    return blocks


class LinkTreeTrainer:
    """Fits the trees for one `split` of `task`, on `kernels`.

    Attributes:
        state: The IDF weights.
        table: That of all training links.
        trees: None if the graph has too few links or no validation links.
    """

    def __init__(self, task: LinkNetworkTask, split: GraphSplit, kernels: Kernels) -> None:
        graph, data, roles = split.graph, split.data, task.assign_edge_roles(split)
        self._kinds, self._id_hashes, self._rng = (
            task.get_node_kinds(graph),
            hash_values(graph.ids),
            np.random.default_rng(0),
        )
        self.state: dict[str, Tensor] = {}
        self.table = LinkTable(task.build_pair_featurizer(data, kernels), weigh_sparse_blocks(data, self.state), data)
        self.trees: BoostedTrees | None = None
        edges, id_ranks = (
            replace(Edges.from_graph(graph), is_undirected=np.ones(graph.num_edges, bool)),
            rank_ids(graph.ids),
        )
        links, val_links = (self._select_links(edges[roles == role]) for role in (SplitRole.TRAIN, SplitRole.VAL))
        remaining = max_count = min(_MAX_LINK_COUNT, _MAX_SEARCH_SCORES // (2 * graph.num_nodes))
        if min(len(links), max_count) < _MIN_LINK_COUNT or not len(val_links):
            return
        sampler, folds = NegativeSampler(links, self._kinds, id_ranks), []
        pair_folds = self._find_folds(Edges.from_request(graph, *data.topology.pairs))
        for fold in range(_FOLD_COUNT):  # A link is described without the links of its fold, as a held-out one is.
            if len(positives := links[self._find_folds(links) == fold][:remaining]):
                masked = data.mask_pairs(data.topology.to_tensor(pair_folds != fold))
                table = LinkTable(task.build_pair_featurizer(masked, kernels), self.table.blocks, masked)
                folds.append(self._sample_examples(table, positives, sampler)[1])
                remaining -= len(positives)
        self.trees = BoostedTrees.fit(
            "binary", TreeExamples.concatenate(folds), max_rounds=_ROUND_COUNT, parameters=_PARAMETERS
        )
        sampler = NegativeSampler(Edges.concatenate([links, val_links]), self._kinds, id_ranks)
        self.val_pairs, self._val_examples = self._sample_examples(self.table, val_links[: max_count // 4], sampler)

    def select_weight(self, hard_logits: Tensor, network_logits: Tensor, tree_logits: Tensor, y_true: Tensor) -> float:
        """Return the trees' weight with the lowest loss on `val_pairs`, among those that keep the network's AUC.

        Args:
            hard_logits: The network's logits for `val_pairs`.
            network_logits: Its logits for the validation links and their random negatives.
            tree_logits: The trees' logits for those.
            y_true: Their labels.
        """
        from sklearn.metrics import roc_auc_score

        assert self.trees and self._val_examples.offsets is not None
        hard_tree_logits = torch.from_numpy(self.trees.predict_outputs(self._val_examples.features)[:, 0])
        hard_labels, offsets = (
            torch.tensor(array).float() for array in (self._val_examples.y_true, self._val_examples.offsets)
        )
        aucs = {
            weight: roc_auc_score(y_true.cpu(), network_logits.lerp(tree_logits, weight).cpu())
            for weight in _TREE_WEIGHTS
        }

        def compute_loss(weight: float) -> float:
            logits = hard_logits.cpu().lerp(hard_tree_logits, weight) + offsets
            return float(functional.binary_cross_entropy_with_logits(logits, hard_labels))

        return min(
            (weight for weight in _TREE_WEIGHTS if not aucs[weight] < aucs[0] - _AUC_TOLERANCE), key=compute_loss
        )

    def _find_folds(self, pairs: Edges) -> np.ndarray:
        return pairs.hash_pairs(self._id_hashes) % np.uint64(_FOLD_COUNT)

    def _select_links(self, edges: Edges) -> Edges:
        """Return one of `edges` per link, in an order and a direction that row order does not affect."""
        edges = edges.add_reverses()
        edges = edges[self._id_hashes[edges.sources] < self._id_hashes[edges.targets]]
        return edges[np.unique(edges.hash_pairs(self._id_hashes), return_index=True)[1]]

    def _sample_examples(self, table: LinkTable, links: Edges, sampler: NegativeSampler) -> tuple[Edges, TreeExamples]:
        """Return both directions of `links` and negatives with the same sources, and their rows of `table`."""
        positives = links.add_reverses()
        positives = replace(positives, rows=np.arange(len(positives)))
        pools, kind_sizes = (
            self._find_nearest(table, positives),
            np.bincount(self._kinds)[self._kinds[positives.targets]],
        )
        pool_sizes, hard = np.minimum(kind_sizes, pools.shape[1]), positives[positives.rows.repeat(_HARD_COUNT)]
        hard = replace(hard, targets=pools[hard.rows, self._rng.integers(pool_sizes[hard.rows])])
        random = sampler.replace_targets(positives[positives.rows.repeat(_RANDOM_COUNT)], self._rng)
        pairs = Edges.concatenate([positives, hard[sampler.select_negatives(hard)], random])
        is_pooled = (pools[pairs.rows] == pairs.targets[:, None]).any(1)
        offsets = -np.log(_RANDOM_COUNT + is_pooled * _HARD_COUNT * (kind_sizes / pool_sizes)[pairs.rows])
        features, y_true = table.compute_features(pairs.sources, pairs.targets), np.arange(len(pairs)) < len(positives)
        return pairs, TreeExamples(features, y_true, offsets=offsets)

    def _find_nearest(self, table: LinkTable, positives: Edges) -> np.ndarray:
        """Return the nodes [positives, at most _POOL_SIZE] nearest to each source, those of its target's kind first."""
        vectors, to_tensor, pools = table.featurizer.compute_retrieval_vectors(), table.data.topology.to_tensor, []
        kinds = to_tensor(self._kinds)
        for chunk in positives.split_chunks(1 + _MAX_CHUNK_SCORES // len(vectors)):
            scores = vectors[to_tensor(chunk.sources)] @ vectors.T
            scores.masked_fill_(kinds[to_tensor(chunk.targets), None] != kinds, -torch.inf)
            pools.append(scores.topk(min(_POOL_SIZE, len(vectors))).indices.cpu().numpy())
        return np.concatenate(pools)
