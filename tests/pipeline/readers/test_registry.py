import subprocess
import sys
from dataclasses import dataclass

import pyarrow as pa
import pytest

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.read import read
from nodelore.pipeline.readers import registry
from nodelore.pipeline.readers.base import GraphFileReader, TableFileReader
from nodelore.pipeline.rows import Rows, Tables
from tests.pipeline.helpers import list_edge_ids, write_text


@pytest.fixture
def register_reader(monkeypatch):
    return lambda reader: monkeypatch.setattr(registry, "READERS", (reader, *registry.READERS))


def parse_arrows(path, options):
    sources, targets = zip(*(line.split(">") for line in path.read_text().split()), strict=True)
    return Rows(pa.table({"source": sources, "target": targets}), str(path))


@pytest.mark.parametrize(
    ("file_name", "setting", "location"),
    [
        ("e.arrows", "edges", "e.arrows"),
        ("e.arrows", "path", "e.arrows"),
        ("graph/e.arrows", "path", "graph"),
        ("graph/edges.arrows", "path", "."),
        ("shards/0.arrows", "edges", "shards"),
        ("shards/0.arrows", "edges", "shards/*.arrows"),
    ],
)
def test_registered_table_format_is_read_from_every_source(tmp_path, register_reader, file_name, setting, location):
    register_reader(TableFileReader((".arrows",), parse_arrows))
    write_text(tmp_path / file_name, "a>b b>c")
    assert list_edge_ids(read(**{setting: tmp_path / location})) == [("a", "b"), ("b", "c")]


def test_registered_table_format_is_read_beside_other_formats(tmp_path, register_reader):
    register_reader(TableFileReader((".arrows",), parse_arrows))
    write_text(tmp_path / "nodes.csv", "id\na\nb\nc\n")
    write_text(tmp_path / "edges.arrows", "a>b")
    graph = read(tmp_path)
    assert (graph.num_nodes, list_edge_ids(graph)) == (3, [("a", "b")])


def test_errors_name_the_registered_format(tmp_path, register_reader):
    register_reader(TableFileReader((".arrows",), parse_arrows))
    with pytest.raises(DataError, match=r"e\.arrows cannot be read as a \.arrows file"):
        read(edges=write_text(tmp_path / "e.arrows", "a>b c"))
    with pytest.raises(DataError, match=r"must be one of \.arrows, \.csv"):
        read(edges=write_text(tmp_path / "e.pdf", "a>b"))


def test_content_detection_precedes_suffix_matching(tmp_path, register_reader):
    class ArrowsReader(GraphFileReader):
        def can_read(self, source, options):
            return super().can_read(source, options) and ">" in source.read_text()

    register_reader(ArrowsReader("arrows", (".txt",), lambda path, options: Tables(None, parse_arrows(path, options))))
    assert list_edge_ids(read(write_text(tmp_path / "a.txt", "a>b"))) == [("a", "b")]
    assert list_edge_ids(read(write_text(tmp_path / "b.txt", "1 2"))) == [(1, 2)]


def test_reader_accepts_a_source_that_is_not_a_file(register_reader):
    @dataclass
    class Query:
        text: str

    class QueryReader:
        def can_read(self, source, options):
            return isinstance(source, Query)

        def read_tables(self, source, options):
            return options.wrap_rows(Rows(pa.table({"id": [7]}), source.text))

    register_reader(QueryReader())
    assert registry.read_table(Query("SELECT 7 AS id"), "nodes", GraphConfig()).table.to_pydict() == {"id": [7]}


def test_unsupported_sources_are_rejected(tmp_path):
    with pytest.raises(DataError, match="is not a table"):
        read(object())
    with pytest.raises(DataError, match="does not exist"):
        read(tmp_path / "graph.gml")
    with pytest.raises(DataError, match="contains no known layout"):
        read(tmp_path)
    with pytest.raises(DataError, match="contains no table files"):
        read(nodes=tmp_path)


def test_registry_imports_no_format_library():
    libraries = {"datasets", "defusedxml", "dgl", "fastexcel", "networkx", "torch", "torch_geometric"}
    code = "import sys, nodelore.pipeline.readers.registry; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert libraries.isdisjoint(process.stdout.split())
