import pytest

from nodelore.cli import run as run_cli
from nodelore.pipeline.read import read_graph
from nodelore.runs.config_file import load_config
from tests.pipeline.helpers import list_descriptions, list_edge_ids, list_labels, write_text
from tests.projects import write_project

PAPERS = "key;Title: #1;topic;year\na;Nets;x;1\nb;Proofs;y;1\nc;More;x;2\nd;Less;y;2\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_init(*arguments, output="run.yaml"):
    assert run_cli(["init", *map(str, arguments), "-o", output]) == 0
    config = load_config(output)
    return config, read_graph(*config.graphs.values())


def test_keys_and_label_are_inferred_from_values(tmp_path):
    files = (
        write_text(tmp_path / "my papers.csv", PAPERS),
        write_text(tmp_path / "cites.csv", "when,citing,cited\n9,b,a\n"),
    )
    config, graph = run_init(*files, output="configs/run.yaml")
    assert (config.task.type, list_edge_ids(graph), list_labels(graph)) == ("node", [("b", "a")], list("xyxy"))
    assert list_descriptions(graph)[0] == "title 1: Nets; year: 1"
    assert "a guess" in (tmp_path / "configs" / "run.yaml").read_text()


def test_edge_list_alone_is_link_task(tmp_path):
    config, graph = run_init(write_text(tmp_path / "snap.txt", "# edges\n1 2\n2 3\n"))
    assert (config.task.type, graph.num_edges) == ("link", 2)


@pytest.mark.parametrize(("task", "label"), [("link", "topic"), ("edge", "relation")])
def test_task_can_be_overridden(tmp_path, task, label):
    write_project(tmp_path / "data")
    config, graph = run_init("data/nodes.csv", "data/edges.csv", f"task={task}")
    assert (config.task.type, graph.config.label) == (task, label)


def test_node_table_without_edges_sets_nearest(tmp_path):
    _, graph = run_init(write_text(tmp_path / "papers.csv", PAPERS.replace("key", "id")), "--label", "year")
    assert (graph.config.nearest, list_labels(graph)) == (10, [1, 1, 2, 2])


def test_index_column_is_not_inferred_as_id(tmp_path):
    nodes = write_text(tmp_path / "n.csv", ",Ticket No,Queue\n0,T1,a\n1,T2,b\n2,T3,a\n3,T4,b\n")
    edges = write_text(tmp_path / "e.csv", "Ticket,Other,Link Type\nT1,T2,x\nT2,T3,y\nT3,T4,x\nT1,T9,x\n")
    _, graph = run_init(nodes, edges)
    assert (list_edge_ids(graph)[0], graph.edge_types.to_pylist(), graph.dropped_edge_count) == (
        ("T1", "T2"),
        list("xyx"),
        1,
    )


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("one,other\nA,B\nB,C\nC,A\nA,C\n", [("A", "B"), ("B", "C"), ("C", "A"), ("A", "C")]),
        ("staff_id,manager_id\n1,\n2,1\n3,1\n", [(2, 1), (3, 1)]),
        ("key,see\na,b;c\nb,c\nc,\n", [("a", "b"), ("a", "c"), ("b", "c")]),
        ("userId,movieId\n1,1\n1,2\n", [("user/1", "movie/1"), ("user/1", "movie/2")]),
        ("review,mood\nvery good it was indeed,up\nbad,down\nfine,up\n", []),
    ],
    ids=["edges", "parent", "list", "ratings", "texts"],
)
def test_single_table_structure_is_inferred(tmp_path, text, edges):
    assert list_edge_ids(run_init(write_text(tmp_path / "t.csv", text))[1]) == edges


def test_ratings_with_item_table_are_bipartite(tmp_path):
    movies = write_text(tmp_path / "movies.csv", "movieId,title\n1,Up\n2,Heat\n")
    _, graph = run_init(movies, write_text(tmp_path / "ratings.csv", "userId,movieId\n1,2\n2,2\n"))
    assert list_edge_ids(graph) == [("user/1", "movie/2"), ("user/2", "movie/2")]


def test_user_settings_override_inferred_settings(tmp_path):
    files = write_text(tmp_path / "n.csv", PAPERS + "é;É;x;2\n", "cp1252"), write_text(tmp_path / "e.csv", "p,q\na,b\n")
    _, graph = run_init(*files, "encoding=cp1252", "source=q", "target=p", "split={shots: 1}")
    assert (graph.ids[4].as_py(), list_edge_ids(graph), graph.config.split.shots) == ("é", [("b", "a")], 1)


def test_label_can_be_changed_afterwards(tmp_path):
    run_init(write_text(tmp_path / "papers.csv", PAPERS))
    graph = read_graph(*load_config("run.yaml", ["label=year"]).graphs.values())
    assert list_descriptions(graph)[0] == "title 1: Nets; topic: x"


def test_swapped_files_are_rejected(tmp_path, caplog):
    files = write_text(tmp_path / "e.csv", "id,from,to\n1,1,2\n"), write_text(tmp_path / "n.csv", "id,name\n1,a\n2,b\n")
    assert run_cli(["init", *map(str, files)]) == 1
    assert "node table first" in caplog.text


def test_config_is_never_overwritten(tmp_path):
    write_text(tmp_path / "run.yaml", "mine")
    assert run_cli(["init", str(write_text(tmp_path / "e.csv", "source,target\n1,2\n"))]) == 1
    assert (tmp_path / "run.yaml").read_text() == "mine"


def test_url_stays_url(tmp_path):
    url = write_text(tmp_path / "papers.csv", PAPERS.replace("key", "id")).as_uri()
    assert run_cli(["init", url, "-o", str(tmp_path / "run.yaml")]) == 0
    assert load_config(tmp_path / "run.yaml").graphs["papers"].nodes == url
