"""Importing and instantiating plug-ins, and reporting their exceptions."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial, update_wrapper
from importlib.metadata import entry_points
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from nodelore.featurizers.plugins.secrets import redact_secrets
from nodelore.featurizers.trust import get_import_path
from nodelore.pipeline.errors import ConfigError, NodeloreError


def list_installed_plugins() -> dict[str, str]:
    """Return the `module:name` of each entry point by its name, without importing it."""
    return {entry_point.name: entry_point.value for entry_point in entry_points(group="nodelore.featurizers")}


def build_plugin_type(definition: Any) -> str:
    """Return `module:name` for an importable `definition`, and `module:name@id` for any other.

    The id distinguishes objects with the same name, and marks an object that no import can restore.
    """
    import_path = get_import_path(definition)
    module_name, _, attribute_path = import_path.partition(":")
    with suppress(KeyError, AttributeError):
        is_reachable = attrgetter(attribute_path)(sys.modules[module_name]) is definition
        if is_reachable and module_name != "__main__" and "<" not in import_path:
            return import_path
    return f"{import_path}@{id(definition):x}"


def import_plugin(plugin_type: str, directory: Path | None) -> Any:
    """Import `plugin_type`, an entry point's name or `module:name`, with `directory` added to the search path."""
    if "@" in plugin_type:
        raise ConfigError(
            f"{plugin_type.partition('@')[0]} was passed as a Python object, so a config cannot name it. "
            "Define it in an importable module."
        )
    if directory and str(directory) not in sys.path:
        sys.path.append(str(directory))  # Last, so that the directory's other files shadow no library.
    try:
        return resolve_name(plugin_type if ":" in plugin_type else list_installed_plugins()[plugin_type])
    except Exception as error:
        raise ConfigError(
            f"Cannot import the featurizer {plugin_type} ({type(error).__name__}: {error}). Install it, or put its "
            "module in the config's directory (for a saved run, in the working directory)."
        ) from error


def instantiate_plugin(name: str, definition: Any, settings: Mapping[str, Any]) -> Any:
    """Return the callable for `definition`, a class or function, with `settings` as keywords. Errors show `name`."""
    with translate_plugin_errors(name, "during initialization"):
        if inspect.isclass(definition):
            definition = definition(**settings)
        elif settings:
            definition = update_wrapper(partial(definition, **settings), definition)
    if not callable(definition):
        raise ConfigError(f"{name} is not callable. A plug-in takes a list of texts and returns a matrix.")
    return definition


@contextmanager
def translate_plugin_errors(name: str, stage: str) -> Iterator[None]:
    """Convert an exception of the plug-in `name` to a ConfigError with the `stage`, file and line."""
    try:
        yield
    except NodeloreError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = redact_secrets(str(error))
        raise ConfigError(
            f"The featurizer {name} failed {stage}: {type(error).__name__}: {message} "
            f"({frame.filename}, line {frame.lineno})"
        ) from (error if message == str(error) else None)
