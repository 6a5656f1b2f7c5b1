"""Classes for zero-shot prediction, from a mapping, a list or a file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nodelore.pipeline.columns import to_text
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.readers.files import build_missing_path_error, translate_parse_errors
from nodelore.pipeline.readers.registry import read_table
from nodelore.pipeline.settings import parse_settings
from nodelore.runs.yaml_files import read_yaml


def read_class_descriptions(source: Any, encoding: str = "utf-8") -> dict[str, str]:
    """Map each class name to its description, which is empty if `source` has only names.

    Args:
        source: Class names, a mapping from names to descriptions, or a YAML, JSON, text or table file of either.
        encoding: The encoding of a text or table file.
    """
    location = ""
    if isinstance(source, str | os.PathLike):
        location, source = os.fspath(source), _read_class_file(Path(source).expanduser(), encoding)
    elif isinstance(source, Iterable):
        source = dict(source) if isinstance(source, Mapping) else list(source)
    classes: dict[str, str] = parse_settings(GraphConfig, {"classes": source}, location).classes
    if len(classes) < 2:
        raise ConfigError(f"{location or 'classes'}: prediction needs two or more classes, got {len(classes)}.")
    return classes


def _read_class_file(path: Path, encoding: str) -> Any:
    if not path.is_file():
        raise build_missing_path_error(path)
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        return read_yaml(path)
    if path.suffix.lower() == ".txt":
        with translate_parse_errors(path, "a list of classes"):
            lines = path.read_text(encoding).removeprefix("\ufeff").splitlines()
        return [line.strip() for line in lines if line.strip()]
    rows = read_table(path, "table", GraphConfig(encoding=encoding))
    name_column, text_column = rows.find_column("class", "name", "label"), rows.find_column("description", "text")
    if not name_column or (not text_column and rows.table.num_columns > 1):
        raise ConfigError(
            f"{path} has the columns {', '.join(rows.table.column_names)}. "
            "Start it with the header `class` or `class,description`."
        )
    names = to_text(rows.get_scalar_column(name_column)).to_pylist()
    texts = to_text(rows.get_scalar_column(text_column)).to_pylist() if text_column else [None] * len(names)
    classes: dict[str, str | None] = {}
    for row, (name, text) in enumerate(zip(names, texts, strict=True)):
        if name is None or name in classes:
            raise ConfigError(f"{rows.format_location(row)}: the class is empty or repeated. Give each class one row.")
        classes[name] = text
    return classes
