"""The arguments that define a config: a file, `key=value` overrides, and options for the most common keys."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

if TYPE_CHECKING:
    from nodelore.runs.config import RunConfig


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ConfigOptions:
    nodes: str | None = None
    """The node table."""
    edges: str | None = None
    """The edge table."""
    label: str | None = None
    """The column to predict."""
    output: Annotated[str | None, Parameter(alias="-o")] = None
    """The run directory, or its URL. By default the config's, or else runs/ and the graph's name."""
    allow: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    """A plug-in or endpoint that the run in start_from may use. Repeat for more."""


def load_arguments(arguments: tuple[str, ...], options: ConfigOptions) -> RunConfig:
    """Load the config that the positional `arguments` and the named `options` define."""
    from nodelore.runs.config_file import load_config

    file, option_overrides, overrides = split_arguments(arguments, options)
    return load_config(file, option_overrides + overrides)


def split_arguments(arguments: tuple[str, ...], options: ConfigOptions) -> tuple[str | None, list[str], list[str]]:
    """Return the config file or None, the overrides equivalent to `options`, and the overrides in `arguments`."""
    from nodelore.pipeline.paths import to_absolute_location

    file, overrides = None, list(arguments)
    if overrides and ("=" not in overrides[0] or Path(overrides[0]).is_file()):
        file = overrides.pop(0)
    # Unlike the file's paths, those of the options are relative to the working directory.
    paths = {"nodes": options.nodes, "edges": options.edges, "output": options.output}
    absolute_paths = {key: path and to_absolute_location(path, Path.cwd()) for key, path in paths.items()}
    values = {**absolute_paths, "label": options.label, "allow": options.allow}
    option_overrides = [f"{key}={json.dumps(text, ensure_ascii=False)}" for key, text in values.items() if text]
    return file, option_overrides, overrides
