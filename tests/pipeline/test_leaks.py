"""Columns that reveal the label or the held-out links are excluded, and merely predictive ones stay."""

import json

import numpy as np
import pytest

from nodelore.gnn.config import LinkTaskConfig
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.leaks import find_leaking_columns
from nodelore.pipeline.link_leaks import exclude_neighbour_columns, find_neighbour_columns
from nodelore.pipeline.read import read
from nodelore.runs.inspection import inspect_graph

ROW_COUNT = 200
RNG = np.random.default_rng(0)
ROWS = np.arange(ROW_COUNT)
LABELS = RNG.choice(["physics", "cell biology", "history"], ROW_COUNT)
PRICES = RNG.lognormal(7, 0.5, ROW_COUNT).round(2)
NOISE = RNG.normal(size=ROW_COUNT)
TEXTS = [" ".join(f"word{word}" for word in row) for row in RNG.integers(300, size=(ROW_COUNT, 8))]
NAMES = [
    "".join(row[:5]).title() + " " + "".join(row[5:]).title() for row in RNG.choice(list("abcdefgh"), (ROW_COUNT, 11))
]
TARGETS = RNG.integers(ROW_COUNT, size=(ROW_COUNT, 3))
CODES = {"physics": "QC", "cell biology": "QH", "history": "D"}

LABEL_COPIES = {
    "path": lambda label, row: f"exports/{label}/{row}.txt",
    "windows-path": lambda label, row: f"C:\\data\\{label.upper().replace(' ', '_')}\\{row}.pdf",
    "url": lambda label, row: f"https://example.org/{label.replace(' ', '-')}?page={row}",
    "encoded-url": lambda label, row: f"https://example.org/{label.replace(' ', '%20')}/{row}",
    "prefix": lambda label, row: f"[{label}] {TEXTS[row]}",
    "camel-case": lambda label, row: f"paper{label.title().replace(' ', '')}{row}",
    "recoded-prefix": lambda label, row: f"{CODES[label]}-{row:04}",
    "numbered-directory": lambda label, row: f"images/class{list(CODES).index(label)}/{row}.png",
    "list": lambda label, row: [f"tag{row % 7}", label],
    "few-errors": lambda label, row: f"exports/{label if row % 60 else 'misc'}/{row}.txt",
}
PRICE_COPIES = {
    "cents": (100 * PRICES).round().astype(int),
    "logarithm": np.log(PRICES),
    "negated": -PRICES,
    "rounded": PRICES.round(-2),
    "float32": PRICES.astype(np.float32),
    "jitter": PRICES + 0.5 * NOISE,
    "missing": np.where(ROWS % 4, 1.2 * PRICES, np.nan),
    "currency": [f"${price:,.0f}" for price in PRICES],
    "sentence": [f"Lot {row} sold for {price:.1f} USD" for row, price in enumerate(PRICES)],
}
# The format of an id, and of a cell that lists the rows `targets`.
NEIGHBOUR_LISTS = {
    "semicolons": ("n{}", lambda targets: ";".join(f"n{row}" for row in targets)),
    "slashes": ("n{}", lambda targets: "/".join(f"n{row}" for row in targets)),
    "upper-case": ("n{}", lambda targets: " ".join(f"N{row}" for row in targets)),
    "integers": ("{}", lambda targets: ", ".join(map(str, targets))),
    "integer-list": ("{}", list),
    "one-integer": ("{}", lambda targets: targets[0]),
    "weights": ("n{}", lambda targets: json.dumps({f"n{row}": 0.5 for row in targets})),
    "urls": ("W{}", lambda targets: " ".join(f"https://example.org/W{row}" for row in targets)),
    "pages": ("W{}", lambda targets: "|".join(f"https://example.org/W{row}.html?lang=en" for row in targets)),
    "url-ids": ("https://example.org/W{}", lambda targets: ",".join(f"W{row}" for row in targets)),
    "prefixed-numbers": ("9{:03}", lambda targets: " ".join(f"PMID9{row:03}" for row in targets)),
    "prose": ("n{}", lambda targets: f"{TEXTS[targets[0] - 1]}. See [n{targets[0]}] and [n{targets[1]}]."),
    "names": ("n{}", lambda targets: "; ".join(NAMES[row] for row in targets)),
    "wiki-urls": ("n{}", lambda targets: " ".join(f"/wiki/{NAMES[row].replace(' ', '_')}" for row in targets)),
}


def read_labelled(table_name, columns, **settings):
    keys = {"id": ROWS} if table_name == "nodes" else {"source": ROWS, "target": ROWS + 1}
    return read(**{table_name: keys | {"text": TEXTS, "label": LABELS} | columns}, **settings)


def read_linked(case="semicolons", **settings):
    id_format, format_cell = NEIGHBOUR_LISTS[case]
    ids = np.array([id_format.format(row) for row in ROWS])
    nodes = {"id": ids, "name": NAMES, "text": TEXTS, "year": 2000 + ROWS % 20, "rank": ROWS[::-1]}
    nodes["references"] = list(map(format_cell, TARGETS.tolist()))
    return read(nodes=nodes, edges={"source": ids.repeat(3), "target": ids[TARGETS.ravel()]}, **settings)


@pytest.mark.parametrize("table_name", ["nodes", "edges"])
@pytest.mark.parametrize("case", LABEL_COPIES)
def test_column_that_holds_the_label_is_excluded(case, table_name, caplog):
    graph = read_labelled(table_name, {"origin": list(map(LABEL_COPIES[case], LABELS, ROWS, strict=True))})
    assert getattr(graph, table_name).column_names == ["text"]
    assert "origin" in caplog.text


def test_not_leaks_keeps_the_column():
    paths = list(map(LABEL_COPIES["path"], LABELS, ROWS, strict=True))
    assert "origin" in read_labelled("nodes", {"origin": paths}, not_leaks=["origin"]).nodes.column_names


def test_predictive_and_unrelated_columns_stay():
    columns = {
        "journal": [chr(97 + 4 * list(CODES).index(label) + row % 4) for row, label in enumerate(LABELS)],
        "abstract": [f"{text} {LABELS[row] * (row % 2)}" for row, text in enumerate(TEXTS)],
        "menu": [f"physics, cell biology, history: page {row}" for row in ROWS],
        "path": [f"exports/{LABELS[row - 1]}/{row}.txt" for row in ROWS],
    }
    graph = read_labelled("nodes", columns)
    assert graph.nodes.column_names == ["text", *columns]
    assert [finding.split()[0] for finding in find_leaking_columns(graph)][:1] == ['"journal"']


def test_edge_type_that_holds_the_edge_label_is_no_input():
    types = [f"{label}_v{row % 3}" for row, label in enumerate(LABELS)]
    assert read_labelled("edges", {"type": types}).edge_types is None


@pytest.mark.parametrize("endpoint", ["source", "target"])
def test_edge_column_that_holds_a_node_label_is_excluded(endpoint):
    edges = {"source": ROWS.repeat(3), "target": TARGETS.ravel(), "colour": np.tile(["red", "green"], 300)}
    edges["type"] = [f"cites {label}" for label in LABELS[edges[endpoint]]]
    graph = read_labelled("nodes", {}, edges=edges)
    assert graph.edge_types is None and graph.edges.column_names == ["colour"]


@pytest.mark.parametrize("case", ["path", "recoded-prefix"])
def test_ids_that_hold_the_label_are_not_described(case):
    ids = np.array(list(map(LABEL_COPIES[case], LABELS, ROWS, strict=True)))
    tables = {"nodes": {"id": ids, "label": LABELS}, "edges": {"source": ids, "target": ids[TARGETS[:, 0]]}}
    assert read(**tables).config.text == "degree: {degree}; their degrees: {neighbours.degree}"
    assert "{neighbours.id}" in read(**tables, not_leaks=["id"]).config.text
    with pytest.raises(ConfigError, match='"id", which copies the label'):
        read(**tables, text="Node {id}")


@pytest.mark.parametrize("table_name", ["nodes", "edges"])
@pytest.mark.parametrize("case", PRICE_COPIES)
def test_near_copy_of_a_numeric_label_is_excluded(case, table_name):
    graph = read_labelled(table_name, {"label": PRICES, "amount": PRICE_COPIES[case]})
    assert getattr(graph, table_name).column_names == ["text"]


def test_column_that_correlates_with_a_numeric_label_stays_and_is_reported():
    columns = {"estimate": PRICES * (1 + 0.08 * NOISE), "is_record": (PRICES.max() == PRICES) * 1, "size": NOISE}
    graph = read_labelled("nodes", {"label": PRICES} | columns)
    assert graph.nodes.column_names == ["text", *columns]
    assert [finding.split()[0] for finding in find_leaking_columns(graph)] == ['"estimate"']


@pytest.mark.parametrize("case", NEIGHBOUR_LISTS)
def test_only_the_column_of_neighbours_is_found(case):
    assert find_neighbour_columns(read_linked(case)) == ["references"]


@pytest.mark.parametrize("column_types", [{}, {"year": "text"}, {"name": "ignore"}, {"references": "category"}])
def test_neighbour_column_leaves_the_template_and_column_types(column_types):
    graph = exclude_neighbour_columns(read_linked(column_types=column_types))
    assert "references" not in graph.nodes.column_names and "references" not in graph.config.text
    assert graph.config.column_types["references"] == "ignore"
    assert ("{name}" in graph.config.text) == ("name" not in column_types)


def test_neighbour_column_is_kept_by_not_leaks_and_refused_in_a_template():
    assert find_neighbour_columns(read_linked(not_leaks=["references"])) == []
    with pytest.raises(ConfigError, match="reveals held-out links"):
        exclude_neighbour_columns(read_linked(text="{name} cites {references}"))


def test_inspection_of_a_link_task_lists_the_neighbour_column():
    findings = dict(inspect_graph(read_linked(), LinkTaskConfig()))
    assert findings["left out"].startswith('"references" lists') and "references" not in findings["template"]
