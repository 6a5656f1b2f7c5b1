"""Times, groups, parts, duplicate texts and node kinds constrain the splits of every task."""

import numpy as np
import pandas as pd
import pytest

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.read import read
from nodelore.pipeline.splitters.base import Examples
from nodelore.pipeline.splitters.link import LinkSplitter
from nodelore.runs.inspection import inspect_graph

ROW_COUNT = 240
ROWS = np.arange(ROW_COUNT)
ROLES = SplitRole.TRAIN, SplitRole.VAL, SplitRole.TEST
SPLITTER = LinkSplitter(0.2, 0.2, seed=0, split_count=1)
RNG = np.random.default_rng(0)
LABELS = RNG.choice(["red", "green", "blue"], ROW_COUNT)
TEXTS = [" ".join(f"café{word}" for word in row) for row in RNG.integers(999, size=(ROW_COUNT, 8))]
TEXT_VARIANTS = [
    str,
    str.upper,
    lambda text: f" {text.replace(' ', ' \u00a0\t')}\n",
    lambda text: f"\u201c{text}\u201d.",
]
TASKS = pytest.mark.parametrize("task", ["node", "edge", "link"])


def read_examples(task, columns, **settings):
    """Return the graph with one example of `task` per row of `columns`."""
    columns = columns if task == "link" else {"label": LABELS} | columns
    if task == "node":
        return read(nodes={"id": ROWS} | columns, **settings)
    return read(edges={"source": ROWS, "target": ROWS + 1} | columns, **settings)


def get_roles(graph):
    return (graph.labels.splits if graph.labels else SPLITTER.assign_roles(Examples.from_edges(graph)))[0]


def assert_groups_share_roles(roles, groups):
    assert pd.Series(roles).groupby(groups).nunique().max() == 1
    np.testing.assert_allclose([np.mean(roles == role) for role in ROLES], [0.6, 0.2, 0.2], atol=0.1)


@TASKS
def test_chronological_split_orders_roles_and_keeps_ties_together(task):
    days = np.random.default_rng(1).integers(25, size=ROW_COUNT)
    graph = read_examples(task, {"sent": [f"{day + 1}/3/2024" for day in days]}, time="sent")
    assert_groups_share_roles(roles := get_roles(graph), days)
    assert (np.diff(roles[np.argsort(days)]) >= 0).all()
    findings = dict(inspect_graph(graph))
    assert findings["time"].endswith("from 2024-03-01 to 2024-03-25, 0 missing")
    assert task == "link" or findings["split"].endswith("chronological")


def test_row_without_time_is_for_training():
    roles = get_roles(read_examples("node", {"year": np.where(ROWS % 10, ROWS, np.nan)}, time="year"))
    assert (roles[::10] == SplitRole.TRAIN).all() and roles[-1] == SplitRole.TEST


def test_split_column_overrides_time():
    roles = get_roles(read_examples("edge", {"time": ROWS, "split": np.where(ROWS < 40, "test", "train")}))
    assert (roles[:40] == SplitRole.TEST).all()


def test_too_few_times_or_groups_are_refused():
    with pytest.raises(DataError, match="needs 3 distinct times"):
        read_examples("node", {"year": ROWS % 2}, time="year")
    with pytest.raises(DataError, match="only 2 of the 3 groups"):
        read_examples("node", {"site": ROWS % 2}, group="site")


@TASKS
def test_rows_of_a_group_share_a_role(task):
    graph = read_examples(task, {"patient": ROWS % 40}, group="patient")
    assert_groups_share_roles(get_roles(graph), ROWS % 40)
    assert "patient" not in graph.nodes.column_names + graph.edges.column_names
    assert '"patient"' in dict(inspect_graph(graph))["group"]


def test_nodes_of_a_part_share_a_role():
    assert_groups_share_roles(get_roles(read_examples("node", {"molecule": ROWS // 6}, parts="molecule")), ROWS // 6)


@pytest.mark.parametrize("task", ["node", "edge"])
def test_texts_that_differ_in_case_spacing_or_punctuation_share_a_role(task):
    texts = [TEXT_VARIANTS[row % 4](TEXTS[row // 4]) for row in ROWS]
    assert_groups_share_roles(get_roles(read_examples(task, {"text": texts, "size": ROWS})), ROWS // 4)


@pytest.mark.parametrize(
    "columns",
    [
        {"text": [" ".join(f"w{word}" for word in row) for row in RNG.integers(999, size=(60, 8))]},
        {"sequence": list(map("".join, RNG.choice(list("ACGT"), (60, 200))))},
        {"width": RNG.random(60), "height": RNG.random(60), "colour": LABELS[:60]},
        {"embedding": RNG.random((60, 8)).tolist()},
    ],
    ids=lambda columns: next(iter(columns)),
)
@pytest.mark.parametrize("as_file", [False, True])
def test_duplicate_rows_share_a_role(columns, as_file, tmp_path):
    nodes = pd.DataFrame(columns).iloc[ROWS // 4].reset_index(drop=True).assign(id=ROWS, order_id=ROWS, label=LABELS)
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    assert_groups_share_roles(get_roles(read(nodes=tmp_path / "nodes.csv" if as_file else nodes)), ROWS // 4)


def test_shared_coordinates_leave_the_split_unchanged():
    graph = read_examples("node", {"latitude": ROWS // 4 / 7, "longitude": ROWS // 4 / 9, "rooms": ROWS % 4})
    np.testing.assert_array_equal(get_roles(graph), get_roles(read_examples("node", {})))


def test_repeated_category_leaves_the_split_unchanged():
    graph = read_examples("node", {"text": TEXTS, "shelf": [f"upper left shelf {row % 5}" for row in ROWS]})
    np.testing.assert_array_equal(get_roles(graph), get_roles(read_examples("node", {})))


@pytest.mark.parametrize("task", ["edge", "link"])
def test_edges_between_the_same_two_texts_share_a_role(task):
    nodes = {"id": np.arange(4 * 61), "text": [TEXT_VARIANTS[row % 4](TEXTS[row // 4]) for row in range(4 * 61)]}
    edges = {"source": ROWS, "target": ROWS + 4} | ({"label": LABELS} if task == "edge" else {})
    assert_groups_share_roles(get_roles(read(nodes=nodes, edges=edges)), ROWS // 4)


def list_held_out_pairs(graph):
    """Return the test links and the test negatives of `graph`, each as sorted pairs of ids."""
    ids, keys = np.array(graph.ids.to_pylist()), SPLITTER.sample_split(graph, 0).held_out[SplitRole.TEST]
    return [sorted(np.sort(ids[np.column_stack(np.divmod(array, len(ids)))]).tolist()) for array in keys]


def build_orders():
    users, items = np.random.default_rng(0).integers([[80], [30]], size=(2, 400))
    return pd.DataFrame({"source": [f"u{user}" for user in users], "target": [f"i{item}" for item in items]})


def test_link_split_is_independent_of_row_order():
    edges = build_orders()
    nodes = pd.DataFrame({"id": np.unique(edges)})
    shuffled = read(nodes=nodes.sample(frac=1, random_state=0), edges=edges.sample(frac=1, random_state=0))
    assert list_held_out_pairs(shuffled) == list_held_out_pairs(read(nodes=nodes, edges=edges))


@pytest.mark.parametrize("layout", ["plain", "both-directions", "node-tables"])
def test_negatives_join_the_same_kinds_as_links(layout):
    tables = {"edges": (orders := build_orders())}
    if layout == "both-directions":
        tables["edges"] = pd.concat([orders, orders.set_axis(["target", "source"], axis=1)], ignore_index=True)
    elif layout == "node-tables":
        ids = {"users": orders["source"].unique(), "items": orders["target"].unique(), "shops": ["s1", "s2", "s3"]}
        tables["nodes"] = {kind: pd.DataFrame({"id": values}) for kind, values in ids.items()}
    links, negatives = list_held_out_pairs(read(**tables))
    assert len({tuple(pair) for pair in negatives}) == len(links)
    assert {item[0] + user[0] for item, user in negatives} == {"iu"}
    assert not {(user, item) for item, user in negatives} & set(orders.itertuples(index=False, name=None))
