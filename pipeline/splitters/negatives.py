"""Sampling unlinked pairs. Pairs are keys from `compute_pair_keys`."""

import numpy as np

from nodelore.pipeline.graph import compute_pair_keys, deduplicate_keys


def contains_keys(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return whether each of the non-negative `keys` is in `sorted_keys`."""
    return np.append(sorted_keys, -1)[np.searchsorted(sorted_keys, keys)] == keys


def sample_negative_edges(
    link_keys: np.ndarray, num_nodes: int, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample distinct unlinked pairs of distinct nodes, by rejection.

    Args:
        link_keys: The sorted keys of the pairs to exclude.
        num_nodes: The number of nodes in the graph.
        sample_count: The number of pairs. It must not exceed the number of unlinked pairs.
        rng: The source of randomness.

    Returns:
        int64 [sample_count] pair keys, in random order.
    """
    pair_count = num_nodes * (num_nodes - 1) // 2
    negatives = np.empty(0, np.int64)
    while len(negatives) < sample_count:
        attempt_count = int(1.2 * sample_count * pair_count / (pair_count - len(link_keys))) + 16
        sources, targets = rng.integers(num_nodes, size=(2, attempt_count))
        keys = deduplicate_keys(compute_pair_keys(sources, targets, num_nodes)[sources != targets])
        negatives = deduplicate_keys(np.append(negatives, keys[~contains_keys(link_keys, keys)]))
    return rng.permutation(negatives)[:sample_count]


def sample_matched_negatives(
    link_keys: np.ndarray, positive_keys: np.ndarray, kinds: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sample a distinct unlinked pair for each positive, between the same two kinds, so that kinds predict nothing.

    Args:
        link_keys: The sorted keys of the pairs to exclude.
        positive_keys: The links to match.
        kinds: int64 [nodes], the kind of each node.
        rng: The source of randomness.

    Returns:
        int64 [positives] pair keys, with -1 where the two kinds have no unlinked pair left.
    """
    num_nodes, sizes = len(kinds), np.bincount(kinds)
    members, offsets = np.argsort(kinds, kind="stable"), sizes.cumsum() - sizes
    link_blocks, blocks = (_compute_kind_pairs(keys, kinds) for keys in (link_keys, positive_keys))
    link_blocks.sort()
    first, second = endpoint_kinds = np.stack(np.divmod(blocks, len(sizes)))
    pair_counts = np.where(first == second, sizes[first] * (sizes[first] - 1) // 2, sizes[first] * sizes[second])
    free_counts = pair_counts - np.searchsorted(link_blocks, blocks, "right") + np.searchsorted(link_blocks, blocks)
    order = rng.permutation(len(blocks))
    order = order[np.argsort(blocks[order], kind="stable")]
    pending = order[np.arange(len(order)) - np.searchsorted(blocks[order], blocks[order]) < free_counts[order]]
    negatives, used_keys = np.full(len(blocks), -1), link_keys
    while len(pending):
        # The last few positives get many attempts each, because their kinds may have few unlinked pairs.
        rows = np.tile(pending, max(1, len(link_keys) // 4 // len(pending)))
        sources, targets = members[offsets[endpoint_kinds[:, rows]] + rng.integers(sizes[endpoint_kinds[:, rows]])]
        keys = compute_pair_keys(sources, targets, num_nodes)
        accepted = np.flatnonzero((sources != targets) & ~contains_keys(used_keys, keys))
        accepted = accepted[np.unique(rows[accepted], return_index=True)[1]]
        accepted = accepted[np.unique(keys[accepted], return_index=True)[1]]
        negatives[rows[accepted]] = keys[accepted]
        used_keys = np.insert(used_keys, np.searchsorted(used_keys, keys[accepted]), keys[accepted])
        pending = pending[negatives[pending] < 0]
    return negatives


def _compute_kind_pairs(keys: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    sources, targets = np.divmod(keys, len(kinds))
    return compute_pair_keys(kinds[sources], kinds[targets], int(kinds.max()) + 1)
