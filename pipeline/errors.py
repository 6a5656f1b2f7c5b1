"""Errors that the user can correct. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_LISTED_CHOICES = 20


class NodeloreError(Exception):
    """The base of all user-facing errors. A message states the location, the cause and the correction."""


class ConfigError(NodeloreError):
    """A setting is unknown, out of range or unsupported on this machine."""


class DataError(NodeloreError):
    """A file or table is invalid."""


class TransientError(NodeloreError):
    """A service was unreachable or overloaded. A flow retries the task."""


def format_row_count(row_count: int) -> str:
    """Format the number of invalid rows, for a message that names the first of them."""
    return "the only such row" if row_count == 1 else f"{row_count:,} such rows"


def suggest_choice(value: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the closest match to `value` in `choices`, or lists them if none is close."""
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    if matches := get_close_matches(value.casefold(), choices_by_casefold, n=1):
        return f'Did you mean "{choices_by_casefold[matches[0]]}"?'
    names = list(choices_by_casefold.values())
    ellipsis = ", ..." if len(names) > _MAX_LISTED_CHOICES else ""
    return f"Choose from: {', '.join(names[:_MAX_LISTED_CHOICES])}{ellipsis}."
