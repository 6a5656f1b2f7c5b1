"""Small synthetic graphs with learnable labels, and helpers that train on them."""

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from nodelore.featurizers.bundle import FeaturizerBundle
from nodelore.featurizers.config import FeaturesConfig
from nodelore.gnn.config import ModelConfig, TaskConfig, TrainConfig
from nodelore.gnn.training.batches import load_graphs
from nodelore.gnn.training.job import execute_plan
from nodelore.gnn.training.plan import plan_training
from nodelore.pipeline.features import FeatureBlock, FeatureSet
from nodelore.pipeline.read import read
from nodelore.pipeline.settings import parse_settings


def build_features(deep, wide=None, **fields):
    blocks = [
        FeatureBlock(matrix.astype(np.float32), name)
        for name, matrix in (("deep", deep), ("wide", wide))
        if matrix is not None
    ]
    return FeatureSet(pa.array([""] * deep.shape[0]), tuple(blocks[1:]), tuple(blocks[:1]), **fields)


def build_graph(node_count, sources, targets, node_columns=None, edge_columns=None, **settings):
    return read(
        nodes=pa.table({"id": [f"n{index}" for index in range(node_count)], **(node_columns or {})}),
        edges=pa.table(
            {
                "source": pa.array([f"n{index}" for index in sources], pa.string()),
                "target": pa.array([f"n{index}" for index in targets], pa.string()),
                **(edge_columns or {}),
            }
        ),
        **settings,
    )


def generate_communities(node_count=240, seed=0, community_count=3):
    """Return each node's community, mostly intra-community sources and targets, and noisy dense and sparse features."""
    rng = np.random.default_rng(seed)
    communities = np.arange(node_count) % community_count
    sources = rng.integers(node_count, size=4 * node_count)
    targets = rng.integers(node_count // community_count, size=len(sources)) * community_count
    is_internal = rng.random(len(sources)) < 0.9
    targets += np.where(is_internal, communities[sources], rng.integers(community_count, size=len(sources)))
    dense = rng.standard_normal((node_count, 40)) + 0.6 * (np.arange(40) % community_count == communities[:, None])
    word_probabilities = 0.04 + 0.12 * (np.arange(60) % community_count == communities[:, None])
    words = csr_array(rng.random((node_count, 60)) < word_probabilities)
    return communities, sources, targets, build_features(dense, words)


def build_community_graph(node_count=240, seed=0, **settings):
    communities, sources, targets, features = generate_communities(node_count, seed)
    labels = np.array(["a", "b", "c"])[communities]
    return build_graph(node_count, sources, targets, {"label": labels}, **settings), features


def build_topic_graph(topics, node_count=180, seed=0, homophily=0.9, named_fraction=0.3, **settings):
    """Each text mixes topic-specific and shared words. `named_fraction` of the texts contain their topic's name."""
    rng = np.random.default_rng(seed)
    classes = np.arange(node_count) % len(topics)
    sources = rng.integers(node_count, size=3 * node_count)
    is_internal = rng.random(len(sources)) < homophily
    shift = np.where(is_internal, 0, rng.integers(1, len(topics), size=len(sources)))
    targets = rng.integers(node_count // len(topics), size=len(sources)) * len(topics)
    targets += (classes[sources] + shift) % len(topics)
    texts = [
        " ".join(
            [f"{topics[class_index]}{index}" for index in rng.integers(12, size=rng.integers(3))]
            + [f"word{index}" for index in rng.integers(40, size=6)]
            + [topics[class_index]] * (rng.random() < named_fraction)
        )
        for class_index in classes
    ]
    columns = {"text": texts, "label": np.array(topics)[classes], **settings.pop("columns", {})}
    return build_graph(node_count, sources, targets, columns, **settings)


def compute_tfidf_features(graphs):
    """Return TF-IDF for Wide and Deep, in one feature space."""
    config = parse_settings(FeaturesConfig, {"wide": "tfidf", "deep": "tfidf"})
    return FeaturizerBundle(config, cache=None).fit_transform(graphs)


def build_plan(graph, features, model="gcniii", task="node", *, pretrained=None, **train):
    """`graph` and `features` are single values, which get the name "graph", or dictionaries by name."""
    graphs, features = (value if isinstance(value, dict) else {"graph": value} for value in (graph, features))
    model, task = parse_settings(ModelConfig, model), parse_settings(TaskConfig, task)
    return plan_training(
        graphs, features, model, task, parse_settings(TrainConfig, {"epochs": 40, **train}), pretrained
    )


def build_network(plan, kernels=None):
    """Return an untrained network, and the `GraphData` of the graph named "graph"."""
    loaded = load_graphs(plan, kernels)
    return plan.task.build_network(loaded.graph_data["graph"], loaded.kernels), loaded.graph_data["graph"]


def fit_model(*arguments, **settings):
    return execute_plan(build_plan(*arguments, **settings))


def fit_on_tfidf(graphs, *arguments, **settings):
    graphs = graphs if isinstance(graphs, dict) else {"graph": graphs}
    return fit_model(graphs, compute_tfidf_features(graphs), *arguments, **settings)
