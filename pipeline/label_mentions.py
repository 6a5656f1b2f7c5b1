"""Detection of text that spells out the label among other characters, as in exports/LABEL/17.txt."""

import re
from collections.abc import Sequence

import numpy as np

_MIN_MENTION_RATE = 0.95
_MIN_ROWS = 20
_SCREENING_ROWS = 20
_MIN_SUBSTRING_LENGTH = 4
"""A shorter class name, such as 1 or AI, must not be a part of a longer number or word."""
_SEPARATOR = r"[\W_]"


def mentions_labels(texts: Sequence[str], row_classes: Sequence[Sequence[str]]) -> bool:
    """Return whether nearly all `texts` name their own classes, and more often than the other texts name them.

    Args:
        texts: One value of a column per row.
        row_classes: The class names of each row. Letter case and separators are ignored.
    """
    if len(texts) < _MIN_ROWS:
        return False
    screened = list(zip(texts, row_classes, strict=True))[:: len(texts) // _SCREENING_ROWS]
    if (
        np.mean([all(_normalize_text(name) in _normalize_text(text) for name in names) for text, names in screened])
        < 0.7
    ):
        return False
    names_by_key = {_normalize_text(name): name for names in row_classes for name in names}
    keys = sorted(filter(None, names_by_key), key=len, reverse=True)  # "not spam" must match before "spam".
    if len(keys) < 2:
        return False
    indices = {key: index for index, key in enumerate(keys)}
    pattern = re.compile("|".join(f"({_build_name_pattern(names_by_key[key])})" for key in keys))
    counts, is_member = np.zeros((len(texts), len(keys)), np.int32), np.zeros((len(texts), len(keys)), bool)
    for row, (text, names) in enumerate(zip(texts, row_classes, strict=True)):
        for match in pattern.finditer(_split_camel_case(text).casefold()):
            counts[row, (match.lastindex or 1) - 1] += 1
        is_member[row, [indices[key] for key in map(_normalize_text, names) if key]] = True
    baselines = [
        np.median(column[~mask]) if not mask.all() else -1 for column, mask in zip(counts.T, is_member.T, strict=True)
    ]
    hit_counts, class_sizes = ((counts > baselines) & is_member).sum(axis=0), is_member.sum(axis=0)
    # The mean over classes rejects a column that only names the majority class.
    return bool(hit_counts.sum() >= _MIN_MENTION_RATE * class_sizes.sum() and np.mean(hit_counts / class_sizes) >= 0.8)


def _normalize_text(text: str) -> str:
    return re.sub(f"{_SEPARATOR}+", "", text.casefold())


def _split_camel_case(text: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)


def _build_name_pattern(name: str) -> str:
    """Return a regular expression for the class `name` in case-folded text, with any separators between its words."""
    words = [word for word in re.split(f"{_SEPARATOR}+", _split_camel_case(name).casefold()) if word]
    pattern, key = f"{_SEPARATOR}*".join(map(re.escape, words)), "".join(words)
    letter = "[a-z]" if len(key) < _MIN_SUBSTRING_LENGTH else None
    before, after = (r"\d" if character.isdigit() else letter for character in (key[0], key[-1]))
    return (f"(?<!{before})" if before else "") + pattern + (f"(?!{after})" if after else "")
