"""Settings with several values each: `key=a,b` and `key=low..high`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nodelore.pipeline.errors import ConfigError
from nodelore.runs.short_keys import expand_key
from nodelore.runs.yaml_files import parse_yaml_value

type Changes = dict[str, Any]
"""One value per dotted key."""
type Grid = dict[str, list[Any]]

_SEEDS_KEY = "train.seeds"
_RANGE_STEP_COUNT = 9
_FREE_TEXT_KEYS = ("text", "prompt")
_SECTION_PREFIX = re.compile(r"^(features|model|train)\.(?!type$)")
_TOKEN = re.compile(r"""(?<![^\s,:\[{])(?:"(?:[^"\\]|\\.)*"|'[^']*')|, ?|.""", re.DOTALL)


def parse_grid(arguments: Iterable[str]) -> Grid:
    """Parse `key=a,b` arguments. A comma inside brackets, braces or quotes is not a separator."""
    grid = {}
    for argument in arguments:
        key, separator, text = argument.partition("=")
        if not separator:
            raise ConfigError(f'"{argument}" is not a setting. Write key=a,b with no spaces, such as model=gcn,gcniii.')
        items = _split_items(text, is_free_text=key.endswith(_FREE_TEXT_KEYS))
        if len(items) > 1 and "" in items:
            raise ConfigError(f"{argument} has an empty value. Remove the extra comma, and put no space after a comma.")
        grid[key.strip()] = [parse_yaml_value(item) for item in items]
    return grid


def _split_items(text: str, is_free_text: bool) -> list[str]:
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "[{") - (token in "]}")
        if depth <= 0 and (token == "," or (token == ", " and not is_free_text)):
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items]


def split_fixed_and_varied(settings: Mapping[str, Any]) -> tuple[Changes, Grid]:
    """Return the `settings` with one value and those with several, by their full dotted keys."""
    grid = {expand_key(key): _expand_values(values) for key, values in settings.items()}
    if seeds := grid.get(_SEEDS_KEY):  # Every config is trained on all the seeds, so seeds=0,1,2 is one value.
        grid[_SEEDS_KEY] = [[seed for value in seeds for seed in _to_list(value)]]
    for key, values in grid.items():
        if not values or (len(values) > 1 and key in ("output", "cache", "cluster")):
            raise ConfigError(f"{key} has {len(values)} values. Give it one.")
    fixed = {key: values[0] for key, values in grid.items() if len(values) == 1}
    return fixed, {key: values for key, values in grid.items() if key not in fixed}


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _expand_values(setting: Any) -> list[Any]:
    items = _to_list(setting.tolist() if isinstance(setting, np.ndarray) else setting)
    values = [value for item in items for value in _expand_range(item)]
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _expand_range(value: Any) -> list[Any]:
    """Expand `low..high` to even steps: integers if both bounds are, and geometric if they differ tenfold or more."""
    bounds = [parse_yaml_value(bound) for bound in value.split("..")] if isinstance(value, str) else []
    if len(bounds) != 2 or not all(isinstance(bound, int | float) for bound in bounds):
        return [value]
    low, high = sorted(bounds)
    steps = (np.geomspace if 0 < 10 * low <= high else np.linspace)(low, high, _RANGE_STEP_COUNT)
    is_integer = isinstance(low, int) and isinstance(high, int)
    return [low, *(round(step) if is_integer else float(f"{step:.3g}") for step in steps[1:-1].tolist()), high]


def format_value(value: Any) -> str:
    """Format a setting's value in command-line syntax."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(format_value, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_value(item)}" for key, item in value.items()) + "}"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    return str(getattr(value, "__name__", value))


def format_changes(changes: Changes) -> str:
    """Name a cell or a trial after its `changes`, with the short form of each key."""
    assignments = (f"{_SECTION_PREFIX.sub('', key)}={format_value(value)}" for key, value in changes.items())
    return " ".join(assignments) or "as configured"
