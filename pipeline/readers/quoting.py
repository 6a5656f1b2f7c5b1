"""The two quoting conventions of delimited text: doubled quotes (RFC 4180), and Spark's backslash escapes."""

import re
from pathlib import Path

import numpy as np

from nodelore.pipeline.readers.files import FileContents

_BLOCK_BYTES = 2**20
_ESCAPED_CELL = rb'"(?:[^"\\]++|\\.)*+"'


class _RewrittenContents(FileContents):
    """The bytes `data`, as a replacement for those of the file at `path`."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self._buffer = path, data


def has_standard_quoting(contents: FileContents, offset: int, separator: str) -> bool:
    """Return whether, after byte `offset` of `contents`, every quote encloses a cell or is doubled inside one.

    Opening and closing quotes then alternate, and each has `separator`, a line break or a quote on its outer side.
    """
    is_boundary = np.zeros(256, bool)
    is_boundary[list(b'\r\n"' + separator.encode())] = True
    quote_count, previous = 0, b"\n"
    with contents.open_binary() as stream:
        stream.seek(offset)
        block = stream.read(_BLOCK_BYTES)
        while block:
            following = stream.read(_BLOCK_BYTES)
            data = np.frombuffer(b"".join((previous, block, following[:1] or b"\n")), np.uint8)
            quotes = np.flatnonzero(data[1:-1] == ord('"'))
            opening, closing = quotes[quote_count % 2 :: 2], quotes[1 - quote_count % 2 :: 2]
            if not (is_boundary[data[opening]].all() and is_boundary[data[closing + 2]].all()):
                return False
            quote_count, previous, block = quote_count + len(quotes), block[-1:], following
    return quote_count % 2 == 0


def convert_backslash_quoting(contents: FileContents, offset: int, separator: str) -> FileContents | None:
    """Return `contents` with standard quoting, or None unless backslash escapes explain all quotes after `offset`.

    A quoted cell must lie between two of `separator` or line breaks.
    """
    with contents.open_binary() as stream:
        header, body = stream.read(offset), stream.read()
    boundaries = re.escape(separator.encode()) + rb"\r\n"
    grammar = rb'(?:[^"]++|(?<![^%b])%b(?![^%b]))*+' % (boundaries, _ESCAPED_CELL, boundaries)
    if b'\\"' not in body or not re.fullmatch(grammar, body, re.DOTALL):
        return None
    return _RewrittenContents(contents.path, header + re.sub(_ESCAPED_CELL, _unescape_cell, body, flags=re.DOTALL))


def _unescape_cell(match: re.Match[bytes]) -> bytes:
    return b"\\".join(part.replace(b'\\"', b'""') for part in match[0].split(b"\\\\"))
