"""A linear SVM and PyG's GCN, each with its settings selected on the validation split."""

import warnings
from itertools import product
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nodelore.gnn.ensemble.solver import minimize_lbfgs
from nodelore.gnn.inputs import InputSpace
from nodelore.gnn.kernels.numba_ops import NumbaKernels
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import SplitRole, TextGraph

type Scores = dict[str, float]


class Baselines:
    """Trains the baselines on the first split of a graph."""

    def __init__(self, graph: TextGraph, features: FeatureSet) -> None:
        assert graph.labels
        input_space = InputSpace.fit({"graph": graph}, {"graph": features}, scaled=True)
        self.data = input_space.build_graph_data(graph, features, torch.device("cpu"), "graph")
        self.y_true, self.class_count = torch.tensor(graph.labels.codes), len(graph.labels.classes)
        roles = SplitRole.TRAIN, SplitRole.VAL, SplitRole.TEST
        self.rows = {role.name.lower(): torch.tensor(graph.labels.select_rows(0, role)) for role in roles}

    def _compute_scores(self, logits: Tensor) -> Scores:
        is_correct = logits.argmax(1) == self.y_true
        return {role: float(is_correct[self.rows[role]].numpy().mean()) for role in ("val", "test")}

    def evaluate_svm(self) -> Scores:
        """Score a linear SVM on TF-IDF and its neighbourhood means, each scaled to unit length."""
        return max((self._fit_svm(*settings) for settings in product((0, 1, 2), (0.2, 1.0))), key=itemgetter("val"))

    def _fit_svm(self, hop_count: int, c: float) -> Scores:
        """Minimise LinearSVC's objective. LinearSVC needs the two-hop means stored: 10^9 entries on debian."""
        kernels, (tfidf,), mean_matrix = NumbaKernels(), self.data.wide, self.data.edge_weights.get_mean_matrix("both")

        def propagate_projection(weight: Tensor, step_count: int) -> Tensor:
            values = kernels.project_block(tfidf, weight)
            for _ in range(step_count):
                values = kernels.multiply_sparse(mean_matrix, values)
            return values

        # A random projection estimates each row's norm.
        probes = torch.randn(tfidf.column_count, 512, generator=torch.Generator().manual_seed(0)) / 512**0.5
        scales = [
            (1 / propagate_projection(probes, hop).norm(dim=1, keepdim=True)).nan_to_num(posinf=0)
            for hop in range(hop_count + 1)
        ]
        weights, bias = torch.zeros(hop_count + 1, tfidf.column_count, self.class_count), torch.zeros(self.class_count)
        signs = 2.0 * functional.one_hot(self.y_true[self.rows["train"]], self.class_count) - 1

        def compute_logits() -> Tensor:
            return sum((scales[hop] * propagate_projection(weight, hop) for hop, weight in enumerate(weights)), bias)

        def compute_loss() -> Tensor:
            hinge = (1 - signs * compute_logits().index_select(0, self.rows["train"])).relu()
            return c * hinge.square().sum() + (weights.square().sum() + bias.square().sum()) / 2

        minimize_lbfgs(compute_loss, [weights, bias], max_steps=80)
        return self._compute_scores(compute_logits())

    def evaluate_gcn(self) -> Scores:
        """Score PyG's two-layer GCN on the embeddings, scaled as in nodelore, at its best validation epoch."""
        from torch_geometric.nn import GCN
        from torch_geometric.utils import to_torch_csr_tensor

        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        x, pairs, train_rows = self.data.deep[0].to_tensor(), self.data.topology.pair_index, self.rows["train"]
        adjacency = to_torch_csr_tensor(torch.cat([pairs, pairs.flip(0)], dim=1), size=len(x))
        model = GCN(x.shape[1], 128, 2, self.class_count, dropout=0.5, cached=True)
        optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-5)
        history: list[Scores] = []
        while len(history) < 300:
            optimizer.zero_grad()
            functional.cross_entropy(model.train()(x, adjacency)[train_rows], self.y_true[train_rows]).backward()
            optimizer.step()
            with torch.no_grad():
                history.append(self._compute_scores(model.eval()(x, adjacency)))
            best_epoch = int(np.argmax([scores["val"] for scores in history]))
            if len(history) - best_epoch > 50:
                break
        return history[best_epoch]
