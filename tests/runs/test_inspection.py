import numpy as np

from nodelore.cli import run as run_cli
from nodelore.pipeline.read import read
from nodelore.runs.inspection import inspect_graph


def test_summary_counts_nodes_edges_classes_and_texts():
    nodes = {"id": list("abcd"), "label": ["x", "x", "y", None], "title": ["one two", "one two", "three", None]}
    edges = [("a", "b"), ("a", "b"), ("b", "a"), ("a", "c"), ("d", "d"), ("a", "z")]
    findings = dict(inspect_graph(read(nodes=nodes, edges=edges, unknown_nodes="drop")))
    assert findings["nodes"] == "4, of which 1 isolated"
    assert findings["edges"] == "5 rows: 1 duplicate, 1 self-loop, 1 pair listed both ways, 1 dropped"
    assert findings["classes"] == "x 2 (67%), y 1 (33%)"
    assert findings["homophily"].startswith("75%")
    assert findings["texts"] == "median 3 words, longest 3; 1 empty, 1 repeated"


def test_link_task_shows_link_split(project, capsys):
    assert run_cli(["inspect", "run.yaml", "task=link"]) == 0
    output = capsys.readouterr().out
    assert "5% of the linked pairs for val" in output and "homophily" not in output


def test_edges_of_different_types_are_not_duplicates():
    edges = {"source": [1, 1, 1], "target": [2, 2, 2], "type": ["a", "b", "b"]}
    assert dict(inspect_graph(read(edges=edges)))["edges"].startswith("3 rows: 1 duplicate,")


def test_vectors_untrained_classes_and_holdouts():
    nodes = {"id": [1, 2], "label": ["big_cats", "dogs"], "split": ["train", "test"], "v": [[1.0, 2.0], None]}
    findings = dict(inspect_graph(read(nodes=nodes)))
    assert (findings["vectors"], findings["untrained"]) == (
        '"v": 2 numbers each, 1 missing',
        "no training row has dogs",
    )
    assert dict(inspect_graph(read(nodes=nodes, holdout=True)))["holdout"].endswith("big cats; dogs")


def test_leaking_columns_are_listed():
    rows = np.arange(200)
    labels = np.array(["north", "south"])[rows % 2]
    nodes = {
        "id": rows,
        "label": labels,
        "twin": labels,
        "country": rows % 10,
        "blurb": [f"Place {row} in the {label}" for row, label in enumerate(labels)],
        "numbers": np.stack([rows % 7, rows % 4], axis=1),
        "size": rows % 3,
    }
    findings = inspect_graph(read(nodes=nodes))
    columns = [finding.split()[0] for topic, finding in findings if topic in ("gives away", "left out")]
    assert columns == ['"country"', '"numbers"[1]', '"twin"', '"blurb"']


def test_command_shows_samples_and_writes_nothing(project, capsys):
    assert run_cli(["inspect", "run.yaml", "text=[bold]{title}"]) == 0
    output = capsys.readouterr().out
    assert "90, of which 0 isolated" in output and "[bold]{title}" in output and "no dense text model" in output
    assert not (project / "run").exists()
