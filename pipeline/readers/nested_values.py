"""JSON objects whose keys are data, not field names. Flattening them would create a column for each key."""

import json
import re
from collections.abc import Container
from typing import Any

_INVERTED_INDEX_SUFFIX = re.compile(r"(?<=.)_?inverted_?index$", re.IGNORECASE)
_MAX_SPARSE_KEYS = 1000
_MIN_FILLED_FRACTION = 0.05


def get_column_name(key: str, keys: Container[str]) -> str:
    """Return abstract for the `key` abstract_inverted_index, unless another of `keys` has that name."""
    name = _INVERTED_INDEX_SUFFIX.sub("", key)
    return key if name == key or name in keys else name


def convert_keyed_objects(key: str, values: list[Any]) -> list[Any]:
    """Convert the `values` of the field `key` to text if they are inverted indices or sparse maps."""
    if not isinstance(next((value for value in values if value is not None), None), dict):
        return values
    if _INVERTED_INDEX_SUFFIX.search(key):
        return [_restore_text(value) if isinstance(value, dict) else value for value in values]
    objects = [value for value in values if isinstance(value, dict)]
    key_count = len(set().union(*objects))
    if key_count > _MAX_SPARSE_KEYS and sum(map(len, objects)) < _MIN_FILLED_FRACTION * key_count * len(objects):
        return [json.dumps(value, ensure_ascii=False, default=str) if value else None for value in values]
    return values


def _restore_text(index: dict[str, Any]) -> str:
    """Join the words of an inverted `index`, which maps each word to its positions, as in OpenAlex."""
    words = {position: word for word, positions in index.items() for position in positions or ()}
    if not all(isinstance(position, int) for position in words):
        raise ValueError("an inverted index has a word position that is not an integer")
    return " ".join(words[position] for position in sorted(words))
