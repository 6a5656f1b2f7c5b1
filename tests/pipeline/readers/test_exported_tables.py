"""Spark output, quoted line breaks and nested JSON."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.read import read
from nodelore.pipeline.readers import delimited, quoting
from tests.pipeline.helpers import list_descriptions, list_edge_ids, read_table, write_text

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
cell_lists = st.lists(st.text('ab é,"\\\n'), min_size=1, max_size=5)


def format_spark_cell(cell):
    is_quoted = not set(cell).isdisjoint(',"\n')
    return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"' if is_quoted else cell


def test_empty_part_files_are_skipped(tmp_path):
    write_text(tmp_path / "part-0.csv", "")
    (tmp_path / "part-1.csv.gz").write_bytes(gzip.compress(b""))
    with pytest.raises(DataError, match="is empty"):
        read(edges=tmp_path)
    write_text(tmp_path / "part-2.csv", "source,target\n")
    write_text(tmp_path / "part-3.csv", "source,target\n1,2\n")
    assert list_edge_ids(read(edges=tmp_path)) == [(1, 2)]


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("text", ['a 5" bolt', '"M5", or "M6"', 'length 5"', 'C:\\ "x"'])
def test_backslash_escapes_are_read(tmp_path, separator, text):
    path = write_text(
        tmp_path / "n.csv", f"id{separator}text\n1{separator}{format_spark_cell(text)}\n2{separator}a\\b\n"
    )
    assert list_descriptions(read(nodes=path)) == [text, "a\\b"]


@seeded
@given(cell_lists)
def test_spark_cells_round_trip(tmp_path_factory, cells):
    cells = ['say "hi" twice', *cells]
    text = "id,text\n" + "".join(f"{index},{format_spark_cell(cell)}\n" for index, cell in enumerate(cells))
    assert read_table(write_text(tmp_path_factory.getbasetemp() / "spark.csv", text))["text"].to_pylist() == cells


@seeded
@given(cell_lists, st.integers(1, 9))
def test_standard_cells_round_trip_without_the_slow_parser(tmp_path_factory, cells, block_bytes):
    csv.writer(text := io.StringIO()).writerows([("id", "text"), *enumerate(cells)])
    path = write_text(tmp_path_factory.getbasetemp() / "standard.csv", text.getvalue())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quoting, "_BLOCK_BYTES", block_bytes)
        patch.delattr(delimited, "_parse_with_csv")
        assert read_table(path)["text"].to_pylist() == cells


@pytest.mark.parametrize("is_api_response", [False, True])
def test_inverted_index_becomes_text(tmp_path, is_api_response):
    works = [
        {"id": "W1", "abstract_inverted_index": None, "referenced_works": ["W2"]},
        {"id": "W2", "abstract_inverted_index": {"to": [0, 3], "or": [2], "be": [1, 4]}, "referenced_works": []},
    ]
    documents = [{"meta": {"count": 2}, "results": works, "group_by": []}] if is_api_response else works
    graph = read(
        nodes=write_text(tmp_path / "w.json", "\n".join(map(json.dumps, documents))), neighbours="referenced_works"
    )
    assert (list_descriptions(graph), list_edge_ids(graph)) == (["", "abstract: to be or to be"], [("W1", "W2")])


def test_sparse_map_is_one_column(tmp_path):
    lines = (json.dumps({"id": index, "counts": {f"word{index}": 1}}) for index in range(1500))
    table = read_table(write_text(tmp_path / "n.jsonl", "\n".join(lines)))
    assert table[:1].to_pylist() == [{"id": 0, "counts": '{"word0": 1}'}]
