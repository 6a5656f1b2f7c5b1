"""Small trained runs, and readers for their reports."""

import json
import re

import pyarrow as pa

import nodelore
from tests.projects import build_tables

FAST_SETTINGS = {"wide": "tfidf", "deep": "tfidf", "epochs": 20, "kernels": "torch", "hidden": 16}


def build_nature_graph(*, noisy=True, **changes):
    """Read the test project's graph. If `noisy`, every seventh node is relabelled "birds", to cause errors."""
    nodes, edges = build_tables()
    topics = ["birds" if noisy and row % 7 == 0 else topic for row, topic in enumerate(nodes["topic"].to_pylist())]
    arguments = {"nodes": nodes.set_column(2, "topic", pa.array(topics)), "edges": edges, "label": "topic"}
    return nodelore.read(**arguments | {"text": "On {title}"} | changes)


def train_and_save(directory, graph=None, **settings):
    run = nodelore.train(graph or build_nature_graph(), **FAST_SETTINGS | settings)
    assert "fault" not in read_report_json(run.save(directory))
    return run


def read_report_json(directory):
    return json.loads((directory / "report.json").read_text())


def read_report_html(directory):
    return (directory / "report.html").read_text(encoding="utf-8")


def find_section_ids(html):
    return set(re.findall(r'<section id="([\w-]+)"', html))
