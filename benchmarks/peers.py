"""The same models as a user of DGL or PyG would write them, each on that library's fastest CPU path."""

import math
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nodelore.gnn.config import TrainConfig
from nodelore.gnn.graph.topology import Topology
from nodelore.gnn.kernels.reference import Kernels
from nodelore.gnn.kernels.sparse import SparseMatrix
from nodelore.pipeline.graph import SplitRole, TextGraph
from nodelore.pipeline.optional import import_dgl

type Layer = Callable[..., Tensor]


class DglBackend:
    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        self.dgl = import_dgl()
        self.graph = self.dgl.graph(tuple(edge_index), num_nodes=num_nodes)
        self.set_graph(self.dgl.add_self_loop(self.graph))

    def set_graph(self, looped_graph: Any) -> None:
        self.looped_graph, self.scale = looped_graph, looped_graph.in_degrees().float().rsqrt()[:, None]

    def propagate(self, h: Tensor) -> Tensor:
        return self.dgl.ops.copy_u_sum(self.looped_graph, h * self.scale) * self.scale

    def build_residual_layer(self, config: Any, layer: int) -> tuple[nn.Module, Layer]:
        linear, beta = nn.Linear(config.hidden, config.hidden, bias=False), math.log(config.lambda_ / layer + 1)

        def forward(h: Tensor, initial: Tensor) -> Tensor:
            mixed = torch.lerp(self.propagate(h), initial, config.alpha)
            return torch.addmm(mixed, mixed, linear.weight, beta=1 - beta, alpha=beta)

        return linear, forward

    def build_layer(self, kind: str, input_size: int, output_size: int, heads: int) -> tuple[nn.Module, Layer]:
        if kind == "gat":
            conv = self.dgl.nn.GATConv(input_size, output_size // heads, heads)
        else:
            conv = (
                self.dgl.nn.GraphConv(input_size, output_size)
                if kind == "gcn"
                else self.dgl.nn.SAGEConv(input_size, output_size, "mean")
            )
        return conv, lambda h: conv(self.graph if kind == "sage" else self.looped_graph, h).flatten(1)


class PygBackend:
    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        from torch_geometric import nn as layers
        from torch_geometric import utils
        from torch_geometric.nn.conv.gcn_conv import gcn_norm

        self.layers, self.graph = layers, utils.to_torch_csr_tensor(edge_index, size=num_nodes)
        self.looped_edge_index, self.weights = gcn_norm(edge_index, num_nodes=num_nodes)
        self.adjacency = utils.to_torch_csr_tensor(self.looped_edge_index, self.weights, size=num_nodes)
        self.propagate = lambda h: utils.spmm(self.adjacency, h)

    def build_residual_layer(self, config: Any, layer: int) -> tuple[nn.Module, Layer]:
        conv = self.layers.GCN2Conv(config.hidden, config.alpha, config.lambda_, layer, normalize=False)
        return conv, lambda h, initial: conv(h, initial, self.adjacency)

    def build_layer(self, kind: str, input_size: int, output_size: int, heads: int) -> tuple[nn.Module, Layer]:
        if kind == "gat":
            conv, edges = (
                self.layers.GATConv(input_size, output_size // heads, heads, add_self_loops=False),
                self.looped_edge_index,
            )
        elif kind == "gcn":
            conv, edges = self.layers.GCNConv(input_size, output_size, normalize=False), self.adjacency
        else:
            conv, edges = self.layers.SAGEConv(input_size, output_size), self.graph
        return conv, lambda h: conv(h, edges)


class PygEdgeListBackend(PygBackend):
    """GCNII's layers on an edge list, since torch.compile cannot trace a sparse tensor."""

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        super().__init__(edge_index, num_nodes)
        self.weighted_edges = self.looped_edge_index, self.weights
        self.propagate = lambda h: self.simple_conv(h, *self.weighted_edges)
        self.simple_conv = self.layers.SimpleConv()

    def build_residual_layer(self, config: Any, layer: int) -> tuple[nn.Module, Layer]:
        conv, _ = super().build_residual_layer(config, layer)
        return conv, lambda h, initial: conv(h, initial, *self.weighted_edges)


class GatherScatterKernels(Kernels):
    """The same equations, as message-passing libraries compute them."""

    def multiply_sparse(self, matrix: SparseMatrix, x: Tensor) -> Tensor:
        messages = x.index_select(0, matrix.pattern.indices) * matrix.values[:, None]
        return x.new_zeros(matrix.pattern.shape[0], x.shape[1]).index_add_(0, matrix.pattern.rows, messages)


class PeerModel(nn.Module):
    def __init__(self, library: DglBackend | PygBackend, config: Any, input_size: int, class_count: int) -> None:
        super().__init__()
        self.library, self.config, self.dropout = library, config, nn.Dropout(config.dropout)
        self.projections = nn.ModuleList([nn.Linear(input_size, config.hidden), nn.Linear(config.hidden, class_count)])
        self.wide = nn.Sequential(nn.Linear(input_size, class_count), nn.BatchNorm1d(class_count, affine=False))
        if config.type == "gcniii":
            layers = [library.build_residual_layer(config, layer + 1) for layer in range(config.layers)]
        elif config.type == "appnp":
            layers = []
        else:
            widths = [input_size, *[config.hidden] * (config.layers - 1), class_count]
            heads = [getattr(config, "heads", 1)] * (config.layers - 1) + [1]
            layers = [
                library.build_layer(config.type, *widths[index : index + 2], heads[index])
                for index in range(config.layers)
            ]
        self.convs, self.layer_functions = (
            nn.ModuleList(module for module, _ in layers),
            [function for _, function in layers],
        )

    def forward(self, x: Tensor) -> Tensor:
        config, (first, last) = self.config, self.projections
        if config.type == "gcniii":
            h = initial = first(self.dropout(x)).relu_()
            for layer in self.layer_functions:
                h = layer(self.dropout(h), initial).relu_()
            return torch.lerp(last(self.dropout(h)), self.library.propagate(self.wide(x)), config.gamma)
        if config.type == "appnp":
            z = initial = last(self.dropout(first(self.dropout(x)).relu_()))
            for _ in range(config.layers):
                z = torch.lerp(self.library.propagate(z), initial, config.alpha)
            return z
        for layer in self.layer_functions[:-1]:
            x = (functional.elu if config.type == "gat" else functional.relu)(layer(self.dropout(x)))
        return self.layer_functions[-1](self.dropout(x))


class PeerTrainer:
    def __init__(
        self, library: str, config: Any, train: TrainConfig, graph: TextGraph, x: np.ndarray, device: str = "cpu"
    ) -> None:
        assert graph.labels
        pairs = Topology(graph.num_nodes, graph.sources, graph.targets, device=device).pair_index
        kind = {"dgl": DglBackend, "pyg": PygBackend, "pyg-edges": PygEdgeListBackend}[library]
        self.library: Any = kind(torch.cat([pairs, pairs.flip(0)], 1), graph.num_nodes)
        self.model = PeerModel(self.library, config, x.shape[1], len(graph.labels.classes)).to(device)
        decay = train.weight_decay or 0
        self.optimizer = torch.optim.Adam(self.model.parameters(), train.lr, weight_decay=decay, fused=True)
        self.x, self.labels = torch.from_numpy(x).to(device), torch.tensor(graph.labels.codes, device=device)
        rows = (graph.labels.select_rows(0, role) for role in (SplitRole.TRAIN, SplitRole.VAL))
        self.train_index, self.val_index = (torch.from_numpy(indices).to(device) for indices in rows)

    def train_step(self, x: Tensor, labels: Tensor, rows: Tensor) -> None:
        self.optimizer.zero_grad()
        functional.cross_entropy(self.model.train()(x)[rows], labels[rows]).backward()
        self.optimizer.step()

    @torch.no_grad()
    def validate(self) -> float:
        return float(functional.cross_entropy(self.model.eval()(self.x)[self.val_index], self.labels[self.val_index]))


def build_peer_epoch(
    library: str,
    config: Any,
    train: TrainConfig,
    graph: TextGraph,
    x: np.ndarray,
    device: str = "cpu",
    **compile_options: str,
) -> Callable[[], object]:
    """Return a function that layer_functions one training step and one validation pass.

    Args:
        library: dgl, pyg, or pyg-edges for PyG on an edge list.
        config: The model's settings.
        train: Gives the learning rate and the weight decay.
        graph: A graph with node labels.
        x: Node features, float32 [num_nodes, features].
        device: Runs the model.
        **compile_options: If any, the model is compiled with these arguments of `torch.compile`.
    """
    trainer = PeerTrainer(library, config, train, graph, x, device)
    if compile_options:
        trainer.model.compile(**compile_options)
    return lambda: (trainer.train_step(trainer.x, trainer.labels, trainer.train_index), trainer.validate())


def build_cluster_loader_epoch(
    config: Any, train: TrainConfig, graph: TextGraph, x: np.ndarray, step_count: int
) -> Callable[[], object]:
    """Return a function that trains on `step_count` batches of 16 METIS clusters from DGL's loader, and validates.

    `config`, `train`, `graph` and `x` are as in `build_peer_epoch`.
    """
    trainer = PeerTrainer("dgl", config, train, graph, x)
    dataloading, full_graph = trainer.library.dgl.dataloading, trainer.library.looped_graph
    train_mask = torch.zeros(len(x), dtype=torch.bool).index_fill(0, trainer.train_index, True)
    full_graph.ndata.update({"x": trainer.x, "label": trainer.labels, "train_mask": train_mask})
    with TemporaryDirectory() as directory:
        sampler = dataloading.ClusterGCNSampler(full_graph, 16 * step_count, cache_path=f"{directory}/clusters")
    loader = dataloading.DataLoader(full_graph, torch.arange(16 * step_count), sampler, batch_size=16, shuffle=True)

    def run_epoch() -> float:
        for batch in loader:
            trainer.library.set_graph(batch)
            trainer.train_step(batch.ndata["x"], batch.ndata["label"], batch.ndata["train_mask"])
        trainer.library.set_graph(full_graph)
        return trainer.validate()

    return run_epoch
