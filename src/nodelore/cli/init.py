"""`nodelore init`."""

import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nodelore.pipeline.errors import ConfigError


def write_starter_config(
    *files: str, label: str | None = None, output: Annotated[Path, Parameter(alias="-o")] = Path("run.yaml")
) -> None:
    """Write a commented config from the columns of your files.

    Args:
        files: The node table and the edge table; or one table, graph file or layout's directory. Then any key=value
            settings of the graph, such as id=code or encoding=cp1252, or task=link.
        label: The column to predict. By default it is inferred.
        output: The config file to write. It must not exist yet.
    """
    from nodelore.runs.starter import generate_starter_config
    from nodelore.runs.yaml_files import parse_yaml_value

    if output.exists():
        raise ConfigError(f"{output} already exists. Remove it, or give another name with --output.")
    assignments = [argument for argument in files if re.match(r"\w+=", argument) and not Path(argument).exists()]
    paths = [argument for argument in files if argument not in assignments]
    if len(paths) not in (1, 2):
        raise ConfigError("Give a node table and an edge table, or one file that holds the graph.")
    user_settings = {
        key: parse_yaml_value(value) for key, _, value in (argument.partition("=") for argument in assignments)
    }
    user_settings |= {"label": label} if label else {}
    text = generate_starter_config(paths[0], [*paths, None][1], user_settings, output.parent)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text, encoding="utf-8")
    print(f"Wrote {output}. Check it with: nodelore inspect {output}")
