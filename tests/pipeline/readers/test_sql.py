"""SQL queries as tables, on real SQLite, DuckDB and PostgreSQL databases."""

import sqlite3
import traceback
from contextlib import closing

import adbc_driver_postgresql.dbapi
import duckdb
import pytest

from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.read import read, read_for_prediction
from nodelore.runs.config_file import load_config, read_settings, write_config
from nodelore.runs.predicting import PredictOptions
from nodelore.runs.refreshing import refresh_predictions
from nodelore.runs.run import Run
from tests.pipeline.helpers import list_descriptions, list_edge_ids, list_labels, write_text
from tests.postgresql import find_postgresql_directory, start_postgresql
from tests.projects import CONFIG, NODE_COUNT, build_tables

SCHEMA = [
    "DROP TABLE IF EXISTS papers",
    "CREATE TABLE papers (id bigint, title text, label text, cites bigint)",
    "INSERT INTO papers VALUES (1, 'bolt', 'a', 1400000000000000001), (1400000000000000001, '5% nut', 'b', NULL)",
]
NODES = "SELECT id, title, label FROM papers ORDER BY id;"
EDGES = "SELECT id AS source, cites AS target FROM papers WHERE cites IS NOT NULL -- citations"
LARGE_ID = 1400000000000000001


def execute_statements(url, *statements):
    dialect, _, path = url.partition(":///")
    connect = {"sqlite": sqlite3.connect, "duckdb": duckdb.connect}.get(dialect, adbc_driver_postgresql.dbapi.connect)
    with closing(connect(path or url)) as connection:
        with closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
        connection.commit()


@pytest.fixture(scope="module")
def server():
    if not find_postgresql_directory():
        pytest.skip("PostgreSQL is not installed")
    with start_postgresql() as url_and_password:
        yield url_and_password


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def url(request, tmp_path, monkeypatch):
    url = f"{request.param}:///{tmp_path / 'graph.db'}"
    if request.param == "postgresql":
        url, password = request.getfixturevalue("server")
        monkeypatch.setenv("PGPASSWORD", password)
    execute_statements(url, *SCHEMA)
    return url


def test_queries_give_nodes_and_edges(url):
    graph = read(nodes={"url": url, "query": NODES}, edges={"url": url, "query": EDGES})
    assert (list_edge_ids(graph), list_labels(graph)) == ([(1, LARGE_ID)], ["a", "b"])
    new_nodes = {"url": url, "query": "SELECT id, title FROM papers WHERE title LIKE '5%'"}
    assert list_descriptions(read_for_prediction(graph.config, nodes=new_nodes)) == ["title: 5% nut"]


def test_named_queries_keep_their_settings_for_prediction(url):
    papers = {"url": url, "query": "SELECT title, id AS code FROM papers ORDER BY id"}
    edges = {"cites": {"url": url, "query": EDGES}}
    graph = read(nodes={"papers": papers | {"id": "code"}}, edges=edges)
    for data in ({}, {"nodes": papers, "edges": edges}):
        new_graph = read_for_prediction(graph.config, **data)
        assert (list_descriptions(new_graph), list_edge_ids(new_graph)) == (
            ["title: bolt", "title: 5% nut"],
            [(1, LARGE_ID)],
        )


def test_query_cannot_write(url, tmp_path):
    statements = [
        "DELETE FROM papers RETURNING id",
        "SELECT 1 AS id; DROP TABLE papers",
        "COPY papers TO '{}'",
        "VACUUM INTO '{}'",
    ]
    for statement in statements:
        with pytest.raises(DataError, match="one SELECT statement"):
            read(nodes={"url": url, "query": statement.format(tmp_path / "copy")})
    assert read(nodes={"url": url, "query": NODES}).num_nodes == 2
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_postgresql_function_cannot_write(url):
    execute_statements(url, "CREATE SEQUENCE counter")
    with pytest.raises(DataError, match="read-only transaction"):
        read(nodes={"url": url, "query": "SELECT nextval('counter') AS id"})


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_postgresql_types_are_converted(url):
    execute_statements(url, "CREATE TYPE colour AS ENUM ('red')")
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    query = f"""SELECT '{uuid}'::uuid AS id, ARRAY['{uuid}'::uuid] AS neighbours, 1.50 AS price,
        'red'::colour AS colour,
        ARRAY[0.5, 2] AS vector,
        '["a"]'::jsonb AS tags, '10.0.0.0/8'::cidr AS network, interval '1 day' AS age"""
    graph = read(nodes={"url": url, "query": query})
    assert list_edge_ids(graph) == [(uuid, uuid)]
    assert graph.nodes.to_pylist() == [
        {"price": 1.5, "colour": "red", "vector": [0.5, 2], "tags": ["a"], "network": "10.0.0.0/8", "age": "1 day"}
    ]


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_wrong_password_is_not_echoed(url, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    with pytest.raises(DataError, match="PGPASSWORD") as error:
        read(nodes={"url": url, "query": NODES})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_sqlite_column_may_change_type_after_the_first_batch(url):
    query = """WITH RECURSIVE numbers(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM numbers WHERE id < 70000)
        SELECT id, CASE id WHEN 70000 THEN 'last' END AS title FROM numbers"""
    assert read(nodes={"url": url, "query": query}).nodes["title"][-2:].to_pylist() == [None, "last"]


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://me:hunter2/@127.0.0.1/db",
        "postgres://127.0.0.1/db?%70assword=hunter2",
        "mysql://me:hunter2@127.0.0.1/db",
    ],
)
def test_url_with_password_is_refused_without_echo(location):
    override = f"nodes.users.url={location}"
    for load in (
        lambda: read(nodes={"url": location, "query": NODES}),
        lambda: read_settings(None, [override]),
        lambda: PredictOptions(run="run", output="out.csv", overrides=[override]),
    ):
        with pytest.raises(ConfigError, match="contains a password") as error:
            load()
        assert "hunter2" not in "".join(traceback.format_exception(error.value))


def test_missing_database_file_is_not_created(tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        read(nodes={"url": f"sqlite:///{tmp_path / 'absent.db'}", "query": NODES})
    assert not list(tmp_path.iterdir())


def test_tables_named_url_and_query_are_not_a_query(tmp_path):
    config = load_config(None, ["nodes={url: urls.csv, query: queries.csv}"])
    assert list(config.graphs["graph"].nodes) == ["url", "query"]


def test_relative_database_is_resolved_and_survives_saving(tmp_path):
    source = "{url: 'sqlite:///graph.db', query: SELECT 1}"
    config = load_config(
        write_text(tmp_path / "run.yaml", f"graphs: {{g: {{nodes: {{a: {source}}}, edges: {source}}}}}")
    )
    assert config.graphs["g"].edges.path == config.graphs["g"].nodes["a"].path.path == str(tmp_path / "graph.db")
    write_config(config, tmp_path / "config.yaml")
    assert load_config(tmp_path / "config.yaml").graphs == config.graphs


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_refresh_and_predict_run_the_query_again(url, server, tmp_path):
    text = CONFIG.replace("epochs: 40", "epochs: 2") + "cache: cache\n"
    for name, table in zip(("nodes", "edges"), build_tables(), strict=True):
        with adbc_driver_postgresql.dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(name, table)
        text = text.replace(f"{name}.csv", f"{{url: '{url}', query: SELECT * FROM {name}}}")
    config = load_config(write_text(tmp_path / "run.yaml", text))
    assert list(refresh_predictions(config).row_counts.values()) == [NODE_COUNT]
    execute_statements(url, "INSERT INTO nodes VALUES ('new', 'gill reef', NULL)")
    assert list(refresh_predictions(config).row_counts.values()) == [NODE_COUNT + 1]
    assert len(Run.load(tmp_path / "run", cache=tmp_path / "cache", allow=[url]).predict()) == NODE_COUNT + 1
    assert not any(server[1].encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
