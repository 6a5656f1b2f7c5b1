"""A synthetic collection of molecules, whose label depends on a bonded pair of atoms."""

import numpy as np
import pandas as pd

FAST_TRAINING = {"layers": 2, "hidden": 16, "epochs": 4, "kernels": "torch"}


def build_collection(graph_count=90, seed=0):
    """Return chains that each have one N and one O. `active` tells whether those two are adjacent."""
    rng, nodes, edges, graphs = np.random.default_rng(seed), [], [], []
    for index in range(graph_count):
        size, is_active = int(rng.integers(6, 14)), index % 2
        elements, offset = rng.choice(["C", "C", "S"], size), rng.integers(size - 3)
        elements[[offset, offset + (1 if is_active else 3)]] = "N", "O"
        ids = [f"m{index}a{atom}" for atom in range(size)]
        nodes += [(node_id, f"m{index}", element) for node_id, element in zip(ids, elements, strict=True)]
        edges += [(ids[atom], ids[atom + 1], rng.choice(["single", "double"])) for atom in range(size - 1)]
        graphs.append((f"m{index}", is_active))
    return {
        "nodes": pd.DataFrame(nodes, columns=["id", "graph", "element"]),
        "edges": pd.DataFrame(edges, columns=["source", "target", "bond"]),
        "graph_table": pd.DataFrame(graphs, columns=["id", "active"]).sample(frac=1, random_state=0, ignore_index=True),
    }
