"""Parsing of local paths and URLs. This module performs no remote I/O; `storage` does.

A URL becomes a `UPath`, which has the methods of a Path and is typed as one, but which libraries cannot open by name.
"""

import re
from pathlib import Path
from typing import Any

from nodelore.pipeline.errors import ConfigError

HUB_PREFIX = "hf:"

_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+://")
_SINGLE_SLASH_URL = re.compile(r"[a-z][a-z0-9]+:/")
_CREDENTIALS = re.compile(r"://[^/@]*:(?!\d+/)[^@]*@|https?://[^/]*@|\?.*=")


def is_url(value: Any) -> bool:
    return isinstance(value, str) and bool(_URL.match(value))


def is_remote(path: Path) -> bool:
    return not isinstance(path, Path)


def is_object_store(path: Path) -> bool:
    from upath.implementations.cloud import CloudPath

    return isinstance(path, CloudPath)


def is_sftp(path: Path) -> bool:
    return getattr(path, "protocol", None) in ("sftp", "ssh")


def reject_url_credentials(url: str) -> str:
    """Return `url`, or raise `ConfigError` if it may contain a secret: URLs are saved in runs and logged."""
    if is_url(url) and _CREDENTIALS.search(url):
        raise ConfigError(
            f"A {url.partition('://')[0]}:// URL may contain a password or token, which would be saved and logged. "
            "Pass it to the storage client instead, for example with AWS_SECRET_ACCESS_KEY or ~/.config/fsspec/."
        )
    return url


def to_path(location: Path | str, base: Path | None = None) -> Path:
    """Convert `location` to a `UPath` if it is a URL, or else to a local path, resolved against `base` if set."""
    if isinstance(location, str):
        location = location.removeprefix("file://")
    if isinstance(location, Path) or (isinstance(location, str) and not is_url(location)):
        if _SINGLE_SLASH_URL.match(str(location)):
            raise ConfigError("A URL has two slashes, as in s3://bucket/x. pathlib.Path drops one, so pass a string.")
        path = Path(location).expanduser()
        return path if base is None else (base / path).resolve()

    from upath import UPath

    if "::" in (url := reject_url_credentials(str(location))).partition("://")[0]:
        raise ConfigError(f"{url} is a chained URL, which could serve stale files. Use only its last protocol.")
    try:
        remote: Any = UPath(url.rstrip("/") if isinstance(location, str) else location)
    except (ValueError, NotImplementedError, ImportError) as error:
        raise ConfigError(f"{url} is not a URL that fsspec supports ({error}). Write it like s3://bucket/x.") from None
    if is_sftp(remote):
        from fsspec.config import conf

        # fsspec accepts any unknown host key unless a policy is set.
        options = conf.get("sftp", {}) | conf.get("ssh", {}) | dict(remote.storage_options)
        return UPath(remote, host_key_policy=options.get("host_key_policy") or "reject")  # type: ignore[return-value]
    # A cached listing would hide files that other machines have written since.
    return UPath(remote, use_listings_cache=False) if is_object_store(remote) else remote  # type: ignore[return-value]


def format_path(path: Path) -> str:
    """Return the string that `to_path` converts back to `path`. `str(path)` omits the host of a file server."""
    options = getattr(path, "storage_options", {})
    if "host" not in options:
        return str(path)
    user, port = options.get("username") or options.get("user"), options.get("port")
    authority = f"{user}@" * bool(user) + options["host"] + f":{port}" * bool(port)
    return str(path).replace("://", f"://{authority}", 1)


def to_absolute_location(location: Path | str, base: Path | str) -> str:
    """Join a local `location` to `base` without resolving symlinks. A URL or Hub dataset name is unchanged."""
    if is_url(location) or str(location).startswith(HUB_PREFIX):
        return reject_url_credentials(str(location))
    return str(Path(base, Path(location).expanduser()).absolute())
