"""The code and hosts that a saved run may use. A run directory is untrusted input, so nothing is allowed by default."""

from collections.abc import Collection
from typing import Any

from nodelore.pipeline.errors import ConfigError


def get_import_path(value: Any) -> str:
    """Return `module:name` for a function or class, or for an instance's class."""
    definition = value if hasattr(value, "__qualname__") else type(value)
    return f"{definition.__module__}:{definition.__qualname__}"


class Allowlist:
    """The user's `allow` argument: plug-in and model names, endpoint URLs, and Python objects."""

    def __init__(self, allow: Collection[Any]) -> None:
        items = [allow] if isinstance(allow, str) or callable(allow) else list(allow)
        self._names = {item.rstrip("/") for item in items if isinstance(item, str)}
        self._unassigned_objects = [item for item in items if not isinstance(item, str)]
        self._assigned_objects: dict[str, Any] = {}

    def require_name(self, name: str, action: str) -> None:
        """Raise a ConfigError unless `name` is allowed. `action` states what the run would do with it."""
        if name not in self._names:
            raise ConfigError(
                f'This run would {action}. If you trust that, pass --allow "{name}", or allow=["{name}"] in Python.'
            )

    def assign_object(self, import_path: str, plugin_type: str) -> Any:
        """Return the allowed object with `import_path` for the plug-in `plugin_type`, or None.

        Objects with the same import path, such as lambdas, are assigned to plug-ins in order.
        """
        if plugin_type not in self._assigned_objects:
            paths = list(map(get_import_path, self._unassigned_objects))
            self._assigned_objects[plugin_type] = (
                self._unassigned_objects.pop(paths.index(import_path)) if import_path in paths else None
            )
        return self._assigned_objects[plugin_type]
