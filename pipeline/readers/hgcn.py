"""HGCN's disease trees and airport graph."""

from pathlib import Path

import numpy as np
from scipy import sparse

from nodelore.pipeline.readers.arrays import build_tables
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import check_zip_size
from nodelore.pipeline.readers.pickles import load_pickle, to_matrix
from nodelore.pipeline.rows import Tables

_POPULATION_BINS = (7 / 7, 8 / 7, 9 / 7)


def read_hgcn(directory: Path, name: str, options: ReadOptions) -> Tables:
    """Read `name`.edges.csv, `name`.labels.npy and `name`.feats.npz in `directory`. `options` is unused.

    The rows of the labels and features are in the order of each node's first occurrence in the edge list.
    """
    stem = directory / name
    pairs = np.loadtxt(f"{stem}.edges.csv", np.int64, delimiter=",", ndmin=2)
    columns = {"id": np.array(list(dict.fromkeys(pairs.ravel().tolist()))), "label": np.load(f"{stem}.labels.npy")}
    if (path := Path(f"{stem}.feats.npz")).exists():
        check_zip_size(path)
        columns["features"] = sparse.load_npz(path)
    return build_tables(str(stem), len(columns["id"]), pairs.T, columns)


def read_airport(directory: Path, name: str, options: ReadOptions) -> Tables:
    """Read the pickled NetworkX graph `name`.p in `directory`. `options` is unused.

    The last of each node's five features is a population, whose bin is the label.
    """
    path = directory / f"{name}.p"
    graph = {key.lstrip("_"): value for key, value in load_pickle(path).state.items() if isinstance(value, dict)}
    indices = {node: index for index, node in enumerate(graph["node"])}
    values = np.stack([to_matrix(attributes["feat"]) for attributes in graph["node"].values()])
    bins = np.digitize(values[:, 4], _POPULATION_BINS)
    pairs = ((indices[source], indices[target]) for source, targets in graph["adj"].items() for target in targets)
    edge_index = np.array([(source, target) for source, target in pairs if source <= target]).T
    return build_tables(str(path), len(indices), edge_index, {"label": bins - bins.min(), "features": values[:, :4]})
