"""The result of a read-only query of PostgreSQL, SQLite or DuckDB, transferred as Arrow batches."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa

from nodelore.pipeline.columns import Column, is_list, match_all_values, try_cast_integers
from nodelore.pipeline.errors import DataError, TransientError
from nodelore.pipeline.list_columns import parse_lists
from nodelore.pipeline.optional import import_optional
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import build_missing_path_error
from nodelore.pipeline.readers.normalization import normalize_rows
from nodelore.pipeline.rows import Rows, Tables
from nodelore.pipeline.sql_config import SqlQuery

_CONNECT_TIMEOUT_SECONDS = 10
_SQLITE_BATCH_ROWS = 2**16
_TRANSIENT_CAUSES = ("Connection refused", "timeout expired", "starting up", "shutting down", "too many clients")


class SqlReader:
    """A `SqlQuery`. libpq reads a PostgreSQL password from the environment, so it never passes through this code."""

    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Accept a query as `source`, for any `options`."""
        return isinstance(source, SqlQuery)

    def read_tables(self, source: SqlQuery, options: ReadOptions) -> Tables:
        """Run the query `source`, and return its result as the table that `options` requests."""
        name = f"the query of {options.target} on {source.url}"
        module_name, fetch_table = _DRIVERS[source.dialect]
        driver = import_optional(module_name, "'nodelore[sql]'", f"A {source.dialect} query")
        location = source.url
        if source.path is not None:
            if not (path := Path(source.path).expanduser().absolute()).is_file():
                raise build_missing_path_error(path)
            location = str(path)
        # Only a query is valid as a subquery. A read-only connection alone allows COPY TO and VACUUM INTO.
        subquery = "(\n" + source.query.rstrip("; \t\r\n") + "\n) AS result"
        try:
            table = fetch_table(driver, location, subquery)
        except (driver.Error, OSError, pa.ArrowException) as error:
            raise _build_query_error(name, error) from None
        rows = Rows(table, name, needs_type_inference=source.dialect == "sqlite")  # SQLite has no dates or lists.
        return options.wrap_rows(normalize_rows(rows, options.config.id))


def _build_query_error(name: str, error: Exception) -> DataError | TransientError:
    cause = " ".join(str(error).split())[:400].rstrip(".")
    if "Failed to connect" not in cause:
        return DataError(f"Cannot run {name}: {cause}. Check that query is one SELECT statement that only reads.")
    error_type = TransientError if any(text in cause for text in _TRANSIENT_CAUSES) else DataError
    return error_type(f"Cannot run {name}: {cause}. Check url, and the password in PGPASSWORD or PGPASSFILE.")


def _fetch_postgresql(driver: ModuleType, url: str, subquery: str) -> pa.Table:
    if "connect_timeout" not in url and "PGCONNECT_TIMEOUT" not in os.environ:
        url += f"{'&' if '?' in url else '?'}connect_timeout={_CONNECT_TIMEOUT_SECONDS}"
    with driver.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        schema = cursor.adbc_execute_schema(f"SELECT * FROM {subquery}")
        aliases = [f"column_{index}" for index in range(len(schema))]
        casts = (alias + _get_postgresql_cast(field) for alias, field in zip(aliases, schema, strict=True))
        cursor.execute(f"SELECT {', '.join(casts)} FROM {subquery} ({', '.join(aliases)})")
        table = cursor.fetch_arrow_table()
    return pa.table(list(map(_convert_postgresql_column, table.columns, schema)), names=schema.names)


def _get_postgresql_type_name(field: pa.Field) -> str:
    """Return the name of a type that the driver transfers as opaque bytes or text, or else an empty string."""
    if field.type == pa.json_():
        return "json"
    if field.type == pa.uuid():
        return "uuid"
    return getattr(field.type, "type_name", "") or (field.metadata or {}).get(b"ADBC:postgresql:typname", b"").decode()


def _get_postgresql_cast(field: pa.Field) -> str:
    """Let the server format types such as uuid, inet and pgvector's vector."""
    if is_list(field.type):
        type_name = _get_postgresql_type_name(field.type.value_field)
        return "::float8[]" if type_name == "numeric" else "::text[]" if type_name else ""
    type_name = _get_postgresql_type_name(field)
    if type_name in ("vector", "halfvec"):
        return "::real[]"
    return "::text" if type_name or pa.types.is_interval(field.type) else ""


def _convert_postgresql_column(column: Column, field: pa.Field) -> Column:
    """Parse numeric and JSON values. Integers too large for int64 are ids, which remain text."""
    type_name = _get_postgresql_type_name(field)
    if type_name == "numeric":
        return try_cast_integers(column) if match_all_values(column, r"-?\d+") else column.cast(pa.float64())
    if type_name in ("json", "jsonb") and (lists := parse_lists(column, lambda _: field.name)) is not None:
        return lists
    return column


def _fetch_sqlite(driver: ModuleType, path: str, subquery: str) -> pa.Table:
    with driver.connect(f"{Path(path).as_uri()}?mode=ro") as connection:

        def fetch_table(columns: str, batch_rows: int) -> pa.Table:
            with connection.cursor() as cursor:
                cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(batch_rows)})
                cursor.execute(f"SELECT {columns} FROM {subquery}")
                return cursor.fetch_arrow_table()

        # The driver infers types from its first batch, and fails if a later value differs. One batch has no such limit.
        with suppress(OSError):
            return fetch_table("*", _SQLITE_BATCH_ROWS)
        return fetch_table("*", fetch_table("count(*)", 1)[0][0].as_py() + 1)


def _fetch_duckdb(driver: ModuleType, path: str, subquery: str) -> pa.Table:
    """External access is disabled, because it lets a query write files and download extensions."""
    with driver.connect(path, read_only=True, config={"enable_external_access": False}) as connection:
        return connection.sql(f"SELECT * FROM {subquery}").to_arrow_table()


_DRIVERS: dict[str, tuple[str, Callable[[ModuleType, str, str], pa.Table]]] = {
    "postgresql": ("adbc_driver_postgresql.dbapi", _fetch_postgresql),
    "sqlite": ("adbc_driver_sqlite.dbapi", _fetch_sqlite),
    "duckdb": ("duckdb", _fetch_duckdb),
}
