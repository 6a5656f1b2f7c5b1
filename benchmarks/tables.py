"""Reading tables: SQL beside `pandas.read_sql`, quoted line breaks, and growth at ten times the size.

Each figure is the median of three runs, without imports. `sql` starts a PostgreSQL server on loopback.
"""

import argparse
import json
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat

import adbc_driver_postgresql.dbapi
import adbc_driver_sqlite.dbapi
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy
from pyarrow import csv

from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.read import read
from nodelore.pipeline.readers.registry import read_table
from nodelore.pipeline.sql_config import SqlQuery
from tests.postgresql import start_postgresql

QUERY = "SELECT * FROM papers"


def measure_seconds(function: Callable[[], object]) -> float:
    return median(repeat(function, number=1, repeat=3))


def generate_table(row_count: int, word_count: int = 8) -> pa.Table:
    """Generate `row_count` rows: an id, a title of `word_count` words, a year, a score and a label."""
    rng = np.random.default_rng(0)
    words = pa.array([f"word{number}" for number in range(5000)])
    title_words = (words.take(rng.integers(5000, size=row_count)) for _ in range(word_count))
    columns = {
        "id": np.arange(row_count),
        "title": pc.binary_join_element_wise(*title_words, " "),
        "year": rng.integers(1950, 2026, row_count),
        "score": rng.random(row_count),
        "label": words.take(rng.integers(40, size=row_count)),
    }
    return pa.table(columns)


def compare_query(url: str, read_with_pandas: Callable[[], object]) -> None:
    """Print the time to load `QUERY` from `url`, and that of `read_with_pandas`."""
    source = SqlQuery(url=url, query=QUERY)
    seconds = measure_seconds(partial(read_table, source, "nodes", GraphConfig()))
    pandas_seconds = measure_seconds(read_with_pandas)
    print(f"{source.dialect}: {seconds:.2f} s, pandas {pandas_seconds:.2f} s, {pandas_seconds / seconds:.1f} times")


def benchmark_sql(directory: Path, row_count: int) -> None:
    """pandas gets each database's usual connection: sqlite3, DuckDB's own, and SQLAlchemy with psycopg."""
    table = generate_table(row_count)
    with adbc_driver_sqlite.dbapi.connect(str(path := directory / "papers.db"), autocommit=False) as connection:
        with connection.cursor() as cursor:
            cursor.adbc_ingest("papers", table)
        connection.commit()
    with closing(sqlite3.connect(path)) as sqlite_connection:
        compare_query(f"sqlite:///{path}", partial(pd.read_sql, QUERY, sqlite_connection))

    with duckdb.connect(path := directory / "papers.duckdb") as duckdb_connection:
        duckdb_connection.from_arrow(table).create("papers")

    def read_duckdb_with_pandas() -> pd.DataFrame:
        with duckdb.connect(path, read_only=True) as connection:
            return pd.read_sql(QUERY, connection)

    compare_query(f"duckdb:///{path}", read_duckdb_with_pandas)

    with start_postgresql() as (url, password):
        os.environ["PGPASSWORD"] = password
        with adbc_driver_postgresql.dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest("papers", table)
        engine = sqlalchemy.create_engine(url.replace("postgresql", "postgresql+psycopg", 1))
        compare_query(url, partial(pd.read_sql, QUERY, engine))
        engine.dispose()


def benchmark_line_breaks(directory: Path, row_count: int) -> None:
    """Read abstracts of 100 words, a tenth as many as `row_count`, with and without line breaks in them."""
    table = generate_table(row_count // 10, word_count=100)
    for name, separator in (("no line breaks", " "), ("line breaks", "\n")):
        abstracts = pc.replace_substring(table["title"], " ", separator, max_replacements=3)
        csv.write_csv(table.set_column(1, "abstract", abstracts), path := directory / "abstracts.csv")
        print(f"{name}: {measure_seconds(partial(read, nodes=path)):.2f} s")


def benchmark_growth(directory: Path, row_count: int) -> None:
    """Read a two-hundredth and a twentieth of `row_count` rows of each form."""
    vector = str(np.random.default_rng(0).normal(size=32))
    formatters: dict[str, Callable[[int], str]] = {
        "vectors.csv": lambda row: f'{row},"{vector}"',
        "string_arrays.csv": lambda row: f"{row},['red' 'word{row}']",
        "spark.csv": lambda row: f'{row},"a 5\\" bolt, number {row}"',
        "openalex.jsonl": lambda row: json.dumps({"id": row, "abstract_inverted_index": {"a": [0], f"w{row}": [1]}}),
    }
    for name, format_row in formatters.items():
        seconds = []
        for size in (row_count // 200, row_count // 20):
            header = "id,value\n" if name.endswith(".csv") else ""
            (path := directory / name).write_text(header + "\n".join(map(format_row, range(size))))
            seconds.append(measure_seconds(partial(read, nodes=path)))
        print(f"{name}: {seconds[0]:.3f} s, then {seconds[1]:.3f} s, {seconds[1] / seconds[0]:.1f} times")


def main() -> None:
    benchmarks = {"sql": benchmark_sql, "line-breaks": benchmark_line_breaks, "growth": benchmark_growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks, nargs="+")
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    for name in options.benchmark:
        with TemporaryDirectory() as directory:
            benchmarks[name](Path(directory), options.rows)


if __name__ == "__main__":
    main()
