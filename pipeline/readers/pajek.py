"""Pajek networks. NetworkX's parser is not used: it merges vertices with equal labels and skips adjacency lists."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.arrays import check_node_count
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import FileContents
from nodelore.pipeline.rows import Rows, Tables

log = logging.getLogger(__name__)

PAJEK_HEAD = re.compile(r"(?:\s|%.*+)*+\*(?:network|vertices)\s", re.IGNORECASE)
_TOKEN = re.compile(r'"((?:\\"(?=[^"]*")|[^"])*+)"|(\S+)')
_EDGE_SECTIONS = ("*arcs", "*edges", "*arcslist", "*edgeslist", "*matrix")


@dataclass
class _Network:
    """The state of the parser. An edge is its source, target, weight, type, whether it is directed, and its line."""

    path: Path
    vertex_count: int = 0
    first_mode_count: int = 0
    labels: dict[int, str] = field(default_factory=dict)
    edges: list[tuple[int, int, float | None, str | None, bool, int]] = field(default_factory=list)
    section: str = ""
    relation: str | None = None
    matrix_cell_count: int = 0

    def start_section(self, tokens: list[str]) -> None:
        self.check_matrix_size()
        self.section, self.matrix_cell_count = tokens[0].lower(), 0
        if self.section == "*vertices":
            if self.vertex_count:
                raise ValueError("a second network starts. Save each network in its own file")
            self.vertex_count, self.first_mode_count = int(tokens[1]), int(tokens[2]) if tokens[2:] else 0
            check_node_count(self.vertex_count, self.path)
            if not 0 <= self.first_mode_count < self.vertex_count:
                raise ValueError("the vertex count is invalid. Write *Vertices and the number of vertices")
        elif self.section in _EDGE_SECTIONS:
            self.relation = tokens[-1].lstrip(":") if tokens[1:] and tokens[1].startswith(":") else None
        elif self.section != "*network":
            raise ValueError(f"the section {tokens[0]:.40} is not supported. Save the network alone, as a .net file")

    def check_matrix_size(self) -> None:
        cell_count = (self.first_mode_count or self.vertex_count) * (self.vertex_count - self.first_mode_count)
        if self.section == "*matrix" and self.matrix_cell_count != cell_count:
            raise ValueError(f"the matrix has {self.matrix_cell_count} cells. It needs {cell_count}")

    def add_line(self, tokens: list[str], line_number: int) -> None:
        if self.section == "*vertices":
            if (vertex := self.parse_vertex(tokens[0])) in self.labels:
                raise ValueError(f"vertex {vertex} is repeated. Give each vertex one row")
            self.labels[vertex] = tokens[1].strip() if tokens[1:] else ""
        elif self.section in _EDGE_SECTIONS:
            relation = tokens.pop(0)[:-1] if tokens[0].endswith(":") else self.relation
            is_directed = not self.section.startswith("*edges")
            self.edges += ((*edge, relation, is_directed, line_number) for edge in self.iter_edges(tokens))
        else:
            raise ValueError("the row is in no section. Start the file with *Vertices and the number of vertices")

    def iter_edges(self, tokens: list[str]) -> Iterator[tuple[int, int, float | None]]:
        if self.section == "*matrix":
            for weight in map(float, tokens):
                row, column = divmod(self.matrix_cell_count, self.vertex_count - self.first_mode_count)
                self.matrix_cell_count += 1
                if weight:
                    yield row + 1, self.first_mode_count + column + 1, weight
        elif self.section.endswith("list"):
            yield from ((self.parse_vertex(tokens[0]), self.parse_vertex(token), None) for token in tokens[1:])
        else:  # Drawing parameters and time intervals may follow, with or without a weight.
            has_weight = len(tokens) > 2 and not tokens[2][:1].isalpha() and not tokens[2].startswith("[")
            yield self.parse_vertex(tokens[0]), self.parse_vertex(tokens[1]), float(tokens[2]) if has_weight else None

    def parse_vertex(self, token: str) -> int:
        if not (token.isdecimal() and 1 <= int(token) <= self.vertex_count):
            raise ValueError(f'"{token:.40}" is not a vertex. Use a number from 1 to {self.vertex_count}')
        return int(token)


def read_pajek(path: Path, options: ReadOptions) -> Tables:
    """Read `path` in the encoding of `options`. The ids are the labels if those are unique, or else the numbers."""
    network = _Network(path)
    line_number = 0
    try:
        for line_number, line in enumerate(FileContents(path, options.config.encoding).read_text().split("\n"), 1):
            if (line := line.strip()) and not line.startswith("%"):
                tokens = _split_quoted(line) if '"' in line else line.split()
                if line.startswith("*"):
                    network.start_section(tokens)
                else:
                    network.add_line(tokens, line_number)
        network.check_matrix_size()
    except UnicodeError:
        raise
    except IndexError:
        raise DataError(f"{path} row {line_number}: a value is missing. Complete the row.") from None
    except (ValueError, ZeroDivisionError) as error:
        raise DataError(f"{path} row {line_number}: {error!s:.200}.") from None
    return _build_tables(network)


def _split_quoted(line: str) -> list[str]:
    return [quoted.replace('\\"', '"') or plain for quoted, plain in _TOKEN.findall(line)]


def _build_tables(network: _Network) -> Tables:
    path, numbers = network.path, np.arange(1, network.vertex_count + 1)
    nodes = {"id": pa.array(numbers)}
    if any(network.labels.values()):
        nodes["name"] = pa.array([network.labels.get(number) or None for number in range(1, len(numbers) + 1)])
        if len(nodes["name"].drop_null().unique()) == len(numbers):
            nodes["id"] = nodes["name"]
        else:
            log.warning("%s has repeated or missing vertex labels, so the ids are the vertex numbers.", path)
        if all(map(str.isdecimal, network.labels.values())) and nodes["id"] is nodes["name"]:
            del nodes["name"]
    if network.first_mode_count:
        nodes["mode"] = pa.array(np.where(numbers <= network.first_mode_count, "first", "second"))
    node_rows = Rows(pa.table(nodes), f"the vertices of {path}", untyped=True)
    if not (edges := network.edges):
        return Tables(node_rows, None)
    if is_directed := any(edge[4] for edge in edges):  # Among arcs, an undirected edge is two arcs.
        edges = edges + [(edge[1], edge[0], *edge[2:]) for edge in edges if not edge[4] and edge[0] != edge[1]]
    sources, targets, weights, types = ([edge[index] for edge in edges] for index in range(4))
    columns = {"source": nodes["id"].take(np.array(sources) - 1), "target": nodes["id"].take(np.array(targets) - 1)}
    if any(weight is not None for weight in weights):
        columns["weight"] = pa.array([1.0 if weight is None else weight for weight in weights])
    if any(types):
        columns["type"] = pa.array(types)
    edge_rows = Rows(pa.table(columns), str(path), lambda index: f"{path} row {edges[index][5]}", untyped=True)
    return Tables(node_rows, edge_rows, directed=is_directed)
