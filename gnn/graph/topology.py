"""Edge indexing: the input edges, deduplicated into directed arcs and undirected pairs."""

from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from nodelore.pipeline.graph import compute_pair_keys, deduplicate_keys
from nodelore.pipeline.graph_base import add_reverse_edges


class Topology:
    """The structure of a graph, without weights or features.

    Input *edges* merge into *arcs* (distinct, directed, no self-loops), and arcs into unordered *pairs*. Each index
    is computed on first access, because every mini-batch has a new topology and a model reads few of them.

    Args:
        num_nodes: Number of nodes.
        sources: Source node of each input edge, integers of shape [num_edges].
        targets: Target node of each input edge, likewise.
        device: Device of the tensors that this object creates.
        undirected_mask: bool [num_edges]: the edges that give an arc in each direction. None selects no edge.
    """

    def __init__(
        self,
        num_nodes: int,
        sources: np.ndarray,
        targets: np.ndarray,
        device: torch.device | str = "cpu",
        undirected_mask: np.ndarray | None = None,
    ) -> None:
        self.num_nodes, self.sources, self.targets, self.device = num_nodes, sources, targets, torch.device(device)
        self.undirected_mask = undirected_mask

    @cached_property
    def directed(self) -> bool:
        """False if every edge is undirected."""
        return self.undirected_mask is None or not self.undirected_mask.all()

    @cached_property
    def undirected_tensor(self) -> Tensor:
        """`undirected_mask`, which must be set, and at index -1 the value for a pair without an edge."""
        assert self.undirected_mask is not None
        return self.to_tensor(np.append(self.undirected_mask, not self.directed))

    def to_tensor(self, values: np.ndarray) -> Tensor:
        """Return `values` on this graph's device. On the CPU the memory is shared."""
        return torch.as_tensor(values, device=self.device)

    @property
    def non_loop_mask(self) -> np.ndarray:
        """bool [num_edges]: True for each edge that is not a self-loop."""
        return self.sources != self.targets

    @cached_property
    def arcs(self) -> tuple[np.ndarray, np.ndarray]:
        """Sources and targets, each int32 [num_arcs]."""
        return self._decode_unique_keys(self._encode_arc_keys())

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the higher node index, each int32 [num_pairs]."""
        return self._decode_unique_keys(
            compute_pair_keys(self.sources, self.targets, self.num_nodes)[self.non_loop_mask]
        )

    @property
    def num_pairs(self) -> int:
        return len(self.pairs[0])

    @cached_property
    def pair_index(self) -> Tensor:
        """`pairs` as int64 [2, num_pairs]."""
        return self.to_tensor(np.stack(self.pairs, dtype=np.int64))

    @cached_property
    def arc_edges(self) -> np.ndarray:
        """The index of each edge that is not a self-loop, then that of each undirected one again, for its reverse."""
        edges, sources, targets = add_reverse_edges(self.sources, self.targets, self.undirected_mask)
        return edges[sources != targets]

    @cached_property
    def edge_to_arc(self) -> np.ndarray:
        """The arc index of each of `arc_edges`."""
        return np.unique(self._encode_arc_keys(), return_inverse=True)[1]

    @cached_property
    def edge_arc_index(self) -> Tensor:
        """int64 [2, len(arc_edges)]: the edge index and the arc index."""
        return self.to_tensor(np.stack([self.arc_edges, self.edge_to_arc]))

    @cached_property
    def arc_to_pair(self) -> np.ndarray:
        """The pair index of each arc."""
        return np.unique(compute_pair_keys(*self.arcs, self.num_nodes), return_inverse=True)[1]

    @cached_property
    def neighbours(self) -> csr_array:
        """Symmetric [num_nodes, num_nodes]. An entry holds its pair index, or `num_pairs` on the full diagonal."""
        low, high = self.pairs
        nodes, pair_indices = np.arange(self.num_nodes, dtype=np.int32), np.arange(self.num_pairs, dtype=np.int32)
        # In this order each row's columns ascend, so SciPy does not sort them.
        entries = np.concatenate([pair_indices, np.full_like(nodes, self.num_pairs), pair_indices])
        coordinates = np.concatenate([high, nodes, low]), np.concatenate([low, nodes, high])
        return csr_array((entries, coordinates), shape=(self.num_nodes, self.num_nodes))

    def _encode_arc_keys(self) -> np.ndarray:
        _, sources, targets = add_reverse_edges(self.sources, self.targets, self.undirected_mask)
        return (sources.astype(np.int64) * self.num_nodes + targets)[sources != targets]

    def _decode_unique_keys(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = np.divmod(deduplicate_keys(keys), self.num_nodes)
        return rows.astype(np.int32), columns.astype(np.int32)
