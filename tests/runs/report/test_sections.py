"""The report's numbers, against scikit-learn's and NetworkX's on the run's own predictions."""

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

import nodelore
from nodelore.gnn.config import describe_models
from nodelore.gnn.diagnostics import mad_by_layer
from nodelore.runs.report import builder, rendering
from nodelore.runs.report import graph as graph_module
from nodelore.runs.report.sections import SECTIONS, node_map
from nodelore.runs.report.sections.base import Section
from tests.projects import NODE_COUNT, WORDS, build_tables
from tests.runs.report.helpers import (
    build_nature_graph,
    find_section_ids,
    read_report_html,
    read_report_json,
    train_and_save,
)

COMMON_SECTIONS = {"training", "map", "degree", "provenance"}
CLASS_SECTIONS = {"classes", "confidence"}


def select_predictions(run, graph="graph", split="test"):
    """Return the predictions in `split`, each with its row index."""
    rows = run.predictions.filter(pc.equal(run.predictions["graph"], graph)).to_pylist()
    return [row | {"row": index} for index, row in enumerate(rows) if row["split"] == split]


@pytest.fixture(scope="module")
def node_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classified")
    run = train_and_save(
        directory, build_nature_graph(split={"train": 0.3, "val": 0.2, "test": 0.5}), layers=3, epochs=40
    )
    labels = run.graphs["graph"].labels
    rows = [row | {"truth": labels.classes[labels.codes[row["row"]]].as_py()} for row in select_predictions(run)]
    return run, directory, rows


def test_node_run_has_every_section(node_run):
    assert find_section_ids(read_report_html(node_run[1])) == COMMON_SECTIONS | CLASS_SECTIONS | {
        "confusion",
        "words",
        "mistakes",
        "mad",
        "blend",
    }


def test_class_scores_and_confusion_match_sklearn(node_run):
    _, directory, rows = node_run
    data = read_report_json(directory)["graphs"]["graph"]
    y_true, y_pred = ([row[key] for row in rows] for key in ("truth", "prediction"))
    expected = metrics.classification_report(y_true, y_pred, output_dict=True)
    assert {
        entry["name"]: [entry[key] for key in ("precision", "recall", "f1", "count")] for entry in data["classes"]
    } == {name: pytest.approx(list(expected[name].values())) for name in WORDS}
    matrix = metrics.confusion_matrix(y_true, y_pred, labels=data["confusion"]["names"])
    assert data["confusion"]["counts"] == matrix.tolist()
    assert data["commonest"] == y_true.count("birds") / len(y_true)


def test_mistakes_are_the_most_confident_test_errors(node_run):
    _, directory, rows = node_run
    errors = sorted((row for row in rows if row["truth"] != row["prediction"]), key=lambda row: -row["confidence"])
    titles = build_tables()[0]["title"].to_pylist()
    assert errors
    assert [
        (entry["nodes"], entry["truth"]) for entry in read_report_json(directory)["graphs"]["graph"]["mistakes"]
    ] == [([{"id": row["id"], "text": f"On {titles[row['row']]}"}], row["truth"]) for row in errors[:10]]


def test_accuracy_by_degree_and_by_confidence(node_run):
    run, directory, rows = node_run
    data, graph = read_report_json(directory)["graphs"]["graph"], run.graphs["graph"]
    degrees = nx.Graph(zip(graph.sources.tolist(), graph.targets.tolist(), strict=True)).degree

    def compute_expected_accuracy(subset):
        return pytest.approx(np.mean([row["truth"] == row["prediction"] for row in subset]))

    assert sum(degree_bin["count"] for degree_bin in data["by_degree"]) == len(rows)
    for degree_bin in data["by_degree"]:
        bounds = [int(bound) for bound in degree_bin["degree"].split("-")]
        assert degree_bin["score"] == compute_expected_accuracy(
            [row for row in rows if bounds[0] <= degrees[row["row"]] <= bounds[-1]]
        )
    assert data["coverage"][-1]["share"] == 1
    for step in data["coverage"]:
        assert step["score"] == compute_expected_accuracy(
            [row for row in rows if row["confidence"] >= step["confidence"]]
        )


def test_top_words_mad_and_map(node_run):
    run, directory, _ = node_run
    data = read_report_json(directory)
    assert {name: words[0][0] in WORDS[name] for name, words in data["words"]} == dict.fromkeys(WORDS, True)
    [network], graph_data = run.predictor.bind(run.graphs["graph"], run.features["graph"])
    assert data["graphs"]["graph"]["mad"] == pytest.approx(mad_by_layer(network, graph_data))

    coordinates = np.array([(point["x"], point["y"]) for point in data["graphs"]["graph"]["map"]["points"]])
    nearest = (np.linalg.norm(coordinates[:, None] - coordinates, axis=2) + 9 * np.eye(NODE_COUNT)).argmin(1)
    assert np.mean(nearest % 3 == np.arange(NODE_COUNT) % 3) > 0.85


def test_multilabel_run(tmp_path):
    nodes, edges = build_tables()
    tags = [
        [topic, "wet"] if topic == "fish" or row % 5 == 0 else [topic] for row, topic in enumerate(list(WORDS) * 30)
    ]
    run = train_and_save(
        tmp_path, nodelore.read(nodes=nodes.set_column(2, "tags", pa.array(tags)), edges=edges, label="tags")
    )
    data, rows = read_report_json(tmp_path)["graphs"]["graph"], select_predictions(run)
    binarize = MultiLabelBinarizer(classes=[entry["name"] for entry in data["classes"]]).fit_transform
    y_true, y_pred = binarize([tags[row["row"]] for row in rows]), binarize([row["prediction"] for row in rows])
    assert [entry["f1"] for entry in data["classes"]] == pytest.approx(metrics.f1_score(y_true, y_pred, average=None))
    assert data["coverage"][-1]["score"] == pytest.approx(metrics.f1_score(y_true, y_pred, average="micro"))
    assert "confusion" not in find_section_ids(read_report_html(tmp_path))
    assert "test micro-F1" in read_report_html(tmp_path)


def test_link_run(tmp_path):
    run = train_and_save(tmp_path, task="link")
    data = read_report_json(tmp_path)["graphs"]["graph"]
    assert metrics.auc(*data["roc"]) == pytest.approx(run.metrics["test"]["mean"], abs=0.005)
    linked = {(row["source"], row["target"]): row["linked"] for row in select_predictions(run)}
    assert data["mistakes"]
    for entry in data["mistakes"]:
        assert linked[tuple(node["id"] for node in entry["nodes"])] == (entry["truth"] == "link")
    assert find_section_ids(read_report_html(tmp_path)) - {"mad"} == COMMON_SECTIONS | {"roc", "mistakes"}


def test_edge_run(tmp_path):
    run = train_and_save(tmp_path, build_nature_graph(label="relation", labels_on="edges"), task="edge", epochs=3)
    data, relations = read_report_json(tmp_path)["graphs"]["graph"], build_tables()[1]["relation"].to_pylist()
    errors = {
        (row["source"], row["target"]) for row in select_predictions(run) if row["prediction"] != relations[row["row"]]
    }
    assert data["mistakes"]
    assert {tuple(node["id"] for node in entry["nodes"]) for entry in data["mistakes"]} <= errors
    assert data["coverage"][-1]["score"] == pytest.approx(run.metrics["others"]["accuracy"]["test"]["mean"])
    assert find_section_ids(read_report_html(tmp_path)) - {"mad"} == COMMON_SECTIONS | CLASS_SECTIONS | {
        "confusion",
        "curves",
        "mistakes",
        "thresholds",
    }


def test_graphs_with_different_id_and_class_types_have_separate_panels(tmp_path):
    nodes = pa.table({"id": range(40), "title": ["fin", "bark"] * 20, "topic": [1, 2] * 20})
    integer_graph = nodelore.read(nodes=nodes, edges=pa.table({"source": [0, 1], "target": [2, 3]}), label="topic")
    run = train_and_save(tmp_path, {"nature": build_nature_graph(), "numbered": integer_graph})
    for name, data in read_report_json(tmp_path)["graphs"].items():
        assert data["coverage"][-1]["score"] == pytest.approx(run.metrics["graphs"][name]["test"]["mean"])
        assert f"<h3>{name}</h3>" in read_report_html(tmp_path)
    assert "scores" in find_section_ids(read_report_html(tmp_path))


@pytest.mark.parametrize("labelled", [True, False])
def test_zero_shot_run(tmp_path, labelled):
    nodes, edges = build_tables()
    arguments = {"nodes": nodes, "label": "topic"} if labelled else {"nodes": nodes.drop_columns("topic")}
    classes = {name: " ".join(words) for name, words in WORDS.items()}
    train_and_save(tmp_path, nodelore.read(**arguments, edges=edges, holdout=True, classes=classes))
    expected_sections = CLASS_SECTIONS | {"confusion", "degree"} if labelled else {"predicted"}
    assert find_section_ids(read_report_html(tmp_path)) - {"mistakes"} == expected_sections | {"map", "provenance"}
    assert "Zero-shot" in read_report_html(tmp_path)


def test_holdout_graph_with_a_trained_graph(tmp_path):
    descriptions = {"sea": "fin reef gill", "land": "bark leaf nest"}
    unseen = nodelore.read(nodes=build_tables()[0].drop_columns("topic"), holdout=True, classes=descriptions)
    train_and_save(tmp_path, {"nature": build_nature_graph(), "unseen": unseen})
    data = read_report_json(tmp_path)["graphs"]
    assert {entry["name"] for entry in data["unseen"]["predicted"]} == set(descriptions)
    assert {entry["name"] for entry in data["nature"]["classes"]} == set(WORDS)
    assert ">zero-shot<" in read_report_html(tmp_path)


def test_numeric_features_and_knn_edges(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(60, 4)) + np.eye(4)[np.arange(60) % 2]
    nodes = pa.table({"id": range(60), "features": vectors.tolist(), "topic": [0, 1] * 30})
    train_and_save(tmp_path, nodelore.read(nodes=nodes, label="topic", nearest=3), wide="auto", deep="auto")
    assert read_report_json(tmp_path)["graphs"]["graph"]["edges"] == 180
    assert "map" in find_section_ids(read_report_html(tmp_path))
    assert "words" not in find_section_ids(read_report_html(tmp_path))


@pytest.mark.parametrize(("split", "role"), [({"train": 0.7, "val": 0.3, "test": 0}, "val"), ("train", None)])
def test_run_without_test_labels(tmp_path, split, role):
    train_and_save(tmp_path, build_nature_graph(split=split), epochs=1)
    assert read_report_json(tmp_path)["graphs"]["graph"].get("role") == role
    assert ("validation accuracy." if role else "no held-out labels") in read_report_html(tmp_path)


@pytest.mark.parametrize("model", describe_models())
def test_every_model_has_the_common_sections(tmp_path, model):
    train_and_save(tmp_path, model=model, epochs=2)
    assert find_section_ids(read_report_html(tmp_path)) >= COMMON_SECTIONS | CLASS_SECTIONS
    assert ("attention" in find_section_ids(read_report_html(tmp_path))) == (model == "cen-dgcnn")


def test_constant_features_without_edges_omit_map_and_attention(tmp_path):
    nodes = pa.table({"id": range(12), "title": ["the same fin"] * 12, "topic": [True, False] * 6})
    train_and_save(tmp_path, nodelore.read(nodes=nodes, label="topic"), model="cen-dgcnn", epochs=2)
    assert not find_section_ids(read_report_html(tmp_path)) & {"map", "attention"}
    assert read_report_json(tmp_path)["graphs"]["graph"]["confusion"]["names"] == ["false", "true"]


def test_report_size_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_module, "_TOTAL_SAMPLE_SIZE", 250)
    titles = [f"w{row % 300} w{row % 7}" + " long" * 300 * (row % 10 == 0) for row in range(3000)]
    nodes = pa.table({"id": range(3000), "title": titles, "topic": [f"t{row // 10}" for row in range(3000)]})
    train_and_save(tmp_path, nodelore.read(nodes=nodes, label="topic"), epochs=2)
    data = read_report_json(tmp_path)["graphs"]["graph"]
    assert (len(data["map"]["points"]), len(data["classes"]), len(data["confusion"]["names"])) == (250, 200, 16)
    assert np.sum(data["confusion"]["counts"]) == data["examples"]
    assert len(read_report_html(tmp_path)) < 600_000


@pytest.mark.parametrize("settings", [{}, {"model": "cen-dgcnn"}, {"deep": "learnable"}, {"task": "link"}], ids=str)
def test_large_graph_is_measured_on_a_subgraph(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(graph_module, "_TOTAL_SAMPLE_SIZE", 10)
    monkeypatch.setattr(graph_module, "_MIN_SAMPLE_SIZE", 10)
    run = train_and_save(tmp_path / "whole", build_nature_graph(type="relation"), epochs=5, layers=2, **settings)
    monkeypatch.setattr(graph_module, "_MAX_SUBGRAPH_NODES", NODE_COUNT - 10)
    full_data, subgraph_data = read_report_json(tmp_path / "whole"), read_report_json(run.save(tmp_path / "cut"))
    assert subgraph_data["words"] == full_data["words"]
    assert subgraph_data["graphs"]["graph"]["mad"] == pytest.approx(full_data["graphs"]["graph"]["mad"], rel=0.1)


def test_registered_section_is_selected_by_prediction_column(tmp_path, monkeypatch):
    added = [
        Section(
            id=f"added-{column}",
            title="Added",
            note="",
            key=column,
            graph_measures={column: lambda graph, column=column: {column: [f"<{len(graph.eval_rows)}>"]}},
            template="{{ data.confidence[0] }}",
        )
        for column in ("confidence", "linked")
    ]
    for module in (builder, rendering):
        monkeypatch.setattr(module, "SECTIONS", (*SECTIONS, *added))
    run = train_and_save(tmp_path, epochs=2)
    assert find_section_ids(read_report_html(tmp_path)) & {"added-confidence", "added-linked"} == {"added-confidence"}
    assert f"&lt;{len(select_predictions(run))}&gt;" in read_report_html(tmp_path)


def test_failed_measurement_keeps_the_model_and_replaces_the_page(tmp_path, monkeypatch, caplog):
    run = train_and_save(tmp_path, epochs=2)

    def raise_memory_error(*_):
        raise MemoryError

    monkeypatch.setattr(node_map, "compute_tsne", raise_memory_error)
    run.save(tmp_path)
    assert "The report is incomplete: MemoryError" in caplog.text
    assert "failed with MemoryError" in read_report_html(tmp_path)
    assert "map" not in find_section_ids(read_report_html(tmp_path))
    assert nodelore.load(tmp_path).metrics == run.metrics
