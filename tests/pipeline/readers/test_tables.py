import gzip
import json
import uuid
import zipfile
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.read import read
from nodelore.pipeline.readers import files
from tests.pipeline.helpers import list_descriptions, list_edge_ids, list_labels, summarize_graph, write_text

CLEAN = 'id,title,price,day,label\na,"Café, bar",1234.5,2024-03-15,x\nb,Nets,2.25,2024-01-02,y\n'
EXPECTED = (
    ["a", "b"],
    [],
    ["x", "y"],
    ["title: Café, bar; day: 2024-03-15; price: 1234.5", "title: Nets; day: 2024-01-02; price: 2.25"],
)
CSV_VARIANTS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "\ufeffPapers, März\n\n" + CLEAN,
    "export details": "Exported,today,,,\nID,55,,,\n,,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\nb", "\n\n  \n,,,,\nb") + "\n,,,,\n",
    "header spelling": CLEAN.replace("id,title", "ID,Title").replace("label", " Label "),
    "trailing separators": CLEAN.replace("x\n", "x,\n").replace("y\n", "y,\n"),
    "padding": 'id, title, price, day, label\na, "Café, bar", 1234.5, 2024-03-15, x\nb, Nets, 2.25, 2024-01-02, y',
    "German": "sep=;\nid;title;price;day;label\na;Café, bar;1.234,5;15.03.2024;x\nb;Nets;2,25;02.01.2024;y\n",
    "American": CLEAN.replace("1234.5", '"1,234.50"')
    .replace("2024-03-15", "3/15/2024")
    .replace("2024-01-02", "1/2/2024"),
    "tabs, in another order": "label\tday\tprice\ttitle\tid\n"
    "x\t15 Mar 2024\t1234.5\tCafé, bar\ta\ny\t2 Jan 2024\t2.25\tNets\tb",
    "separate accents": CLEAN.replace("é", "e\u0301"),
    "a data frame's index": "," + CLEAN.replace("\na", "\n0,a").replace("\nb", "\n1,b"),
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variants_give_the_same_graph(tmp_path, text):
    assert summarize_graph(read(nodes=write_text(tmp_path / "Nodes.CSV", text))) == EXPECTED


@pytest.mark.parametrize("header", ["Source,Target", "src,dst", "FROM;TO", "source target", "Links\n\nsource,target"])
def test_default_endpoint_names_are_detected(tmp_path, header):
    separator = next(candidate for candidate in ",; " if candidate in header)
    assert list_edge_ids(read(edges=write_text(tmp_path / "e.csv", f"{header}\na{separator}b\n"))) == [("a", "b")]


def test_data_row_is_not_detected_as_header(tmp_path):
    with pytest.raises(DataError, match="no id column"):
        read(nodes=write_text(tmp_path / "n.csv", "key,word\n1,tree\n2,node\n3,leaf\n"))
    graph = read(nodes=write_text(tmp_path / "n.csv", "id,\n1,tree\n2,node\n3,leaf\n"))
    assert graph.ids.to_pylist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("n.csv", 'id,title\na,"two\nlines"\nb,one,more\n', "n.csv row 4: 3 cells where the table has 2"),
        ("n.csv", "id,title,year\na,x,1\nb,y\n", "row 3: 2 cells"),
        ("n.csv", 'id,title\na,"open\nb,y\nc,z\n', "row 2: a quote is not closed"),
        ("n.csv", 'id,title\na,"open\nb,y\nc,"again\n', "row 2: a quote is not closed"),
        ("n.csv", "id,title,title\na,x,y\n", 'two columns named "title"'),
        ("n.csv", "id,price\na,1\nTotal,1\n", "row 3.*totals"),
        ("n.csv", "\n\n", "is empty"),
        ("n.csv", "id,title\n", "has no rows"),
        ("n.jsonl", '{"id": 1}\n\n{"id": 2,}\n', "n.jsonl row 3: not JSON"),
        ("n.jsonl", '{"id": 1}\n[2]\n', "row 2: not an object"),
        ("n.json", '[{"id": 1, "deep": ' + "[" * 40 + "]" * 40 + "}]", "more than 32 levels"),
        ("n.json", "[" * 100_000, "more than 32 levels"),
        ("n.parquet", "id\n1\n", "cannot be read as a .parquet file"),
        ("n.xlsx", "id\n1\n", "cannot be read as a .xlsx file"),
        ("n.csv.gz", "id\n1\n", "cannot be read"),
        ("n.pdf", "id\n1\n", "not a table file"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_table_file_reports_location_and_cause(tmp_path, name, text, message):
    with pytest.raises(DataError, match=message):
        read(nodes=write_text(tmp_path / name, text))


def test_missing_file_error_suggests_a_sibling(tmp_path):
    write_text(tmp_path / "nodes.csv", CLEAN)
    with pytest.raises(DataError, match=r'does not exist. Did you mean "nodes.csv"'):
        read(nodes=tmp_path / "node.csv")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_require_the_setting(tmp_path, encoding):
    path = write_text(tmp_path / "n.csv", CLEAN, encoding)
    with pytest.raises(DataError, match="set encoding"):
        read(nodes=path)
    assert summarize_graph(read(nodes=path, encoding=encoding)) == EXPECTED


def test_invalid_byte_after_the_sample_reports_the_encoding(tmp_path):
    with pytest.raises(DataError, match="set encoding"):
        read(
            nodes=write_text(tmp_path / "n.csv", "id\n" + "".join(f"n{row}\n" for row in range(9000)) + "é\n", "cp1252")
        )


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_long_cells_are_read_up_to_the_limit(tmp_path, extension):
    def write_cell(cell):
        text = f"id,text\na,{cell}\n" if extension == "csv" else json.dumps({"id": "a", "text": cell})
        return write_text(tmp_path / f"n.{extension}", text)

    assert len(list_descriptions(read(nodes=write_cell("word " * 1_400_000)))[0].split()) == 1_400_000
    with pytest.raises(DataError, match="limit of 8 MiB"):
        read(nodes=write_cell("x" * (files.MAX_CELL_BYTES + 1)))


def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MIN_UNPACKED_LIMIT_BYTES", 2**20)
    (tmp_path / "n.csv.gz").write_bytes(gzip.compress(b"\n" * 2**22))
    with zipfile.ZipFile(tmp_path / "graph.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("nodes.csv", b"\n" * 2**22)
    for sources in ({"nodes": tmp_path / "n.csv.gz"}, {"path": tmp_path / "graph.zip"}):
        with pytest.raises(DataError, match="unpacks to more than 1 MiB"):
            read(**sources)


def test_read_shards_from_directory_or_glob(tmp_path):
    write_text(tmp_path / "nodes" / "1.csv", "id,label\n1,x\n")
    write_text(tmp_path / "nodes" / "2.csv", "Label,ID\ny,b\n")
    write_text(tmp_path / "nodes" / "_SUCCESS", "")
    for source in (tmp_path / "nodes", tmp_path / "nodes" / "*.csv"):
        assert summarize_graph(read(nodes=source))[::2] == (["1", "b"], ["x", "y"])
    write_text(tmp_path / "nodes" / "3.csv", "id,label\nc,x\nb,x\n")
    with pytest.raises(DataError, match=r"3.csv row 3.*also on .*2.csv row 2"):
        read(nodes=tmp_path / "nodes")
    write_text(tmp_path / "nodes" / "3.csv", "id,topic\nc,x\n")
    with pytest.raises(DataError, match="differ in the columns label, topic"):
        read(nodes=tmp_path / "nodes")


def test_partition_directories_become_columns(tmp_path):
    pq.write_to_dataset(pa.table({"id": [1, 2], "label": ["x", "y"]}), tmp_path, partition_cols=["label"])
    assert list_labels(read(nodes=tmp_path)) == ["x", "y"]


@pytest.mark.parametrize("orient", ["records", "columns", "split", "table", "lines"])
def test_read_every_pandas_json_orientation(tmp_path, orient):
    options = {"orient": "records", "lines": True} if orient == "lines" else {"orient": orient}
    frame = pd.read_csv(write_text(tmp_path / "n.csv", CLEAN))
    (frame.set_index("id") if orient == "table" else frame).to_json(tmp_path / "n.json", **options)
    assert summarize_graph(read(nodes=tmp_path / "n.json")) == EXPECTED


def test_json_values_of_mixed_types_become_text(tmp_path):
    path = write_text(tmp_path / "n.jsonl", '{"id": 1, "size": 3}\r\n{"id": "b", "size": "big"}\r\n{"id": 3}')
    assert summarize_graph(read(nodes=path))[::3] == (["1", "b", "3"], ["size: 3", "size: big", ""])


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_read_workbook_with_notes_title_and_blank_rows(tmp_path):
    header = [None, "ID", "Title", "price", "day", "label"]
    first, second = (
        [None, "a", "Café, bar", 1234.5, date(2024, 3, 15), "x"],
        [None, "b", "Nets", "2.25", date(2024, 1, 2), "y"],
    )
    path = write_workbook(
        tmp_path / "n.xlsx", Notes=[["Read me"]], Papers=[[], [None, "Papers"], header, first, [], second]
    )
    assert summarize_graph(read(nodes=path)) == EXPECTED
    with pytest.raises(DataError, match=r'"Papers" row 5: id "a" is also on .* row 3'):
        read(nodes=write_workbook(path, Papers=[[], header, first, [], first]))


def test_sheets_are_selected_by_name_or_setting(tmp_path):
    path = write_workbook(tmp_path / "g.xlsx", Nodes=[["id"], [1], [2]], Edges=[["from", "to"], [2, 1]])
    assert list_edge_ids(read(path)) == [(2, 1)]
    write_workbook(path, Old=[["id"], [1]], New=[["id"], [2]])
    with pytest.raises(DataError, match="Set sheet to one of: Old, New"):
        read(nodes=path)
    assert read(nodes=path, sheet="new").ids.to_pylist() == [2]


def test_oversized_sheet_is_rejected(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1000000"] = "id", "stray"
    workbook.save(tmp_path / "n.xlsx")
    with pytest.raises(DataError, match="extends to cell XFD1000000"):
        read(nodes=tmp_path / "n.xlsx")


def test_read_string_views_and_uuids():
    key = uuid.UUID(int=7)
    tags = pa.array([["p", "q"]], pa.list_(pa.string_view()))
    graph = read(nodes=pa.table({"id": pa.array([key.bytes], pa.uuid()), "tags": tags}), edges=[(str(key), str(key))])
    assert (graph.ids.to_pylist(), list_descriptions(graph)) == ([str(key)], ["tags: p, q"])


def test_read_data_frame_ids_from_column_or_index():
    frame = pd.DataFrame({"label": pd.Categorical(["x", "y"]), "size": [1, "big"]}, index=["a", "b"])
    for nodes in (frame, frame.rename_axis("node_id"), frame.rename_axis("id").reset_index()):
        graph = read(nodes=nodes, edges=pd.DataFrame({"src": ["a"], "dst": ["b"]}))
        assert summarize_graph(graph) == (["a", "b"], [("a", "b")], ["x", "y"], ["size: 1", "size: big"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"Hi" she said', '"open', '5" disk'], None),
        (['"a ""b"""', "c", '"d"'], ['a "b"', "c", "d"]),
        (['"two\nlines"', '"a\ttab"', "c"], ["two\nlines", "a\ttab", "c"]),
    ],
    ids=["unquoted", "quoted", "line break"],
)
def test_read_tsv_with_and_without_quoting(tmp_path, cells, expected):
    path = write_text(tmp_path / "n.tsv", "id\ttext\n" + "".join(f"{row}\t{cell}\n" for row, cell in enumerate(cells)))
    assert list_descriptions(read(nodes=path)) == (expected or cells)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,target\na,b\nsource,target\nb,c\n", "row 3: the header is repeated"),
        ("source,target\n1.23457E+17,5\n", "row 2: a spreadsheet has rounded"),
        ('source,target,note\na,b,"say \\"hi\\" now\n', "row 2: a quote"),
        ("0 1 0 1 1\n" * 5, "adjacency matrix"),
    ],
)
def test_ambiguous_edge_file_is_rejected(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(write_text(tmp_path / "e.csv", text))


def test_pandas_index_and_float_ids_are_normalized(tmp_path):
    pd.DataFrame({"code": [7, 8]}).to_csv(tmp_path / "n.csv.zip")
    graph = read(
        nodes=tmp_path / "n.csv.zip", edges=write_text(tmp_path / "e.csv", "source,target\n7.0,8\n"), id="code"
    )
    assert (list_edge_ids(graph), graph.nodes.num_columns) == ([(7, 8)], 0)


def test_struct_fields_become_columns(tmp_path):
    nodes = {
        key: {"meta": {"topic": topic, "copy": topic, "n": "x"}} for key, topic in zip("1234", "abab", strict=True)
    }
    graph = read(nodes=write_text(tmp_path / "n.json", json.dumps(nodes)), label="meta.topic", split="train")
    assert (graph.ids.to_pylist(), graph.labels.classes.to_pylist()) == ([1, 2, 3, 4], ["a", "b"])
    assert list_descriptions(graph)[0] == "meta n: x"


def test_read_edge_array_in_either_orientation():
    pairs = np.array([[0, 1], [1, 2], [2, 0]])
    assert list_edge_ids(read(edges=pairs)) == list_edge_ids(read(edges=pairs.T)) == [(0, 1), (1, 2), (2, 0)]


def test_read_workbook_with_only_edges(tmp_path):
    pd.DataFrame({"source": ["a"], "target": ["b"]}).to_excel(tmp_path / "e.xlsx", index=False)
    assert list_edge_ids(read(tmp_path / "e.xlsx")) == [("a", "b")]


@pytest.mark.parametrize("text", ["# departments\n1 7\n2 8\n", "1\t7\n2\t8\n", "node label\n1 7\n2 8\n"])
def test_label_list_is_a_node_table(tmp_path, text):
    graph = read(nodes=write_text(tmp_path / "labels.txt", text))
    assert (graph.ids.to_pylist(), graph.labels.classes.to_pylist()) == ([1, 2], [7, 8])


def test_read_networkx_edge_list(tmp_path):
    graph = read(write_text(tmp_path / "g.edgelist", "1 2 {'weight': 4, 'type': 'a b'}\n2 3 {}\n"))
    assert (list_edge_ids(graph), graph.weights.tolist()) == ([(1, 2), (2, 3)], [4, 1])
    assert graph.edge_types.to_pylist() == ["a b", ""]
