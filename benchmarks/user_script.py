"""The job as an experienced user would write it with pandas, sentence-transformers, scikit-learn and PyG.

It uses PyG's fastest CPU path: a sparse adjacency that is normalised once, sparse TF-IDF and fused Adam.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GCN2Conv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import spmm, to_torch_csr_tensor, to_undirected


class Gcniii(nn.Module):
    def __init__(self, input_size: int, term_count: int, class_count: int, layer_count: int, hidden_size: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(input_size, hidden_size), nn.Linear(hidden_size, class_count)
        self.convs = nn.ModuleList(
            GCN2Conv(hidden_size, 0.2, 0.5, layer + 1, normalize=False) for layer in range(layer_count)
        )
        self.wide = nn.Parameter(torch.empty(term_count, class_count).uniform_(-(term_count**-0.5), term_count**-0.5))
        self.norm, self.dropout = nn.BatchNorm1d(class_count, affine=False), nn.Dropout(0.5)

    def forward(self, x: Tensor, tfidf_matrix: Tensor, adjacency: Tensor) -> Tensor:
        """Return the logits, from the embeddings `x`, the sparse `tfidf_matrix` and the normalised `adjacency`."""
        h = initial = self.first(self.dropout(x)).relu()
        for conv in self.convs:
            h = conv(self.dropout(h), initial, adjacency).relu()
        return torch.lerp(self.last(self.dropout(h)), spmm(adjacency, self.norm(tfidf_matrix @ self.wide)), 0.02)


def _embed_texts(texts: list[str], encoder: str, cache_path: Path) -> np.ndarray:
    if not cache_path.exists():
        from sentence_transformers import SentenceTransformer

        np.save(cache_path, SentenceTransformer(encoder).encode(texts))
    return np.load(cache_path)


def main(directory: Path, encoder: str, layers: int, hidden: int, epochs: int, lr: float) -> None:
    """Train, and write the predictions of the top validation epoch.

    Args:
        directory: Contains nodes.csv and edges.csv, and receives embeddings.npy and predictions.parquet.
        encoder: The sentence-transformers model.
        layers: Number of graph convolutions.
        hidden: The hidden size.
        epochs: Number of epochs.
        lr: The learning rate.
    """
    torch.manual_seed(0)
    nodes, edges = pd.read_csv(directory / "nodes.csv"), pd.read_csv(directory / "edges.csv")
    texts, ids = nodes["text"].fillna("").tolist(), pd.Index(nodes["id"])
    codes, classes = pd.factorize(nodes["label"])
    labels = torch.tensor(codes)
    train, val = (torch.tensor((nodes["split"] == role).to_numpy()) for role in ("train", "val"))

    x = torch.from_numpy(_embed_texts(texts, encoder, directory / "embeddings.npy"))
    x = (x - x.mean(0)) / (x.std(0) * x.shape[1] ** 0.5).clamp_min(1e-6)
    tfidf = TfidfVectorizer(min_df=2, sublinear_tf=True, dtype=np.float32).fit_transform(texts).sorted_indices()
    tfidf_matrix = torch.sparse_csr_tensor(tfidf.indptr, tfidf.indices, tfidf.data, tfidf.shape)
    edge_index = torch.tensor(np.stack([ids.get_indexer(edges["source"]), ids.get_indexer(edges["target"])]))
    adjacency = to_torch_csr_tensor(*gcn_norm(to_undirected(edge_index), num_nodes=len(ids)), size=len(ids))

    model = Gcniii(x.shape[1], tfidf_matrix.shape[1], len(classes), layers, hidden)
    other_parameters = [parameter for name, parameter in model.named_parameters() if not name.startswith("convs")]
    groups = [
        {"params": model.convs.parameters(), "weight_decay": 5e-4},
        {"params": other_parameters, "weight_decay": 5e-5},
    ]
    optimizer, best_score = torch.optim.Adam(groups, lr, fused=True), -1.0
    for _ in range(epochs):
        optimizer.zero_grad()
        functional.cross_entropy(model.train()(x, tfidf_matrix, adjacency)[train], labels[train]).backward()
        optimizer.step()
        with torch.no_grad():
            y_pred = model.eval()(x, tfidf_matrix, adjacency).argmax(1)
        if (score := float((y_pred == labels)[val].float().mean())) > best_score:
            best_score, nodes["prediction"] = score, classes[y_pred.numpy()]
    nodes[["id", "prediction"]].to_parquet(directory / "predictions.parquet")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    for name, argument_type in {
        "directory": Path,
        "encoder": str,
        "layers": int,
        "hidden": int,
        "epochs": int,
        "lr": float,
    }.items():
        parser.add_argument(f"--{name}", type=argument_type, required=True)
    main(**vars(parser.parse_args()))
