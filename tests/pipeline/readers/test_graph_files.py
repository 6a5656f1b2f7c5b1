import pytest

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.read import read
from tests.pipeline.helpers import list_descriptions, list_edge_ids, write_text

GEPHI = """<gexf xmlns="http://www.gexf.net/1.3" version="1.3"><graph defaultedgetype="undirected">
<attributes class="node"><attribute id="0" title="Size" type="integer"><default>1</default></attribute></attributes>
<nodes><node id="a" label="Ann"><attvalues><attvalue for="0" value="5"/></attvalues></node>
<node id="b" label="Bo"/><node id="c" label="Cy"/></nodes>
<edges><edge source="b" target="a" weight="8.0"/><edge source="c" target="a"/></edges></graph></gexf>"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("snap.txt", "# Directed graph, with commas\n# FromNodeId\tToNodeId\n1\t2\n3\t1\n"),
        ("konect.edges", "% sym\r\n 1   2\r\n\r\n% more\r\n3 1"),
        ("plain.csv", "1,2\n3,1\n"),
        ("commented.csv", "# edges\n1,2\n3,1\n"),
        ("named.txt", "source target\n1 2\n3 1\n"),
        (
            "links.json",
            '{"nodes": [{}, {}, {}, {}], "links": [{"source": 1, "target": 2}, {"source": 3, "target": 1}]}',
        ),
    ],
)
def test_read_edge_lists(tmp_path, name, text):
    assert list_edge_ids(read(write_text(tmp_path / name, text))) == [(1, 2), (3, 1)]


def test_third_column_is_weight_only_if_configured(tmp_path):
    path = write_text(tmp_path / "e.txt", "1 2 0.5\n2 3 4\n")
    assert read(path).weights is None
    assert read(path, weight="column_3").weights.tolist() == [0.5, 4]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("kg.txt", "New York\tin\tUSA\nUSA\tnear\tCanada\n"),
        ("kg.tsv", "New York\tUSA\tin\nUSA\tCanada\tnear\n"),
        ("kg.tsv", "head\trelation\ttail\nNew York\tin\tUSA\nUSA\tnear\tCanada\n"),
    ],
)
def test_read_triples(tmp_path, name, text):
    graph = read(write_text(tmp_path / name, text))
    assert list_edge_ids(graph) == [("New York", "USA"), ("USA", "Canada")]
    assert graph.edge_types.to_pylist() == ["in", "near"]


def test_triple_file_names_define_the_split(tmp_path):
    write_text(tmp_path / "train.txt", "a\tr\tb\nb\tr\tc\n")
    write_text(tmp_path / "test.txt", "a\tr\tc\n")
    graph = read(tmp_path)
    assert dict(zip(list_edge_ids(graph), graph.edge_splits[0], strict=True)) == {
        ("a", "b"): 1,
        ("b", "c"): 1,
        ("a", "c"): 3,
    }


def test_read_gephi_gexf(tmp_path):
    graph = read(write_text(tmp_path / "g.gexf", GEPHI))
    assert (list_edge_ids(graph), graph.weights.tolist()) == ([("b", "a"), ("c", "a")], [8, 1])
    assert (graph.labels, list_descriptions(graph)[:2]) == (None, ["label: Ann; size: 5", "label: Bo; size: 1"])


def test_gml_keeps_parallel_edges(tmp_path):
    text = "graph [\n node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 ] edge [ source 1 target 2 ] ]"
    assert list_edge_ids(read(write_text(tmp_path / "g.gml", text))) == [(1, 2), (1, 2)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("e.txt", "# c\n1 2\n3\n", "e.txt row 3"),
        ("e.csv", "citing,cited\n1,2\n", "set source and target"),
        ("g.graphml", '<!DOCTYPE g [<!ENTITY a "aa">]><graphml>&a;</graphml>', "entities, which are not expanded"),
        ("g.graphml", "<graphml>" + "<graph>" * 50, "more than 32 levels"),
        ("g.graphml", "<graphml><graph>", "cannot be read as GraphML"),
        ("g.graphml", '<graphml><node id="a"/><node id="a"/></graphml>', 'node 2: id "a" is also on'),
        ("g.gexf", GEPHI.replace('source="c"', 'source="z"'), 'edge 2: source "z" is not in'),
        ("g.gml", "graph [ node [", "cannot be read as GML"),
        ("g.gml", "graph [ " + "a [ " * 5000, "more than 32 levels"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_graph_file_reports_location_and_cause(tmp_path, name, text, message):
    with pytest.raises(DataError, match=message):
        read(write_text(tmp_path / name, text))
