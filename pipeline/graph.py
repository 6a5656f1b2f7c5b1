"""TextGraph: a validated graph, with conversions to DGL and PyTorch Geometric."""

from typing import Any

from nodelore.pipeline.export import build_dgl_graph, build_pyg_data
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph_base import BaseGraph, Labels, SplitRole, compute_pair_keys, deduplicate_keys

__all__ = ["Labels", "SplitRole", "TextGraph", "compute_pair_keys", "deduplicate_keys"]


class TextGraph(BaseGraph):
    """Nodes and directed edges in input order, including duplicate edges and self-loops. See `BaseGraph`."""

    def to_dgl(self, features: FeatureSet | None = None) -> Any:
        """Return a DGLGraph with `feat`, `wide`, `label` and masks. Node i is `ids[i]`, class c `labels.classes[c]`."""
        return build_dgl_graph(self, features)

    def to_pyg(self, features: FeatureSet | None = None) -> Any:
        """Return a PyG Data with `x`, `wide`, `y` and masks, indexed as in `to_dgl`."""
        return build_pyg_data(self, features)

    def __repr__(self) -> str:
        classes = f", {len(self.labels.classes)} classes" if self.labels and not self.labels.is_numeric else ""
        return f"TextGraph({self.num_nodes:,} nodes, {self.num_edges:,} edges{classes})"
