"""Small files under the names that the manual's examples use."""

from pathlib import Path

import numpy as np
import pandas as pd

TOPICS = {
    "chemistry": ["reactions", "compounds", "acids", "catalysts"],
    "optics": ["light", "lenses", "lasers", "mirrors"],
    "geology": ["rocks", "faults", "magma", "erosion"],
}
FILES = {
    "run.yaml": "graphs:\n  papers: {nodes: papers.csv, edges: citations.csv, label: topic}\n",
    "patents.yaml": "graphs:\n  patents: {nodes: patents.csv, edges: prior-art.csv, label: field}\n",
    "fields.yaml": "chemistry: reactions and compounds\noptics: light and lenses\n",
}


def write_sample_files():
    """Write the files into the working directory."""
    papers, citations = _build_graph("P", 90)
    patents, prior_art = _build_graph("US", 60)
    packages, depends = _build_graph("lib", 30)
    all_papers, all_citations = _build_graph("P", 96)
    smiles = [f"C1{'C' * size}C1{tail}" for size in range(1, 11) for tail in ("C", "O")]
    molecules = pd.DataFrame({"smiles": smiles, "active": [0, 1] * 10})
    tables = {
        "papers": papers,
        "citations": citations,
        "all-papers": all_papers.drop(columns="topic"),
        "all-citations": all_citations,
        "patents": patents.assign(field=patents["topic"]).drop(columns="topic"),
        "prior-art": prior_art,
        "packages": packages.assign(section=packages["topic"].str[:3]).drop(columns="topic"),
        "depends": depends,
        "entities": papers[["id", "title"]],
        "facts": citations.assign(relation=np.resize(["extends", "refutes"], len(citations))),
        "users": papers[["id"]].assign(city=papers["venue"], segment=papers["topic"]),
        "products": packages[["title"]].assign(sku=packages["id"]),
        "orders": pd.DataFrame({"user": papers["id"], "sku": np.resize(packages["id"], len(papers))}),
        "follows": citations,
        "molecules": molecules,
        "candidates": molecules[["smiles"]].head(3),
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    for name, text in FILES.items():
        Path(name).write_text(text)

    Path("cora").mkdir()
    words = np.random.default_rng(0).integers(2, size=(len(papers), 20)).astype(float).tolist()
    roles = np.repeat(["train", "val", "test"], len(papers) // 3)
    papers[["id"]].assign(label=papers["topic"], split=roles, features=words).to_parquet("cora/nodes.parquet")
    citations.to_parquet("cora/edges.parquet")


def upload_sample_files(bucket):
    pd.read_csv("papers.csv").to_parquet(f"{bucket}/data/papers.parquet")
    pd.read_csv("citations.csv").to_parquet(f"{bucket}/data/citations/part-0.parquet")


def _build_graph(prefix, node_count):
    """A larger graph with the same prefix holds the same nodes, and more."""
    rng, rows = np.random.default_rng(0), np.arange(node_count)
    topics = np.resize(list(TOPICS), node_count)
    words = [rng.choice(TOPICS[topic], 4) for topic in topics]
    nodes = {
        "id": np.array([f"{prefix}-{row}" for row in rows]),
        "title": [f"On {first} and {second}" for first, second, *_ in words],
        "abstract": [f"How {third} shape {fourth}" for *_, third, fourth in words],
        "venue": np.resize(["Oslo", "Lima"], node_count),
        "year": 2000 + rows % 4,
        "field": np.where(rows % 5 < 2, "theory", "practice"),
        "topic": topics,
    }
    sources = np.repeat(rows, 2)
    targets = (sources + np.resize([3, 9], len(sources))) % node_count
    return pd.DataFrame(nodes), pd.DataFrame({"source": nodes["id"][sources], "target": nodes["id"][targets]})
