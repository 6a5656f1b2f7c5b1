"""The demo's graph: the installed SciPy's public functions, linked where one's docstring mentions another."""

import inspect
import logging
import re
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa

from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.writing import write_table

logger = logging.getLogger(__name__)

_MODULES = """
    cluster.hierarchy cluster.vq fft integrate interpolate linalg linalg.interpolative ndimage optimize signal
    signal.windows sparse sparse.csgraph sparse.linalg spatial spatial.distance special stats stats.mstats
"""

_CONFIG = """\
# Which subpackage does a SciPy function belong to? Copy this file and point it at your own tables.
graphs:
  scipy:
    nodes: nodes.csv
    edges: edges.csv
    text: "{name}: {summary}"
    label: subpackage
    split: {train: 0.6, val: 0.2, test: 0.2}
features:
  wide: tfidf
  deep: sentence-transformers/all-MiniLM-L6-v2
model: gcniii
train:
  seeds: [0, 1, 2]
output: run
"""


def write_demo(directory: Path) -> Path:
    """Write nodes.csv, edges.csv and run.yaml, and return the config's path. An existing demo is left unchanged."""
    config_path = directory / "run.yaml"
    if config_path.exists():
        logger.info("Using the files that are already in %s", directory)
        return config_path
    if directory.is_file() or any((directory / name).exists() for name in ("nodes.csv", "edges.csv")):
        raise ConfigError(f"The demo would overwrite files in {directory}. Pass another --folder.")
    nodes, edges = build_scipy_graph()
    directory.mkdir(parents=True, exist_ok=True)
    write_table(nodes, directory / "nodes.csv")
    write_table(edges, directory / "edges.csv")
    config_path.write_text(_CONFIG, encoding="utf-8")
    logger.info("Wrote nodes.csv, edges.csv and run.yaml to %s", directory)
    return config_path


def build_scipy_graph() -> tuple[pa.Table, pa.Table]:
    """Return the node and edge tables. A function that several modules export is one node, under its first name."""
    ids: dict[object, str] = {}
    aliases: dict[str, str] = {}
    for path, function in _iter_public_functions():
        aliases[path] = ids.setdefault(function, path)
    name_counts = Counter(path.rpartition(".")[2] for path in ids.values())
    aliases |= {name: path for path in ids.values() if name_counts[name := path.rpartition(".")[2]] == 1}

    nodes, edges = [], []
    for function, path in ids.items():
        module, _, name = path.rpartition(".")
        docstring = inspect.getdoc(function) or ""
        nodes.append(
            {
                "id": path,
                "name": name,
                "summary": _extract_summary(docstring, name),
                "subpackage": path.partition(".")[0],
            }
        )
        targets = {aliases.get(f"{module}.{word}") or aliases.get(word) for word in _extract_references(docstring)}
        edges += [{"source": path, "target": target} for target in sorted(filter(None, targets - {path}))]
    return pa.Table.from_pylist(nodes), pa.Table.from_pylist(edges)


def _iter_public_functions() -> Iterator[tuple[str, object]]:
    for module_name in _MODULES.split():
        module = import_module(f"scipy.{module_name}")
        for name in sorted(module.__all__):
            member = getattr(module, name)
            if inspect.isroutine(member) or isinstance(member, np.ufunc):
                yield f"{module_name}.{name}", member


def _extract_summary(docstring: str, name: str) -> str:
    """Return the first paragraph, skipping the signature that starts a compiled function's docstring."""
    paragraphs = (" ".join(paragraph.split()) for paragraph in docstring.split("\n\n"))
    return next((text for text in paragraphs if text and not text.startswith(f"{name}(")), "")


def _extract_references(docstring: str) -> set[str]:
    """Return the names in backticks, those called in examples, and those that start a line of the See Also section."""
    names = re.findall(r"`~?([\w.]+)`", docstring) + re.findall(r"(\w+\.[\w.]+)\(", docstring)
    if see_also := re.search(r"See Also\n-+\n(.*?)(?:\n\w+\n-{3,}|\Z)", docstring, re.DOTALL):
        for line in re.findall(r"^\w[\w., ]*", see_also[1], re.MULTILINE):
            names += re.findall(r"[\w.]+", line)
    return {name.removeprefix("scipy.") for name in names}
