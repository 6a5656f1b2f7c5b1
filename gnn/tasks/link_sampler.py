"""Samples the examples of one link prediction step on the device."""

import numpy as np
import torch
from torch import Tensor

from nodelore.gnn.graph.data import GraphData
from nodelore.gnn.graph.topology import Topology

_ATTEMPT_COUNT = 8
"""Candidates per negative pair. A fixed count needs no synchronisation with a GPU."""


class LinkSampler:
    """Samples `sample_size` links of `data`, in proportion to `weights` [pairs] if set, and as many negative pairs.

    With `kinds` [nodes], each negative joins the same two kinds as its link. With `later_links`, the links are sampled
    from those instead, and nothing is masked.
    """

    def __init__(
        self,
        data: GraphData,
        sample_size: int,
        weights: Tensor | None,
        kinds: np.ndarray | None = None,
        later_links: Topology | None = None,
    ) -> None:
        self._links = later_links or data.topology
        self._data, self._sample_size, self._weights = data, sample_size, weights
        self._entry_keys = entry_keys = data.receptive_field.pattern.keys
        self._zero_count = data.num_nodes**2 - len(entry_keys)
        self._zeros_before = entry_keys - torch.arange(len(entry_keys), device=entry_keys.device)
        """For each entry of A + I in row-major order, the number of zeros before it."""
        self._kind_index = None
        if kinds is not None and (sizes := np.bincount(kinds)).max() < len(kinds):
            arrays = np.argsort(kinds, kind="stable"), (sizes.cumsum() - sizes)[kinds], sizes[kinds]
            self._kind_index = data.topology.to_tensor(np.stack(arrays))
            """The nodes sorted by kind, and for each node the offset and the size of its kind among them."""

    def sample_pairs(self) -> tuple[GraphData, Tensor]:
        """Return the graph with the sampled links masked, and endpoints [2, 2 * sample_size]: links, then negatives."""
        data = self._data
        priorities = torch.empty(self._links.num_pairs, device=data.device).exponential_()
        priorities = priorities if self._weights is None else priorities / self._weights
        link_indices = priorities.topk(self._sample_size, largest=False).indices
        links = self._links.pair_index.index_select(1, link_indices)
        keys = self._sample_negatives() if self._kind_index is None else self._match_negatives(links, *self._kind_index)
        negatives = torch.stack([keys // data.num_nodes, keys % data.num_nodes])
        if self._links is data.topology:
            data = data.mask_pairs(torch.ones_like(priorities, dtype=torch.bool).index_fill_(0, link_indices, False))
        return data, torch.cat([links, negatives], dim=1)

    def _sample_negatives(self) -> Tensor:
        # The key of the n-th zero is n plus the number of entries before it, so no sample is rejected.
        zero_ranks = torch.randint(self._zero_count, (self._sample_size,), device=self._data.device)
        return zero_ranks + torch.searchsorted(self._zeros_before, zero_ranks, right=True)

    def _match_negatives(self, links: Tensor, members: Tensor, offsets: Tensor, sizes: Tensor) -> Tensor:
        """Return the key of an unlinked candidate for each of `links`, or of any pair if all candidates are linked."""
        draws = torch.randint(2**62, (_ATTEMPT_COUNT, *links.shape), device=links.device)
        endpoints = members[offsets[links] + draws % sizes[links]]
        candidates, keys = endpoints[:, 0] * self._data.num_nodes + endpoints[:, 1], self._sample_negatives()
        # The last entry of A + I has the largest possible key, so every index is in range.
        is_linked = self._entry_keys[torch.searchsorted(self._entry_keys, candidates)] == candidates
        for attempt in range(_ATTEMPT_COUNT):
            keys = torch.where(is_linked[attempt], keys, candidates[attempt])
        return keys
