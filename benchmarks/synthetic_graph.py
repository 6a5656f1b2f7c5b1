"""Generates a graph of any size with the properties of real ones: hubs, imbalanced classes and an open vocabulary."""

import re
from collections import Counter
from functools import cache
from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CLASS_COUNT = 12
_INTRA_CLASS_EDGE_FRACTION = 0.7
_CLASS_WORD_FRACTION = 0.15
_MEDIAN_WORD_COUNT = 14


def generate_tables(node_count: int, seed: int = 0, edges_per_node: int = 5) -> tuple[pa.Table, pa.Table]:
    """Generate `node_count` nodes and `edges_per_node` times as many edges from `seed`.

    Returns:
        The nodes, with `text`, `venue`, `year`, `score` and the label `topic`; the edges, with the label `relation`.
    """
    rng = np.random.default_rng(seed)
    class_weights = 1 / np.arange(2, _CLASS_COUNT + 2)
    classes = rng.choice(_CLASS_COUNT, node_count, p=class_weights / class_weights.sum())
    ids = pa.array([f"N-{row}" for row in range(node_count)])
    nodes = {
        "id": ids,
        "text": _generate_texts(classes, rng),
        "venue": [f"venue {number}" for number in (rng.zipf(1.5, node_count) + classes) % 200],
        "year": rng.integers(1990, 2026, node_count),
        "score": rng.normal(classes, 6).round(3),
        "topic": _load_vocabulary().take(200 + 10 * classes),
    }
    sources, targets = _generate_edges(classes, edges_per_node * node_count, rng)
    relations = np.array(["cites", "extends", "disputes"])[(classes[sources] + classes[targets] // 4) % 3]
    return pa.table(nodes), pa.table({"source": ids.take(sources), "target": ids.take(targets), "relation": relations})


def _generate_edges(classes: np.ndarray, edge_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return sources and targets. In-degrees follow a power law, both within a class and across classes."""
    sources = rng.integers(len(classes), size=edge_count)
    nodes_by_class, class_sizes = np.argsort(classes, kind="stable"), np.bincount(classes, minlength=_CLASS_COUNT)
    target_classes = np.where(
        rng.random(edge_count) < _INTRA_CLASS_EDGE_FRACTION, classes[sources], rng.choice(classes, edge_count)
    )
    ranks = (class_sizes[target_classes] * rng.random(edge_count) ** 3).astype(np.int64)
    return sources, nodes_by_class[(class_sizes.cumsum() - class_sizes)[target_classes] + ranks]


def _generate_texts(classes: np.ndarray, rng: np.random.Generator) -> pa.Array:
    """Sample words by Zipf's law, some offset by the class. Ranks beyond the vocabulary are two-word compounds."""
    lengths = rng.lognormal(np.log(_MEDIAN_WORD_COUNT), 0.6, len(classes)).astype(np.int64) + 1
    words = _load_vocabulary()
    ranks = (rng.zipf(1.25, lengths.sum()) - 1) % len(words) ** 2
    ranks += (rng.random(len(ranks)) < _CLASS_WORD_FRACTION) * (200 + 10 * classes.repeat(lengths))
    prefixes, suffixes = np.divmod(ranks % len(words) ** 2, len(words))
    tokens = pc.binary_join_element_wise(pc.if_else(prefixes > 0, words.take(prefixes), ""), words.take(suffixes), "")
    return pc.binary_join(pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), tokens), " ")


@cache
def _load_vocabulary() -> pa.Array:
    """Return the words of Python's language reference, by descending frequency."""
    frequencies = Counter(re.findall("[a-z]{2,}", " ".join(topics.values()).lower()))
    return pa.array([word for word, _ in frequencies.most_common()])
