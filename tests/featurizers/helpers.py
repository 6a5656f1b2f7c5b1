"""Small graphs, and featurizers applied directly to texts."""

from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pytest

import nodelore
from nodelore.featurizers.base import Corpus
from nodelore.featurizers.export import to_dense
from nodelore.featurizers.registry import parse_featurizer

TEXTS = [
    "Graph networks pass messages along edges.",
    "Cats",
    "",
    "Un café à Paris, 图神经网络 🙂",
    "The river runs to the sea. " * 4,
    "Dogs",
]

HAS_ONNX_RUNTIME = find_spec("onnxruntime") is not None
requires_onnx_runtime = pytest.mark.skipif(not HAS_ONNX_RUNTIME, reason="onnxruntime is not installed")


def build_graph(texts=None, edges=None, **keywords):
    """Build a graph of `texts`. Keywords with a list value are node columns, and the others are settings."""
    columns = {name: value for name, value in keywords.items() if isinstance(value, list)}
    columns |= {} if texts is None else {"text": texts}
    nodes = pa.table({"id": [f"n{row}" for row in range(len(next(iter(columns.values()))))], **columns})
    settings = {name: value for name, value in keywords.items() if name not in columns}
    return nodelore.read(nodes=nodes, edges=pa.table(edges or {"source": ["n0"], "target": ["n1"]}), **settings)


def encode_texts(settings, texts=TEXTS, cache=None):
    return to_dense(parse_featurizer(settings).fit_transform(Corpus(pa.array(texts), cache=cache))[1])


def list_active_features(graph, settings):
    """Return the names of each node's non-zero Wide columns."""
    features = nodelore.featurize(graph, wide=settings, deep=None)
    [names] = features.featurizers.get_feature_names("wide")
    return [{names[column] for column in np.flatnonzero(row)} for row in to_dense(features.wide[0].matrix)]


def compute_cosines(first, second):
    return np.sum(first * second, axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
