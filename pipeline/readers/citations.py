"""The layouts of the citation benchmarks: Planetoid and LINQS."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from nodelore.pipeline.readers.arrays import build_rows, build_tables
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.geom_gcn import read_geom_gcn_splits
from nodelore.pipeline.readers.pickles import load_pickle, to_matrix
from nodelore.pipeline.rows import Tables
from nodelore.pipeline.splitters.column import build_split_columns

log = logging.getLogger(__name__)

_PLANETOID_VALIDATION_NODES = 500


def read_planetoid(directory: Path, name: str, options: ReadOptions) -> Tables:
    """Read the files ind.`name`.* in `directory`. `options` is unused.

    allx contains the first nodes, and tx those in test.index. A node in neither has zero features and no label.
    """
    stem = directory / f"ind.{name}"
    y, allx, ally, tx, ty = (
        to_matrix(load_pickle(Path(f"{stem}.{part}"))) for part in ("y", "allx", "ally", "tx", "ty")
    )
    adjacency = load_pickle(Path(f"{stem}.graph"))
    test_nodes = np.loadtxt(f"{stem}.test.index", dtype=np.int64, ndmin=1)
    rows = np.concatenate([np.arange(allx.shape[0]), test_nodes])
    nodes = np.arange(max(int(rows.max()) + 1, len(adjacency)))
    scatter = sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), shape=(len(nodes), len(rows)))
    masks = {
        "train": nodes < len(y),
        "val": (nodes >= len(y)) & (nodes < min(len(y) + _PLANETOID_VALIDATION_NODES, allx.shape[0])),
        "test": np.isin(nodes, test_nodes),
    }
    columns = {
        "label": scatter @ np.vstack([ally, ty]),
        **build_split_columns(masks, str(stem)),
        **read_geom_gcn_splits(directory, name),
        "features": scatter @ sparse.vstack([sparse.csr_array(allx), sparse.csr_array(tx)]),
    }
    pairs = np.array([(source, target) for source, targets in adjacency.items() for target in targets], np.int64)
    return build_tables(str(stem), len(nodes), pairs.reshape(-1, 2).T, columns)


def read_linqs(directory: Path, name: str, options: ReadOptions) -> Tables:
    """Read `name`.content (id, words, class) and `name`.cites (cited, citing) in `directory`. `options` is unused."""
    papers = [line.split() for line in _read_lines(directory / f"{name}.content")]
    cited, citing = zip(*(line.split() for line in _read_lines(directory / f"{name}.cites")), strict=True)
    ids, labels = [paper[0] for paper in papers], [paper[-1] for paper in papers]
    features = np.loadtxt((" ".join(paper[1:-1]) for paper in papers), np.float32, ndmin=2)
    if missing_ids := sorted({*cited, *citing} - set(ids)):
        log.warning(
            "%s.cites has %d papers that are not in %s.content. They get no words or label.",
            name,
            len(missing_ids),
            name,
        )
    nodes = {
        "id": ids + missing_ids,
        "label": pa.array([*labels, *[None] * len(missing_ids)]),
        "features": np.pad(features, ((0, len(missing_ids)), (0, 0))),
    }
    return _build_citation_tables(name, nodes, citing, cited)


def read_linqs_pubmed(directory: Path, name: str, options: ReadOptions) -> Tables:
    """Read `name`.NODE.paper.tab and `name`.DIRECTED.cites.tab in `directory`. `options` is unused.

    Both files start with two header lines. A paper's cells are key=value.
    """
    _, schema, *lines = _read_lines(directory / f"{name}.NODE.paper.tab")
    words = [cell.split(":")[1] for cell in schema.split("\t") if cell.startswith("numeric:")]
    papers = {line.split("\t")[0]: dict(cell.split("=", 1) for cell in line.split("\t")[1:]) for line in lines}
    nodes = {
        "id": list(papers),
        "label": [int(paper["label"]) for paper in papers.values()],
        "features": np.array([[float(paper.get(word, 0)) for word in words] for paper in papers.values()], np.float32),
    }
    links = [
        line.replace("paper:", "").split("\t") for line in _read_lines(directory / f"{name}.DIRECTED.cites.tab")[2:]
    ]
    return _build_citation_tables(name, nodes, [link[1] for link in links], [link[3] for link in links])


def _read_lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def _build_citation_tables(name: str, nodes: dict[str, Any], citing: Sequence[str], cited: Sequence[str]) -> Tables:
    return Tables(
        replace(build_rows(nodes, f"the papers of {name}"), untyped=True),
        build_rows({"source": citing, "target": cited}, f"the citations of {name}"),
    )
