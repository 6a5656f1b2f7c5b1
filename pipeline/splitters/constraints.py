"""The times and groups of a graph's rows, which constrain every split that the input does not specify."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from nodelore.pipeline.column_types import select_declared_types
from nodelore.pipeline.columns import is_vector
from nodelore.pipeline.graph_config import GraphConfig, RandomSplit, Split
from nodelore.pipeline.rows import Rows, find_column
from nodelore.pipeline.splitters.base import Examples
from nodelore.pipeline.splitters.duplicate_rows import group_duplicate_rows
from nodelore.pipeline.splitters.groups import encode_groups, group_duplicate_edges, group_duplicate_texts, merge_groups
from nodelore.pipeline.splitters.registry import build_splitter
from nodelore.pipeline.structure import Structure
from nodelore.pipeline.templates import list_fields
from nodelore.pipeline.times import read_times

type TableName = Literal["nodes", "edges"]


@dataclass(frozen=True, eq=False)
class SplitConstraints:
    """What the settings `time`, `group` and `parts` say about the rows of `structure`."""

    structure: Structure
    config: GraphConfig
    time_column: str | None
    times: dict[str, np.ndarray]
    """float64 [rows], for each table that has `time_column`."""
    groups: dict[str, np.ndarray]
    """int64 [rows], for each table that `group` applies to."""
    parts: np.ndarray | None
    attributes: dict[str, pa.Table] = field(default_factory=dict)
    """The parsed columns of each table, without the label and splits. Rows that repeat in them share a role."""

    @classmethod
    def from_structure(
        cls, structure: Structure, config: GraphConfig, parts: np.ndarray | None, *, labelled: bool
    ) -> Self:
        """Read the columns of `structure` that `config` names. Groups are read only if the data is `labelled`."""
        time_column, times = read_times(structure.nodes, structure.edges, config, labelled=labelled)
        groups = _read_groups(structure, config) if labelled else {}
        return cls(structure, config, time_column, times, groups, parts)

    def resolve_settings(self, has_node_labels: bool) -> dict[str, str]:
        """Return an inferred `time`, unless setting it would change the split of a graph that `has_node_labels`."""
        return {"time": self.time_column} if self.time_column and not has_node_labels else {}

    def list_group_columns(self, rows: Rows) -> dict[str, str]:
        """Return the `group` column of `rows` with the reason to exclude it, unless a setting makes it an input."""
        config = self.config
        name = rows.find_column(config.group) if config.group else None
        inputs = [*(_list_template_columns(config, "nodes") or []), *(_list_template_columns(config, "edges") or [])]
        is_input = name and find_column([*inputs, config.type or "", config.weight or ""], name)
        return {name: "identifies the rows that share a split role"} if name and not is_input else {}

    def assign_roles(self, split: Split, table_name: TableName, strata: np.ndarray) -> np.ndarray:
        """Return int8 [splits, rows] of `SplitRole` for the `split` of `table_name`, by `strata`."""
        structure, times = self.structure, self.times.get(table_name)
        rows: Rows = getattr(structure, table_name)
        examples = Examples(
            structure.ids, None if table_name == "nodes" else (structure.sources, structure.targets), strata, rows
        )
        if not isinstance(split, RandomSplit):
            return build_splitter(split).assign_roles(examples)
        groupings = [self.groups[table_name]] if table_name in self.groups else []
        if self.parts is not None:
            groupings.append(self.parts if table_name == "nodes" else self.parts[structure.sources])
        if table_name == "nodes" and times is None and self.config.time:
            times = np.full(len(structure.ids), np.nan)  # A node appears with its first edge.
            for endpoints in (structure.sources, structure.targets):
                np.fmin.at(times, endpoints, self.times["edges"])
        if times is None and table_name == "nodes":
            is_labelled = strata >= 0
            groupings += [groups for groups in self._node_copy_groups if np.bincount(groups, is_labelled).max() > 1]
        elif times is None:
            groupings += self._edge_copy_groups + self._group_duplicates("edges", strata >= 0)
        examples = replace(examples, times=times, group_ids=merge_groups(groupings))
        return build_splitter(split, chronological=times is not None).assign_roles(examples)

    def build_edge_groups(self) -> np.ndarray | None:
        """Return int64 [edges], equal for the edges that must share a role in a link task, or None if none must."""
        declared = [self.groups["edges"]] if "edges" in self.groups else []
        return merge_groups(declared if "edges" in self.times else declared + self._edge_copy_groups)

    @cached_property
    def _node_copy_groups(self) -> list[np.ndarray]:
        return self._group_duplicates("nodes", np.ones(len(self.structure.ids), bool))

    @cached_property
    def _edge_copy_groups(self) -> list[np.ndarray]:
        """The grouping of the edges that join copies of two nodes, or an empty list if no two links do."""
        sources, targets = self.structure.sources, self.structure.targets
        node_groups = merge_groups(self._node_copy_groups) if len(sources) else None
        groups = None if node_groups is None else group_duplicate_edges(sources, targets, node_groups)
        return [] if groups is None else [groups]

    def _group_duplicates(self, table_name: TableName, mask: np.ndarray) -> list[np.ndarray]:
        """Group the rows of `table_name` by each input of free text where `mask` is true, and by all the inputs."""
        table, fields = self.attributes[table_name], _list_template_columns(self.config, table_name)
        declared = select_declared_types(self.config.column_types, table, table_name)
        names = [
            name
            for name, data_type in zip(table.column_names, table.schema.types, strict=True)
            if declared.get(name) != "ignore"
            and (fields is None or name in declared or is_vector(data_type) or find_column(fields, name))
        ]
        row_groups = group_duplicate_rows(inputs := table.select(names))
        return [*group_duplicate_texts(inputs, mask), *([] if row_groups is None else [row_groups])]


def _list_template_columns(config: GraphConfig, table_name: TableName) -> list[str] | None:
    """Return the fields of the user's template for `table_name`, or None if the default template applies."""
    template = config.text if table_name == "nodes" else config.edge_text
    kinds = config.nodes.values() if table_name == "nodes" and isinstance(config.nodes, dict) else []
    return None if template is None else list_fields(" ".join([template, *(kind.text or "" for kind in kinds)]))


def _read_groups(structure: Structure, config: GraphConfig) -> dict[str, np.ndarray]:
    """Read `group`, which may name an endpoint column. An edge is otherwise in the group of its source node."""
    if config.group is None:
        return {}
    tables = {"nodes": structure.nodes, "edges": structure.edges}
    groups = {
        key: encode_groups(rows.get_scalar_column(name))
        for key, rows in tables.items()
        if (name := rows.find_column(config.group))
    }
    edge_kinds = list(config.edges.values()) if isinstance(config.edges, dict) else []
    for key, endpoints in (("source", structure.sources), ("target", structure.targets)):
        names = [key, structure.resolved_columns.get(key), *(getattr(kind, key) for kind in edge_kinds)]
        if not groups and find_column(list(filter(None, names)), config.group):
            return {"edges": endpoints.astype(np.int64)}
    if not groups:
        has_edge_labels = config.label and structure.edges.find_column(config.label)
        (structure.edges if has_edge_labels else structure.nodes).require_column(config.group, "group")
    if "edges" not in groups:
        groups["edges"] = groups["nodes"][structure.sources]
    return groups
