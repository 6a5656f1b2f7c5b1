"""Lists, arrays and ids in the forms that pandas, NumPy and databases write into a cell."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.list_columns import parse_key_lists, parse_lists
from nodelore.pipeline.read import read
from tests.pipeline.helpers import list_descriptions, list_edge_ids, list_labels, write_text


def format_legacy_array(items):
    with np.printoptions(legacy="1.13"):
        return str(np.array(items))


PRINTERS = {
    "list": str,
    "tuple": lambda items: str(tuple(items)),
    "array": lambda items: str(np.array(items)),
    "legacy array": format_legacy_array,
    "object array": lambda items: str(np.array(items, dtype=object)),
    "array repr": lambda items: repr(np.array(items)),
    "NumPy scalars": lambda items: str(list(np.array(items))),
    "pandas array": lambda items: str(pd.array(items)),
    "pandas index": lambda items: str(pd.Index(items)),
}
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
each_printer = pytest.mark.parametrize("format_list", PRINTERS.values(), ids=PRINTERS)


def write_nodes(tmp_path, **columns):
    pd.DataFrame(columns).to_csv(path := tmp_path / "nodes.csv", index=False)
    return path


def parse_cells(cells):
    lists = parse_lists(pa.array(cells), str)
    return None if lists is None else lists.to_pylist()


@each_printer
def test_printed_lists_give_labels_edges_and_attributes(tmp_path, format_list):
    columns = {
        "neighbours": [[2, 3], [3], [], []],
        "label": [["red", "dark blue"], ["red"], ["a, b"], []],
        "colours": [["teal", "grey"], ["teal"], ["teal"], ["grey"]],
        "vector": [[0.5, -2.0], [1.0, 2.0], [1e-05, 3.0], [0.0, 0.0]],
    }
    cells = {name: list(map(format_list, lists)) for name, lists in columns.items()}
    graph = read(nodes=write_nodes(tmp_path, id=[1, 2, 3, 23], **cells), not_leaks=["colours", "vector"])
    assert list_edge_ids(graph) == [(1, 2), (1, 3), (2, 3)]
    assert list_labels(graph) == [["dark blue", "red"], ["red"], ["a, b"], []]
    assert graph.nodes["vector"].to_pylist() == columns["vector"]
    assert list_descriptions(graph)[0] == "colours: teal, grey"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[u'a', b'b']", ["a", "b"]),
        ("[1L, 2L]", [1, 2]),
        ("[ True False]", [True, False]),
        ("[[1 2]\n [3 4]]", [[1, 2], [3, 4]]),
        ("[array([1, 2]) list([3])]", [[1, 2], [3]]),
        ("tensor([0.5, 1.], device='cuda:0', grad_fn=<AddBackward0>)", [0.5, 1]),
        ("array([], shape=(0, 3), dtype=float32)", []),
        ("frozenset({'a'})", ["a"]),
        ("{1,2}", [1, 2]),
        ("['a' nan]", ["a", None]),
        ("['a', 'b']\nCategories (2, object): ['a', 'b']", ["a", "b"]),
        ("['wait ... what']", ["wait ... what"]),
        ("[{'name': 'a'}]", [{"name": "a"}]),
        ("[1400000000000000001 1400000000000000002]", [1400000000000000001, 1400000000000000002]),
    ],
)
def test_printed_form_is_parsed(cell, expected):
    assert parse_cells([cell, None]) == [expected, None]


@pytest.mark.parametrize(
    "cell", ["(2019)", "(1,234)", "[deleted]", "[...]", "[1] see [2]", "[007 008]", '{"a": 1}', "[" * 9999]
)
def test_other_text_is_not_a_list(cell):
    assert parse_cells([cell]) is None


@pytest.mark.parametrize(
    "cells", [["[b, c d]", "[b]", "[]"], ['{b,"c d"}', "{b}", "{}"], ["['b', 'c d']", "['b']", "nan"]]
)
def test_database_lists_and_missing_tokens_give_edges(tmp_path, cells):
    graph = read(nodes=write_nodes(tmp_path, id=["a", "c d", "b"], neighbours=cells))
    assert list_edge_ids(graph) == [("a", "b"), ("a", "c d"), ("c d", "b")]


@pytest.mark.parametrize("labels", [["[0, 5]", "[0, 5]", "(5, 9]"], ["[deleted]", "[removed]", "[deleted]"]])
def test_bracketed_classes_remain_classes(tmp_path, labels):
    assert list_labels(read(nodes=write_nodes(tmp_path, id=[1, 2, 3], label=labels))) == labels


def test_label_that_is_a_list_in_most_rows_is_refused(tmp_path):
    with pytest.raises(DataError, match='row 4: "label" has lists in other rows'):
        read(nodes=write_nodes(tmp_path, id=[1, 2, 3], label=["['a' 'b']", "['a']", "['a' 'b"]))


@pytest.mark.parametrize("column", ["embedding", "neighbours", "label"])
@pytest.mark.parametrize(
    "cell", [str(np.arange(1001)), repr(np.ones(1536, "f4")), "[0.1, 0.2, 0.3, 0.4...", "[1, 2, 3, 4"]
)
def test_truncated_list_is_refused(tmp_path, column, cell):
    with pytest.raises(DataError, match=f'"{column}" was truncated'):
        read(nodes=write_nodes(tmp_path, id=[1, 2], **{column: ["[1 2]", cell]}))


@pytest.mark.parametrize("rounded", ["1.4e+18", "1E+18", "1.23457e+06", "1,2E+11", "9007199254740992.0"])
def test_rounded_id_is_refused_in_any_row(tmp_path, rounded):
    with pytest.raises(DataError, match=r"row 2002: .* has rounded the id"):
        read(edges=write_text(tmp_path / "e.tsv", "source\ttarget\n" + "1\t2\n" * 2000 + f"1\t{rounded}\n"))


@pytest.mark.parametrize("targets", [np.array([1.4e18]), np.array([2**24 + 1], "f4")])
def test_rounded_float_column_is_refused(targets):
    with pytest.raises(DataError, match="has rounded the id"):
        read(edges=pd.DataFrame({"source": [1], "target": targets}))


def test_rounded_neighbours_are_refused(tmp_path):
    with pytest.raises(DataError, match="rounded to floats"):
        read(nodes=write_nodes(tmp_path, id=[1234567891], neighbours=[np.array([1234567891.0])]))


@pytest.mark.parametrize("target", ["100000.0", "1e+05", "1.000000000000000000e+05"])
def test_exact_float_id_is_the_integer(tmp_path, target):
    graph = read(edges=write_text(tmp_path / "e.csv", f"source,target\n100000,{target}\n"))
    assert graph.ids.to_pylist() == [100000]


@pytest.mark.parametrize("name", ["list", "tuple", "array", "object array", "array repr", "NumPy scalars"])
@seeded
@given(
    st.sampled_from(
        [
            st.text(st.characters(codec="utf-8", min_codepoint=1)),
            st.integers(-(2**63), 2**63 - 1),
            st.booleans(),
            st.integers(-999, 999).map(lambda number: number / 8),
        ]
    ).flatmap(lambda items: st.lists(st.lists(items, max_size=20), min_size=1, max_size=3))
)
def test_printed_lists_round_trip(name, lists):
    assert parse_cells(list(map(PRINTERS[name], lists))) == lists


@seeded
@given(st.lists(st.text("[](){}'\",:=.\\ -1ea", min_size=1), min_size=1, max_size=3))
def test_arbitrary_text_gives_lists_text_or_a_data_error(cells):
    try:
        lists = parse_key_lists(pa.array(["[" + cell for cell in cells]), str)
    except DataError as error:
        assert "truncated" in str(error) or "other rows" in str(error)
    else:
        assert lists is None or len(lists) == len(cells)
