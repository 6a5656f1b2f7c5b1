"""The fsspec client of a remote path, with its timeouts, and the translation of its errors."""

import atexit
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from nodelore.pipeline.errors import ConfigError, NodeloreError
from nodelore.pipeline.paths import format_path, is_remote, is_sftp
from nodelore.pipeline.sftp import open_sftp_filesystem

IDLE_TIMEOUT_SECONDS = 120.0
"""How long a web or SFTP server may send nothing. A transfer that makes progress has no time limit."""


class StorageError(NodeloreError, OSError):
    """Remote storage rejected a request or did not respond."""


@contextmanager
def open_filesystem(path: Path) -> Iterator[Any]:
    """Yield the fsspec file system of a remote `path`, or None for a local one.

    Raises:
        ConfigError: If the protocol's client library is not installed, or an SFTP server cannot be verified.
        StorageError: For any other client error in the block, except `FileNotFoundError`.
    """
    if not is_remote(path):
        yield None
        return
    try:
        with _open_client(path) as filesystem:
            yield filesystem
    except (NodeloreError, FileNotFoundError):
        raise
    except ImportError as error:
        from fsspec.registry import known_implementations

        module = known_implementations[path.protocol]["class"].partition(".")[0]  # type: ignore[attr-defined]
        package = "paramiko" if is_sftp(path) else module
        hint = error if package == "fsspec" else f"Install it: pip install {package}"
        raise ConfigError(f"{format_path(path)} requires a library that is not installed. {hint}") from None
    except TimeoutError as error:
        raise StorageError(
            f"Cannot use {format_path(path)}: the connection timed out while waiting for the server. "
            "Check the server and your network."
        ) from error
    except Exception as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise StorageError(
            f"Cannot use {format_path(path)}: {cause}. Check the address and your credentials."
        ) from error


def _open_client(path: Any) -> AbstractContextManager[Any]:
    if is_sftp(path):
        return open_sftp_filesystem(path.storage_options, IDLE_TIMEOUT_SECONDS)
    if path.protocol in ("az", "abfs", "abfss"):
        _close_before_exit(path.fs)
    return nullcontext(_build_http_filesystem(path) if path.protocol in ("http", "https") else path.fs)


@cache
def _close_before_exit(filesystem: Any) -> None:
    """Run adlfs's finalizers before fsspec stops its event loop at exit. Afterwards they would print tracebacks."""
    for reference in weakref.getweakrefs(filesystem):
        if isinstance(finalizer := reference.__callback__, weakref.finalize):
            atexit.register(finalizer)


def _build_http_filesystem(path: Any) -> Any:
    """Replace aiohttp's default timeout, which limits a whole download to 300 s. fsspec's config takes precedence."""
    from aiohttp import ClientTimeout
    from fsspec.config import apply_config
    from fsspec.implementations.http import HTTPFileSystem

    options = apply_config(HTTPFileSystem, dict(path.storage_options))
    timeout = ClientTimeout(total=None, sock_connect=IDLE_TIMEOUT_SECONDS, sock_read=IDLE_TIMEOUT_SECONDS)
    return HTTPFileSystem(**options | {"client_kwargs": {"timeout": timeout} | (options.get("client_kwargs") or {})})
