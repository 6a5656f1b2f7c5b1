"""The parts of a plug-in's cache key: its declared fingerprint and the digest of its source code."""

import inspect
from contextlib import suppress
from functools import cache
from typing import Any

from nodelore.pipeline.cache.store import compute_digest
from nodelore.pipeline.errors import ConfigError


def get_fingerprint(name: str, plugin: Any) -> str | None:
    """Return the `fingerprint` attribute of `plugin`, or None if it has none. Errors show `name`."""
    if not isinstance(fingerprint := getattr(plugin, "fingerprint", None), str | None):
        raise ConfigError(f"The `fingerprint` of {name} must be a string, got {type(fingerprint).__name__}.")
    return fingerprint


def compute_code_digest(plugin: Any) -> str:
    """Hash the module that defines `plugin`, so that an edit without a new fingerprint also invalidates the cache."""
    plugin = inspect.unwrap(plugin)
    definition: Any = getattr(plugin, "__func__", plugin) if inspect.isroutine(plugin) else type(plugin)
    return _hash_source(definition)


@cache  # The source is read once, like the loaded code: a later edit of the file must not change the digest.
def _hash_source(definition: Any) -> str:
    module = inspect.getmodule(definition)
    with suppress(OSError, TypeError):
        return compute_digest(
            inspect.getsource(definition if module is None or module.__name__ == "__main__" else module)
        )
    return ""
