"""Headerless text: SNAP edge and label lists, NetworkX edge lists, and head-relation-tail triples."""

import ast
import logging
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import match_all_values
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import FileContents
from nodelore.pipeline.readers.headers import has_key_columns
from nodelore.pipeline.readers.records import build_table
from nodelore.pipeline.readers.triples import infer_column_names, is_count_line
from nodelore.pipeline.rows import Rows

log = logging.getLogger(__name__)

COMMENT_PREFIXES = ("#", "%")
_ATTRIBUTE_LINE_PATTERN = r"(?P<source>\S+)\s+(?P<target>\S+)\s+(?P<attributes>\{(?:'.*)?\})"


def is_label_list(head: list[str]) -> bool:
    """Return whether each line is a node and its class, separated by spaces, or by a tab after an integer id."""
    lines = [line.strip() for line in head if line.strip() and not line.startswith(COMMENT_PREFIXES)]
    return bool(lines) and all(re.fullmatch(r"[^\s,;|]+ +[^\s,;|]+|\d+\t[^\t]+", line) for line in lines)


def has_attribute_dicts(head: list[str]) -> bool:
    return bool(re.fullmatch(_ATTRIBUTE_LINE_PATTERN, head[0].strip()))


def read_edge_list(contents: FileContents, options: ReadOptions) -> Rows:
    """Parse `contents` as the table that `options` requests. The separator is a tab if there is one, else spaces."""
    path = contents.path
    with contents.open_text(newline=None) as text:
        lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.array([text.read()], pa.large_string()), "\n").flatten())
    is_data = np.asarray(pc.match_substring_regex(lines, f"^[^{''.join(COMMENT_PREFIXES)}]"))
    if not len(line_numbers := np.flatnonzero(is_data) + 1):
        raise DataError(f"{path} contains no edges, only comments.")
    if comment_count := int(pc.sum(pc.not_equal(lines[line_numbers[0] :], "")).as_py() or 0) - len(line_numbers) + 1:
        log.warning("%s: skipped %d lines among the edges that start with # or %%.", path, comment_count)
    lines = lines.filter(is_data)

    def format_location(index: int) -> str:
        return f"{path} row {line_numbers[index]}"

    if match_all_values(lines, _ATTRIBUTE_LINE_PATTERN):
        return Rows(_parse_attribute_lines(lines), str(path), format_location, untyped=True)
    has_tabs = "\t" in lines[int(len(lines) > 1 and lines[0].as_py().isdecimal())].as_py()
    cells = pc.split_pattern(lines, "\t") if has_tabs else pc.ascii_split_whitespace(lines)
    if has_count_line := options.target == "edges" and is_count_line(cells, path):
        cells, lines, line_numbers = cells[1:], lines[1:], line_numbers[1:]
    widths = pc.list_value_length(cells).to_numpy()
    if len(ragged := np.flatnonzero((widths != widths[0]) | (widths < 2))):
        raise DataError(
            f'{format_location(ragged[0])}: "{lines[ragged[0]].as_py():.60}" has {widths[ragged[0]]} cells. '
            "Every edge needs the same number of cells, at least a source and a target, separated by tabs or spaces."
        )
    columns = [pc.list_element(cells, index) for index in range(widths[0])]
    columns = [
        pc.utf8_slice_codeunits(column, 1, -1) if match_all_values(column, '"[^"]+"') else column for column in columns
    ]
    table = pa.table(columns, names=[column[0].as_py() for column in columns])
    if has_key_columns(table.column_names, options) or all(
        match_all_values(column[1:], r"\d+") and not column[0].as_py().isdecimal() for column in columns[:2]
    ):
        table, line_numbers = table[1:], line_numbers[1:]
    elif options.target == "nodes":
        log.info("%s has no column names. Its columns are read as id, label.", path)
        table = table.rename_columns(["id", "label"])
    else:
        table = infer_column_names(table, path, options, has_count_line)
    return Rows(table, str(path), format_location, untyped=True, needs_type_inference=True)


def _parse_attribute_lines(lines: pa.Array) -> pa.Table:
    """Parse lines such as `0 1 {'weight': 4}`, the default format of NetworkX."""
    cells = pc.extract_regex(lines, _ATTRIBUTE_LINE_PATTERN)
    encoded = cells.field("attributes").dictionary_encode()
    literals = pc.replace_substring_regex(encoded.dictionary, r"np\.\w+\(([^()]*)\)", r"\1")  # np.float64(2.0)
    attributes = build_table(map(ast.literal_eval, literals.to_pylist()))
    columns = {name: attributes[name].take(encoded.indices) for name in attributes.column_names}
    return pa.table(columns | {endpoint: cells.field(endpoint) for endpoint in ("source", "target")})
