"""YAML 1.2, in which `NO` is text, `1e-3` is a number and a repeated key is an error."""

from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from nodelore.pipeline.errors import ConfigError

_MAX_DEPTH = 50
_MAX_VALUE_COUNT = 1_000_000


def _create_yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    return yaml


def _load_yaml(source: Path | str, location: str) -> Any:
    """Parse `source`, and reject a value whose depth or size, with aliases expanded, later steps could not process."""
    depth_error = ConfigError(
        f"{location} is nested more than {_MAX_DEPTH} levels deep. Check its brackets and aliases."
    )
    try:
        value = _create_yaml().load(source)
    except RecursionError:
        raise depth_error from None
    stack, value_count = [(value, 0)], 0
    while stack:
        item, depth = stack.pop()
        if depth > _MAX_DEPTH:
            raise depth_error
        if isinstance(item, dict | list | tuple):
            if (value_count := value_count + len(item)) > _MAX_VALUE_COUNT:
                raise ConfigError(f"{location} expands to more than {_MAX_VALUE_COUNT:,} values. Check its aliases.")
            stack += ((child, depth + 1) for child in (item.values() if isinstance(item, dict) else item))
    return value


def read_yaml(path: Path) -> Any:
    try:
        return _load_yaml(path, str(path))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Give the path of a YAML config file.") from None
    except MarkedYAMLError as error:
        problem = str(error.problem).partition(" with value ")[0]  # The value of a repeated key may be a secret.
        raise ConfigError(
            f"{path} line {error.problem_mark.line + 1}: {problem}. "
            "Check the indentation, and put quotes around text that holds a colon or starts with a brace."
        ) from None
    except (YAMLError, ValueError, TypeError):
        raise ConfigError(f"{path} is not a YAML config file in UTF-8.") from None


def parse_yaml_value(text: str) -> Any:
    """Parse a command-line value as a YAML number, boolean, null, list or mapping. Any other text stays a string."""
    try:
        value = _load_yaml(text, f'The value "{text[:20]}..."')
    except (YAMLError, ValueError, TypeError):
        return text
    is_mapping = isinstance(value, dict) and text.startswith("{") and ":" in text  # unlike the template {title}
    is_list = isinstance(value, list) and text.startswith("[")
    is_quoted = isinstance(value, str) and text.startswith(("'", '"'))
    if is_mapping or is_list or is_quoted or isinstance(value, int | float):
        return value
    return None if text in ("", "null") else text


def dump_yaml(value: Any) -> str:
    _create_yaml().dump(value, stream := StringIO())
    return stream.getvalue()
