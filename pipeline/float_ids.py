"""Ids that were stored or printed as floats: exact ones are restored, and rounded ones are refused."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import Column, get_text_buffers, is_text, to_array, to_keys
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.rows import Rows

_FLOAT_ID_PATTERN = r"^-?(\d([.,]\d+)?[eE]\+\d\d|\d{16,}\.0)$"
_MAX_EXACT_INTEGER = 2**53
# R prints 100000 as 1e+05. C's %g, which rounds, uses an exponent only from 1e+06.
_MAX_UNROUNDED_EXPONENT = 5


def restore_float_ids(rows: Rows, column_name: str) -> Column:
    """Return the column `column_name` of `rows` as keys, with 1.2e+01 as 12. A rounded id raises a DataError."""
    column = rows.get_scalar_column(column_name)
    if pa.types.is_floating(column.type):
        limit = 2.0 ** (np.finfo(f"float{column.type.bit_width}").nmant + 1)
        if (row := pc.index(pc.greater_equal(pc.abs(column.cast(pa.float64())), limit), True).as_py()) >= 0:
            raise _build_rounded_id_error(rows, column_name, row, str(column[row]))
    ids = to_keys(column)
    if not is_text(ids.type) or not any(map(_may_contain_floats, getattr(ids, "chunks", [ids]))):
        return ids
    if not (is_float := to_array(pc.match_substring_regex(ids, _FLOAT_ID_PATTERN)).fill_null(False)).true_count:
        return ids
    texts = pc.unique(floats := to_array(ids.filter(is_float)))
    restored = pa.array([_restore_integer(text) for text in texts.to_pylist()], ids.type)
    if restored.null_count:
        text = texts.filter(restored.is_null())[0]
        raise _build_rounded_id_error(rows, column_name, pc.index(ids, text).as_py(), text.as_py())
    return pc.replace_with_mask(to_array(ids), is_float, restored.take(pc.index_in(floats, value_set=texts)))


def _may_contain_floats(chunk: pa.Array) -> bool:
    """Search the bytes of `chunk`, which is much faster than a regular expression."""
    offsets, characters = get_text_buffers(chunk)
    data = characters[offsets[0] : offsets[-1]].tobytes() if len(chunk) else b""
    return b"+" in data or (b"." in data and bool(pc.ends_with(chunk, ".0").true_count))


def _restore_integer(text: str) -> str | None:
    """Return the id that the float `text` was printed from, or None if digits may have been lost."""
    number = Decimal(text.replace(",", "."))
    has_all_digits = len(number.as_tuple().digits) > number.adjusted()
    is_exact = has_all_digits or ("e" in text and number.adjusted() <= _MAX_UNROUNDED_EXPONENT)
    if abs(number) >= _MAX_EXACT_INTEGER or not is_exact:
        return None
    return str(int(number)) if number == int(number) and not text.endswith(".0") else text


def _build_rounded_id_error(rows: Rows, column_name: str, row: int, text: str) -> DataError:
    location = rows.format_location(row)
    if "E" in text:
        return DataError(
            f'{location}: a spreadsheet has rounded the id "{text}". Export "{column_name}" again, as text.'
        )
    return DataError(
        f'{location}: a spreadsheet or data frame has rounded the id "{text}" to a float, as pandas does in an integer '
        f'column with missing values. Export "{column_name}" again from the original data, as text or integers.'
    )
