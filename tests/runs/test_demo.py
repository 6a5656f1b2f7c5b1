import inspect

import pytest
from scipy import special

from nodelore.pipeline.errors import ConfigError
from nodelore.runs import demo
from nodelore.runs.demo import build_scipy_graph, write_demo
from tests.projects import read_directory_contents


def test_graph_contains_scipy_functions_and_references():
    nodes, edges = build_scipy_graph()
    by_id = {node["id"]: node for node in nodes.to_pylist()}
    assert len(by_id) == nodes.num_rows > 1000
    assert len(nodes["subpackage"].unique()) == 12
    summary, docstring = by_id["special.erf"]["summary"], inspect.getdoc(special.erf)
    assert summary in [" ".join(paragraph.split()) for paragraph in docstring.split("\n\n")[:2]]
    assert summary and not summary.startswith("erf(")
    assert {*edges["source"].to_pylist(), *edges["target"].to_pylist()} <= by_id.keys()
    assert edges.num_rows > 2000


def test_summaries_and_edges_are_parsed_from_docstrings(monkeypatch):
    docstrings = {
        "signal.design": """design(order)

            Design a
            filter.

            Uses `scipy.fft.forward`, and `design` itself.

            See Also
            --------
            order : Selects the order.
            """,
        "signal.order": "Select an order.\n\n>>> signal.design(2)",
        "fft.forward": None,
    }
    functions = {path: type("Function", (), {"__doc__": docstring}) for path, docstring in docstrings.items()}
    monkeypatch.setattr(demo, "_iter_public_functions", functions.items)
    nodes, edges = build_scipy_graph()
    assert nodes["summary"].to_pylist() == ["Design a filter.", "Select an order.", ""]
    assert [(edge["source"], edge["target"]) for edge in edges.to_pylist()] == [
        ("signal.design", "fft.forward"),
        ("signal.design", "signal.order"),
        ("signal.order", "signal.design"),
    ]


def test_existing_demo_is_unchanged(project):
    before = read_directory_contents(project)
    assert write_demo(project) == project / "run.yaml"
    assert read_directory_contents(project) == before


def test_existing_tables_are_not_overwritten(project):
    (project / "run.yaml").unlink()
    with pytest.raises(ConfigError, match="would overwrite"):
        write_demo(project)
