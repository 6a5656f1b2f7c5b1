"""Secrets in a plug-in's settings. The settings hold only references of the form `${VARIABLE}`."""

import os
import re
from collections.abc import Mapping
from typing import Any

from nodelore.pipeline.errors import ConfigError

_SECRET_NAME = re.compile(
    r"(api|access|secret|private|auth|license|subscription)[_-]?key$|(^|api|access|auth|hf|bearer|session)[_-]?token$"
    r"|(secret|password|passwd|passphrase|credentials?|authorization)$|^auth$",
    re.IGNORECASE,
)
_AMBIGUOUS_NAME = re.compile(r"(key|token)s?$", re.IGNORECASE)
"""Such as `sort_key` or `pad_token`: a secret only if the value matches `_GENERATED_VALUE`."""
_GENERATED_VALUE = re.compile(r"(?=.*\d)[\w+/=.-]{16,}")
_EMBEDDED_SECRET = re.compile(r"(://[^/:@\s]*:|[?&][\w-]*(?:key|token|secret|password|sig)=|^Bearer )([^@&\s]+)")
_REFERENCE = re.compile(r"\$\{([A-Z_][A-Z0-9_]*)\}")
_VARIABLE_PREFIX = "NODELORE_"

_process_secrets: dict[str, str] = {}
"""The secrets that this process has read, by variable. A saved run uses them if the environment has none."""


def extract_secrets(plugin_type: str, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the `settings` of `plugin_type` with each secret replaced by a reference, and the secrets by variable."""
    secrets: dict[str, str] = {}

    def store_secret(secret: str, *keys: str) -> str:
        if _REFERENCE.search(secret):
            return secret
        variable = _VARIABLE_PREFIX + re.sub(
            r"[^A-Z0-9]+", "_", "_".join([plugin_type.partition("@")[0], *keys]).upper()
        )
        while variable in secrets:
            variable += "_"
        secrets[variable] = secret
        return f"${{{variable}}}"

    def replace_secrets(value: Any, keys: tuple[str, ...], name: str) -> Any:
        if isinstance(value, Mapping):
            return {key: replace_secrets(item, (*keys, str(key)), str(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [replace_secrets(item, (*keys, str(index)), name) for index, item in enumerate(value)]
        if not isinstance(value, str) or not value or name == "api_key_secret":  # That is the name of a block.
            return value
        if _SECRET_NAME.search(name) or (_AMBIGUOUS_NAME.search(name) and _GENERATED_VALUE.fullmatch(value)):
            return store_secret(value, *keys)
        return _EMBEDDED_SECRET.sub(
            lambda match: match[0] if _is_port(value, match) else match[1] + store_secret(match[2], *keys), value
        )

    redacted = replace_secrets(settings, (), "")
    _process_secrets.update(secrets)
    return redacted, secrets


def insert_secrets(value: Any, secrets: Mapping[str, str], name: str = "") -> Any:
    """Resolve the references in the setting `name` with `value`, from `secrets` or else the environment."""

    def read_secret(match: re.Match[str]) -> str:
        variable = match[1]
        if not (variable.startswith(_VARIABLE_PREFIX) or _SECRET_NAME.search(name) or _AMBIGUOUS_NAME.search(name)):
            return match[0]  # Such as a placeholder in the plug-in's own template.
        if not (secret := secrets.get(variable) or os.environ.get(variable) or _process_secrets.get(variable)):
            raise ConfigError(f"The plug-in setting {name} is a secret. Set the environment variable {variable} to it.")
        _process_secrets[variable] = secret
        return secret

    if isinstance(value, dict):
        return {key: insert_secrets(item, secrets, key) for key, item in value.items()}
    if isinstance(value, list):
        return [insert_secrets(item, secrets, name) for item in value]
    return _REFERENCE.sub(read_secret, value) if isinstance(value, str) else value


def redact_secrets(text: str) -> str:
    """Replace each secret of this process in `text` with its reference."""
    for variable, secret in _process_secrets.items():
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", f"${{{variable}}}", text)
    return text


def redact_features(value: Any) -> Any:
    """Return `value`, an unvalidated `features` section or part of one, with references for its plug-ins' secrets."""
    if isinstance(value, list):
        return list(map(redact_features, value))
    if not isinstance(value, dict):
        return value
    if isinstance(plugin_type := value.get("type"), str):
        return extract_secrets(plugin_type, value)[0]
    return {key: redact_features(item) for key, item in value.items()}


def reject_secrets(changes: Mapping[str, Any]) -> None:
    """Raise `ConfigError` if `changes`, by dotted key, hold a plug-in's secret. They are stored as they are."""
    for key, value in changes.items():
        if key.startswith("features") and extract_secrets("", {key.rpartition(".")[2]: value})[1]:
            raise ConfigError(f"{key} holds a secret, which would be stored. Write it as '${{VARIABLE}}' instead.")


def _is_port(value: str, match: re.Match[str]) -> bool:
    return match[1].startswith("://") and not value.startswith("@", match.end())
