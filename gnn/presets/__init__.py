"""The papers' hyperparameters. Each YAML file in this package maps preset names to config sections."""

from copy import deepcopy
from functools import cache
from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML

from nodelore.pipeline.errors import ConfigError, suggest_choice


@cache
def _read_presets() -> dict[str, dict[str, Any]]:
    presets: dict[str, dict[str, Any]] = {}
    for file in sorted(files(__name__).iterdir(), key=lambda file: file.name):
        if file.name.endswith(".yaml"):
            presets |= YAML(typ="safe", pure=True).load(file.read_text(encoding="utf-8"))["presets"]
    return presets


def list_preset_names() -> list[str]:
    """Return the names that `load_preset` accepts."""
    return list(_read_presets())


def load_preset(name: str) -> dict[str, Any]:
    """Return a copy of a preset: `features`, `model` and `train`, and optionally `task` and the default `split`."""
    if name not in _read_presets():
        raise ConfigError(f'unknown preset "{name}". {suggest_choice(name, _read_presets())}')
    return deepcopy(_read_presets()[name])
