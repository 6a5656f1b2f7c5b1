"""Whether a small language model's keywords and explanations help, on a sample of cora-text.

python -m benchmarks.generative [--nodes N] [--model NAME]
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cyclopts import run
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

import nodelore
from benchmarks.datasets import get_table_paths, read_dataset


def sample_subgraph(node_count: int) -> tuple[pa.Table, pa.Table]:
    """Sample `node_count` papers that have a title from about 20 random neighbourhoods, with their citations."""
    graph = read_dataset("cora-text", label="label")
    adjacency = csr_array((np.ones(graph.num_edges), (graph.sources, graph.targets)), shape=(graph.num_nodes,) * 2)
    has_title = np.asarray(graph.nodes["title"].is_valid())
    rows: dict[int, None] = {}
    for centre in np.random.default_rng(0).permutation(graph.num_nodes):
        neighbours = breadth_first_order(adjacency, centre, directed=False, return_predecessors=False)
        rows |= dict.fromkeys(neighbours[has_title[neighbours]][: node_count // 20])
        if len(rows) >= node_count:
            break
    nodes, edges = (pq.read_table(path) for path in get_table_paths("cora-text").values())
    nodes = nodes.take(list(rows)[:node_count]).select(["id", "title", "label"])
    return nodes, edges.filter(pc.and_(*(pc.is_in(edges[endpoint], nodes["id"]) for endpoint in ("source", "target"))))


def main(
    nodes: int = 200, model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", reply: int = 24, splits: int = 10
) -> None:
    """Compare featurizers. Titles are the only text, so that the language model can add information.

    Args:
        nodes: Number of papers to sample.
        model: The language model.
        reply: Maximum tokens per reply.
        splits: Number of random splits.
    """
    node_table, edge_table = sample_subgraph(nodes)
    split = {"train": 0.2, "val": 0.2, "test": 0.6, "repeats": splits}
    graph = nodelore.read(nodes=node_table, edges=edge_table, label="label", split=split)
    llm_settings = {"model": model, "max_reply_tokens": reply}
    keywords = {"type": "llm-keywords", **llm_settings}
    summary, prediction = ({"type": "llm-explain", "write": write, **llm_settings} for write in ("summary", "guess"))
    choices: dict[str, tuple[Any, Any]] = {
        "tfidf | sentence": ("tfidf", "sentence"),
        "keywords | sentence": (keywords, "sentence"),
        "tfidf + keywords | sentence": (["tfidf", keywords], "sentence"),
        "tfidf | summary": ("tfidf", summary),
        "tfidf | sentence + summary": ("tfidf", ["sentence", summary]),
        "tfidf | sentence + guess": ("tfidf", ["sentence", prediction]),
    }
    print(graph)
    for title, (wide, deep) in choices.items():
        print(f"{title:28}", nodelore.train(graph, wide=wide, deep=deep), flush=True)


if __name__ == "__main__":
    run(main)
