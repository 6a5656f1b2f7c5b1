"""Parsing of one cell that Python, NumPy, pandas, torch or a database printed from a list or array.

`ast.literal_eval` cannot be used: it rejects `[2 3]` and `[np.int64(2)]`, and concatenates `['red' 'blue']`.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

_MAX_DEPTH = 32
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_TOKEN = re.compile(
    rf"""\s*+(?:[bu]?(?P<string>{_STRING})|(?P<open>[\[{{]|[\w.]*+\()|(?P<close>[\]}})])|(?P<comma>,\s?)|(?P<colon>:)"""
    r"""|(?P<keyword>\w++=)|(?P<atom>[^\s,:'"\[\]{}()]++)|(?P<invalid>\S))""",
    re.DOTALL,
)
_UNQUOTED_ITEM = re.compile(rf"\s*+(?:({_STRING})\s*+(?=,|$)|([^,]++))", re.DOTALL)
_INTEGER = re.compile(r"(0|-?[1-9]\d*)L?")
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_CONSTRUCTOR = re.compile(r"(np|numpy|torch)\.\w+|array|matrix|tensor|list|set|frozenset|Decimal|UUID|\w*Index")
_CONSTANTS = {
    **dict.fromkeys(("True", "true", "np.True_"), True),
    **dict.fromkeys(("False", "false", "np.False_"), False),
    **dict.fromkeys(("None", "null", "NULL", "<NA>", "NaT")),
}
_CLOSING_BRACKETS = {"[": "]", "{": "}", "(": ")"}
# The lines around the values of a pandas extension array, which `Series.unique` returns.
_PANDAS_HEADER = re.compile(r"<\w+Array>\s*")
_PANDAS_FOOTER = re.compile(r"[\r\n,] ?(Length: \d+|Categories \(\d+, )")


class TruncatedListError(Exception):
    """A printed list has `...` instead of some of its items."""


@dataclass
class _Container:
    """A bracket or call that has been opened and not yet closed."""

    opening: str
    items: list[Any] = field(default_factory=list)
    colon_count: int = 0
    has_keywords: bool = False
    is_tuple: bool = False

    def append_item(self, item: Any) -> None:
        if not self.has_keywords:  # Arguments such as dtype= follow the values.
            self.items.append(item)

    def build_value(self) -> Any:
        if self.colon_count:
            if self.opening != "{" or len(self.items) != 2 * self.colon_count:
                raise ValueError("a colon outside a dict")
            return {str(key): value for key, value in zip(self.items[::2], self.items[1::2], strict=True)}
        if self.opening == "(" and self.items and not self.is_tuple:
            raise ValueError("a number in parentheses, such as (2019) or (1,234)")
        if not (name := self.opening[:-1]):
            return self.items
        if not _CONSTRUCTOR.fullmatch(name) or len(self.items) > 1:
            raise ValueError(f"a call of {name}")
        return self.items[0] if self.items else []


def parse_list_literal(cell: str) -> list[Any]:
    """Return the items of the list, tuple, set or array that is printed in `cell`.

    Raises:
        ValueError: `cell` is not such a list.
        TruncatedListError: `cell` is such a list, but some items were omitted.
    """
    try:
        value = json.loads(cell) if cell != "{}" else []
    except (ValueError, RecursionError):
        value = _parse_printed_value(_strip_pandas_metadata(cell))
    if not isinstance(value, list):
        raise ValueError("not a list")
    return value


def parse_unquoted_list(cell: str) -> list[str | None]:
    """Split `[a, b]`, as Spark and DuckDB write it, or PostgreSQL's `{a,"b c"}`. Raise ValueError for other text."""
    if cell[0] + cell[-1] not in ("[]", "{}"):
        raise ValueError("not a list")
    items: list[str | None] = []
    for quoted, unquoted in _UNQUOTED_ITEM.findall(cell[1:-1].strip()):
        if (unquoted := unquoted.strip()) == "...":
            raise TruncatedListError
        if unquoted.startswith(("'", '"', "[", "{")):
            raise ValueError("an unclosed quote or a nested list")
        items.append(re.sub(r"\\(.)", r"\1", quoted[1:-1]) if quoted else None if unquoted == "NULL" else unquoted)
    return items


def _strip_pandas_metadata(cell: str) -> str:
    if header := _PANDAS_HEADER.match(cell):
        cell = cell[header.end() :]
    footer = _PANDAS_FOOTER.search(cell)
    return cell[: footer.start()] if footer and cell[: footer.start()].rstrip().endswith("]") else cell


def _parse_printed_value(text: str) -> Any:
    stack, is_truncated = [_Container("")], False
    for token in _TOKEN.finditer(text.rstrip()):
        kind, container = token.lastgroup or "", stack[-1]
        value = token[kind]
        if kind == "string":
            container.append_item(_parse_string(value))
        elif kind == "comma":
            container.is_tuple |= value != "," or text.startswith(")", token.end())
        elif kind == "open" and len(stack) <= _MAX_DEPTH:
            stack.append(_Container(value, is_tuple=container.has_keywords))
        elif kind == "close" and value == _CLOSING_BRACKETS.get(container.opening[-1:]):
            stack.pop()
            stack[-1].append_item(container.build_value())
        elif kind == "colon":
            container.colon_count += 1
        elif kind == "keyword" and len(container.opening) > 1:
            container.has_keywords = True
        elif kind != "atom":
            raise ValueError(f"unexpected {value}")
        elif value == "..." and container.items:
            is_truncated = True
        elif not container.has_keywords:
            container.append_item(_parse_atom(value))
    if len(stack) > 1 or len(stack[0].items) != 1 or stack[0].colon_count:
        raise ValueError("not one value")
    if is_truncated:
        raise TruncatedListError
    return stack[0].items[0]


def _parse_string(literal: str) -> str:
    text = literal[1:-1]
    return text.encode("latin-1", "backslashreplace").decode("unicode_escape") if "\\" in text else text


def _parse_atom(text: str) -> Any:
    if match := _INTEGER.fullmatch(text):
        return int(match[1])
    if _FLOAT.fullmatch(text):
        return float(text)
    if text not in _CONSTANTS:
        raise ValueError(f"unquoted text {text}")
    return _CONSTANTS[text]
