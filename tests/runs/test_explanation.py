import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nodelore
from nodelore.cli import run as run_cli
from tests.pipeline.helpers import read_table
from tests.projects import NODE_COUNT, WORDS, build_tables, read_directory_contents
from tests.runs.report.helpers import FAST_SETTINGS, build_nature_graph, read_report_json


@pytest.fixture(scope="module")
def run():
    return nodelore.train(build_nature_graph(noisy=False), **FAST_SETTINGS | {"epochs": 40}, layers=2)


def test_explanation_uses_node_ids_and_words(run):
    nodes, edges = (table.to_pylist() for table in build_tables())
    explanation, predicted = run.explain("007", top=3), run.predictions.to_pylist()[7]
    assert (explanation.id, explanation.text, explanation.prediction) == ("007", f"On {nodes[7]['title']}", "fish")
    assert explanation.confidence == pytest.approx(predicted["confidence"], abs=1e-5)
    assert explanation.wide_share + explanation.deep_share == pytest.approx(1)

    assert len(explanation.neighbours) == 3
    assert explanation.words[0].word in WORDS["fish"]
    assert {word.word for word in explanation.words} <= set(explanation.text.lower().split())
    linked_ids = {end for edge in edges if "007" in edge.values() for end in (edge["source"], edge["target"])}
    assert explanation.neighbours[0].id in linked_ids - {"007"}
    assert explanation.neighbours[0].text == f"On {nodes[int(explanation.neighbours[0].id)]['title']}"
    assert all(
        part in str(explanation)
        for part in ("007: fish", explanation.words[0].word, explanation.neighbours[0].id, "Wide")
    )


def test_new_node_is_explained_by_its_only_informative_neighbour(run, tmp_path):
    nodes = pa.table({"id": [1, 2, 3], "title": [None, "bark leaf root", "fin reef"]})
    explanation = nodelore.load(run.save(tmp_path)).explain(
        "1", nodes=nodes, edges=pa.table({"source": [1], "target": [2]})
    )
    assert (explanation.id, explanation.prediction, [item.id for item in explanation.neighbours]) == (1, "trees", [2])
    assert explanation.words == []


def test_table_agrees_with_single_explanations(run):
    rows = run.explanations(["010", "003"], top_k=2).to_pylist()
    assert [(row["id"], len(row["top_classes"])) for row in rows] == [("010", 2), ("003", 2)]
    assert [item["word"] for item in rows[1]["words"]] == [item.word for item in run.explain("003").words]
    assert run.explanations("003")["id"].to_pylist() == ["003"]


def test_mlp_explanation_has_no_words_or_neighbours():
    explanation = nodelore.train(build_nature_graph(), **FAST_SETTINGS, model="mlp").explain("007")
    assert (explanation.words, explanation.neighbours, explanation.deep_share) == ([], [], 1)


def test_unnamed_features_use_column_index():
    nodes, edges = build_tables()
    nodes = nodes.append_column(
        "marks", pa.array([[float(row % 3 == n) for n in range(3)] for row in range(NODE_COUNT)])
    )
    graph = nodelore.read(nodes=nodes, edges=edges, label="topic", not_leaks=["marks"])
    run = nodelore.train(graph, **FAST_SETTINGS | {"wide": {"type": "column", "name": "marks"}}, gamma=0.5)
    assert "column[1]" in [item.word for item in run.explain("007").words]


@pytest.mark.parametrize("wide", [["numeric", "tfidf"], ["tfidf", "numeric"]])
def test_quantile_bins_use_column_name_and_preserve_word_indices(wide, tmp_path):
    nodes, _ = build_tables()
    nodes = nodes.append_column("legs", pa.array([row % 3 + 3 * (row % 2) for row in range(NODE_COUNT)]))
    run = nodelore.train(build_nature_graph(noisy=False, nodes=nodes), **FAST_SETTINGS | {"wide": wide})
    explanation = run.explain("007", top=20)
    words = {item.word for item in explanation.words}
    assert "legs (range)" in words and words & set(WORDS["fish"])
    assert words <= {"legs", "legs (range)", *explanation.text.lower().split()}
    assert "fault" not in read_report_json(run.save(tmp_path))


def test_multilabel_prediction_is_explained():
    nodes, edges = build_tables()
    tags = pa.array([[topic, "wet"] if topic == "fish" else [topic] for topic in list(WORDS) * 30])
    graph = nodelore.read(nodes=nodes.set_column(2, "tags", tags), edges=edges, label="tags")
    explanation = nodelore.train(graph, **FAST_SETTINGS | {"epochs": 60}, layers=2, gamma=0.5).explain("007")
    assert explanation.prediction == ["fish", "wet"]
    assert explanation.words[0].word in WORDS["fish"]
    assert "007: fish, wet" in str(explanation)


def test_invalid_explanation_requests_raise_errors(run):
    with pytest.raises(nodelore.NodeloreError, match='id "nobody" is not among the nodes'):
        run.explain("nobody")
    with pytest.raises(nodelore.NodeloreError, match="top must be 1 or greater, got 0"):
        run.explain("007", top=0)
    with pytest.raises(nodelore.NodeloreError, match="explanations"):
        run.explain(["007", "008"])
    with pytest.raises(nodelore.NodeloreError, match="zero-shot"):
        run.explain("007", build_nature_graph(holdout=True))
    with pytest.raises(nodelore.NodeloreError, match="link task"):
        nodelore.train(build_nature_graph(), **FAST_SETTINGS | {"epochs": 1}, task="link").explain("007")


def test_predict_explain(project, capsys):
    run_cli(["train", "run.yaml"])
    assert run_cli(["predict", "run", "--explain", "-o", "all.parquet"]) == 0
    table, predictions = pq.read_table("all.parquet"), pq.read_table("run/predictions.parquet")
    assert table.column_names == [*predictions.column_names, "wide_share", "deep_share", "words", "neighbours"]
    assert table["prediction"] == predictions["prediction"]

    assert run_cli(["predict", "run", "--explain", "--ids", "007", "-o", "single.csv"]) == 0
    [row] = read_table("single.csv").to_pylist()
    assert json.loads(row["words"])[0]["word"] == table["words"][7][0]["word"].as_py()

    before = read_directory_contents(project)
    assert run_cli(["predict", "run", "--explain", "--classes", "a,b", "-o", "none.csv"]) == 1
    assert "Omit --classes" in capsys.readouterr().err
    assert read_directory_contents(project) == before
