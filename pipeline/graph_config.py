"""One entry of a config's `graphs` section."""

import codecs
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, Tag, field_validator, model_validator

from nodelore.pipeline.paths import reject_url_credentials, to_absolute_location
from nodelore.pipeline.settings import Settings
from nodelore.pipeline.sql_config import SqlQuery, is_sql_query, nest_sql_query

Location = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else reject_url_credentials(value))
]
"""A file, a directory or glob of shards, the URL of a file or directory, or `hf:OWNER/NAME`."""

Switchable = Annotated[str | Literal[False], BeforeValidator(lambda value: False if value in (None, "none") else value)]


class RandomSplit(Settings):
    """A random split, stratified by class."""

    seed: int = Field(0, ge=0, lt=2**32)
    """The random seed of the split."""
    repeats: int = Field(1, ge=1, le=100)
    """The number of different splits to draw."""


class FractionSplit(RandomSplit):
    """A fraction of each class for each of training, validation and testing."""

    train: float = Field(0.6, ge=0, le=1)
    """The training fraction."""
    val: float = Field(0.2, ge=0, le=1)
    """The validation fraction, which selects the epoch and the settings."""
    test: float = Field(0.2, ge=0, le=1)
    """The test fraction, which is used only for evaluation."""

    @model_validator(mode="after")
    def _check_total(self) -> Self:
        if self.train + self.val + self.test > 1 + 1e-6:
            raise ValueError(f"train {self.train}, val {self.val} and test {self.test} add up to more than 1")
        return self


class FewShotSplit(RandomSplit):
    """A fixed number of training rows per class. Rows used for neither training nor validation are test rows."""

    shots: int = Field(ge=1, lt=2**31)
    """Training rows per class."""
    val: Annotated[int, Field(ge=0, lt=2**31)] | Annotated[float, Field(gt=0, lt=1)] | None = None
    """Validation rows per class, or, below 1, their fraction of the class. Default: as many as `shots`."""


class NamedTable(Settings):
    """One of several tables. A bare path is short for `{path: ...}`. `url` and `query` may replace `path`."""

    path: (
        Annotated[
            Annotated[Location, Tag("name")] | Annotated[SqlQuery, Tag("sql")],
            Discriminator(lambda value: "sql" if isinstance(value, dict | SqlQuery) else "name"),
        ]
        | None
    ) = None
    """Its file, directory, URL or SQL query. Unset for a table in memory."""

    @model_validator(mode="before")
    @classmethod
    def _expand_path(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return nest_sql_query(value)
        return {"path": value} if isinstance(value, str | Path | SqlQuery) else value


class NodeKind(NamedTable):
    """The table of one kind of node."""

    id: str | None = None
    """Its id column."""
    text: str | None = None
    """Its template. Default: all its attribute columns."""


class EdgeKind(NamedTable):
    """The table of one type of edge."""

    source: str | None = None
    """Its column of source ids."""
    target: str | None = None
    """Its column of target ids."""
    source_kind: str | None = None
    """The node table that sources are in. Needed when node tables share ids. Any other name defines a new kind."""
    target_kind: str | None = None
    """The same for targets."""


def _get_tag(value: Any) -> str:
    return "mapping" if isinstance(value, dict | Settings) else "list" if isinstance(value, list | tuple) else "name"


def _get_table_tag(value: Any) -> str:
    return "sql" if is_sql_query(value) else _get_tag(value)


def _get_split_tag(value: Any) -> str:
    return (
        "few-shot"
        if isinstance(value, FewShotSplit) or (isinstance(value, dict) and "shots" in value)
        else _get_tag(value)
    )


def _normalize_classes(value: Any) -> Any:
    """Convert a list of classes to a mapping with empty descriptions."""
    value = dict.fromkeys(map(str, value)) if isinstance(value, list | tuple) else value
    return {str(name): text or "" for name, text in value.items()} if isinstance(value, dict) else value


Names = Annotated[
    list[str],
    BeforeValidator(
        lambda value: [value] if isinstance(value, str | int) else value,
        json_schema_input_type=str | int | list[str | int],
    ),
]
ClassName = Annotated[
    str,
    BeforeValidator(
        lambda value: str(value) if isinstance(value, bool) else value, json_schema_input_type=str | int | bool
    ),
]
ColumnType = Literal["text", "category", "number", "time", "vector", "ignore"]
Classes = Annotated[
    dict[str, str], BeforeValidator(_normalize_classes, json_schema_input_type=dict[str, str | None] | list[str | int])
]
Kind = TypeVar("Kind")
TableSource = Annotated[
    Annotated[Location, Tag("name")]
    | Annotated[SqlQuery, Tag("sql")]
    | Annotated[dict[str, Kind], Tag("mapping"), Field(min_length=1)],
    Discriminator(
        _get_table_tag,
        custom_error_type="table",
        custom_error_message="give a path, a url and query, or a mapping of named tables",
    ),
]
Split = Annotated[
    Annotated[str, Tag("name")]
    | Annotated[list[str], Tag("list"), Field(min_length=1)]
    | Annotated[FractionSplit, Tag("mapping")]
    | Annotated[FewShotSplit, Tag("few-shot")],
    Discriminator(_get_split_tag),
]


class GraphConfig(Settings):
    """The location of a graph and the meaning of its columns. Column names match in any letter case."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    nodes: TableSource[NodeKind] | None = None
    """The node table (a path, or a SQL `url` and `query`), or a mapping from each kind of node to its table."""
    edges: TableSource[EdgeKind] | None = None
    """The edge table (a path, or a SQL `url` and `query`), or a mapping from each type of edge to its table."""
    path: Location | None = None
    """A graph file or a research layout, instead of `nodes` and `edges`."""
    graph_table: Location | None = None
    """For `task: graph`, a table with one row per graph: its `id` (a value of `parts`), label, split and attributes.
    With a column of SMILES, it replaces `nodes` and `edges`."""
    smiles: str | None = None
    """The column of SMILES strings in a table of molecules. Default: smiles."""
    dataset: str | None = None
    """A public benchmark: see `nodelore list datasets`."""
    encoding: str = "utf-8"
    """The encoding of text files, such as cp1252 or utf-16."""
    sheet: str | None = None
    """The worksheet to read. Default: the only one, or the one called nodes or edges."""

    id: str | None = None
    """The node id column. Default: id, node_id or node."""
    source: str | None = None
    """The column of each edge's source id. Default: source, src, from or head."""
    target: str | None = None
    """The column of each edge's target id. Default: target, dst, to or tail."""
    neighbours: str | None = None
    """A node column that lists each node's neighbours, instead of an edge table."""
    nearest: int | None = Field(None, ge=1, le=1000)
    """Join each node to this many nearest neighbours by its Deep features, instead of an edge table."""
    unknown_nodes: Literal["error", "drop", "add"] = "error"
    """What to do with an edge to an id that is not among the nodes."""
    directed: bool | Literal["mixed"] | None = None
    """False if an edge also stands for its reverse; mixed if the file declares that per edge. Default: what the file
    declares. A table is directed, unless its edges only follow the order of nodes that are sorted by label."""
    weight: Switchable = "weight"
    """The edge weight column, or false for none."""
    type: Switchable = "type"
    """The edge type column, or false for none."""
    parts: str | None = None
    """A node column that identifies which of many separate graphs each node is in."""
    time: str | Literal[False] | None = None
    """A column of dates or numbers that makes the split chronological, or false for none.
    Default: an edge column called time or timestamp."""
    group: str | None = None
    """A column whose rows share a split role, such as the customer of each order. Default: `parts`."""

    label: str | None = None
    """The column to predict. Lists make it multi-label. Default: a column of classes called label."""
    label_columns: Names = Field(default_factory=list)
    """For `task: graph`, two or more 0/1 columns to predict together, instead of `label`. Any cell may be empty."""
    label_type: Literal["class", "number"] | None = None
    """`number` makes the task a regression. Default: `number` for fractional values or many distinct integers."""
    positive_class: ClassName | None = None
    """The class of a binary label that `probability` refers to. Default: the rarer class in training."""
    labels_on: Literal["nodes", "edges", "graphs"] | None = None
    """Which table has the label. Default: the nodes, unless only the edges have that column."""
    unlabelled: Names = Field(default_factory=list)
    """Values of the label column that mean no label, such as unknown or -1. An empty cell always does."""
    list_separator: str | None = Field(None, min_length=1)
    """The separator between the items of a `label` or `neighbours` cell, such as "|"."""
    split: Split | None = None
    """A column of train/val/test, a list of such columns, fractions to draw, {shots: 5}, or one role for all.
    Default: the column split, else the columns split_0, split_1..., else 60/20/20."""
    classes: Classes = Field(default_factory=dict)
    """A description of each class, or only a list of their names. Default: the names in the label column."""
    holdout: bool = False
    """Train on none of this graph's labels, and predict it from `classes`. A label column is only for evaluation."""

    column_types: dict[str, ColumnType] = Field(default_factory=dict)
    """The type of each attribute column. Write `edges.NAME` if both tables have the name. Default: inferred."""
    text: str | None = None
    """The template of a node's description, such as "Paper: {title}. {abstract}". Default: every attribute column."""
    edge_text: str | None = None
    """The template of an edge's description, such as "{source.name} {type} {target.name}".
    Default: every attribute column if the labels are on the edges, and otherwise none."""
    max_neighbours: int = Field(5, ge=1, le=1000)
    """The maximum number of neighbours in a {neighbours.COLUMN} field."""
    not_leaks: Names = Field(default_factory=list)
    """Columns that match the label, or list a node's neighbours, but are available at prediction time."""

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f'unknown encoding "{name}". Common ones are utf-8, cp1252 and utf-16') from None

    @model_validator(mode="before")
    @classmethod
    def _move_label_list(cls, settings: Any) -> Any:
        """Accept a list under `label` as `label_columns`."""
        if not isinstance(settings, dict) or not isinstance(names := settings.get("label"), list | tuple):
            return settings
        return settings | ({"label": names[0]} if len(names) == 1 else {"label": None, "label_columns": names})

    @model_validator(mode="after")
    def _check_exclusive_keys(self) -> Self:
        if self.label_columns and (self.label or len(set(self.label_columns)) < max(2, len(self.label_columns))):
            raise ValueError("give label for one column, or label_columns for two or more distinct columns")
        for keys in (("path", "dataset", "nodes"), ("path", "dataset", "edges"), ("edges", "neighbours", "nearest")):
            set_keys = [key for key in keys if getattr(self, key) is not None]
            if len(set_keys) > 1:
                raise ValueError(f"give {set_keys[0]} or {set_keys[1]}, not both")
        return self

    def resolve_paths(self, base_directory: Path | str) -> Self:
        """Return a copy with every relative path resolved against `base_directory`."""
        return self.map_paths(lambda path: to_absolute_location(path, base_directory))

    def drop_paths(self) -> Self:
        """Return a copy with every path and SQL query unset."""
        return self._map_sources(lambda _: None)

    def map_paths(self, function: Callable[[str], str | None]) -> Self:
        """Return a copy with `function` applied to every path, including that of a database file."""
        return self._map_sources(
            lambda source: source.map_path(function) if isinstance(source, SqlQuery) else function(source)
        )

    def list_database_urls(self) -> list[str]:
        """Return the URL of each database server that reading the graph connects to."""
        sources: list[Any] = []
        self._map_sources(sources.append)
        return [source.url for source in sources if isinstance(source, SqlQuery) and source.path is None]

    def _map_sources(self, function: Callable[[Any], Any]) -> Self:
        def map_value(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: kind.model_copy(update={"path": map_value(kind.path)}) for name, kind in value.items()}
            return value and function(value)

        keys = "nodes", "edges", "path", "graph_table"
        return self.model_copy(update={key: map_value(getattr(self, key)) for key in keys})
