"""The settings of a table that is the result of a SQL query."""

import re
from collections.abc import Callable
from typing import Any, Self
from urllib.parse import unquote

from pydantic import Field, field_validator

from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.settings import Settings

_DATABASE_URL = re.compile(r"(postgres(?:ql)?(?:\+\w+)?://|sqlite:///|duckdb:///)(.*)", re.DOTALL)
_SELECT = re.compile(r"\s*(select|with)\s", re.IGNORECASE)
_PASSWORD = re.compile(r"://(?!/)[^@:]*:[^@]*@|(password|pwd|secret|token|_key)\s*=", re.IGNORECASE)


class SqlQuery(Settings):
    """A table that is the result of a read-only SQL query."""

    url: str
    """`postgresql://USER@HOST:PORT/DATABASE`, `sqlite:///FILE` or `duckdb:///FILE`. It never holds a password."""
    query: str = Field(min_length=1)
    """One SELECT statement."""

    @field_validator("url")
    @classmethod
    def _normalize_url(cls, url: str) -> str:
        # ConfigError bypasses pydantic, whose own errors quote the input.
        if not (match := _DATABASE_URL.fullmatch(reject_database_password(url))):
            raise ConfigError("The url of a SQL query must start with postgresql://, sqlite:/// or duckdb:///.")
        return f"postgresql://{match[2]}" if url.startswith("postgres") else url

    @property
    def dialect(self) -> str:
        return self.url.partition(":")[0]

    @property
    def path(self) -> str | None:
        """The database file, or None for a server."""
        return None if self.dialect == "postgresql" else self.url.partition(":///")[2]

    def map_path(self, function: Callable[[str], str | None]) -> Self:
        """Return a copy with the result of `function` as the database file, if there is a file and a result."""
        path = self.path and function(self.path)
        return self.model_copy(update={"url": f"{self.dialect}:///{path}"}) if path else self


def is_sql_query(value: Any) -> bool:
    """Return whether `value` specifies a query, as opposed to two tables or columns named url and query."""
    if not isinstance(value, dict):
        return isinstance(value, SqlQuery)
    url, query = value.get("url"), value.get("query")
    return (
        isinstance(url, str) and url.startswith(("postgres:", "postgresql:", "postgresql+", "sqlite:", "duckdb:"))
    ) or (isinstance(query, str) and bool(_SELECT.match(query)))


def nest_sql_query(table: dict[str, Any]) -> dict[str, Any]:
    """Move the `url` and `query` of the named `table` under its `path`."""
    if "path" in table or table.keys().isdisjoint(SqlQuery.model_fields):
        return table
    query = {key: value for key, value in table.items() if key in SqlQuery.model_fields}
    return {"path": query} | {key: value for key, value in table.items() if key not in query}


def reject_database_password(url: str) -> str:
    """Return `url`, or raise a ConfigError that does not quote it if it may contain a password."""
    if _PASSWORD.search(unquote(url)):
        raise ConfigError(
            "The url of a SQL query contains a password, which would be saved and logged. "
            "Remove it, and set the environment variable PGPASSWORD or PGPASSFILE."
        )
    return url
