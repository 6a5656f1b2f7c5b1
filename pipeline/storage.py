"""File operations on local disk and on any fsspec file system.

Use this module instead of the methods of a remote path: `UPath.mkdir` would create a mistyped bucket, an object store
has no rename, and on SFTP they would open a second connection.
"""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import IO, Any

from nodelore.pipeline.errors import ConfigError, NodeloreError
from nodelore.pipeline.filesystems import StorageError as StorageError
from nodelore.pipeline.filesystems import open_filesystem
from nodelore.pipeline.paths import HUB_PREFIX, is_object_store, is_remote, is_sftp, is_url, to_path

TEMPORARY_SUFFIX = ".unfinished"


def check_reachable(directory: Path) -> None:
    """Validate the client library, server, credentials and bucket of a remote `directory`, which need not exist."""
    with open_filesystem(directory) as filesystem:
        if filesystem and not list_directory(directory) and is_object_store(directory):
            try:
                with suppress(PermissionError):  # Permissions may cover only this prefix.
                    filesystem.info(directory.drive)
            except FileNotFoundError:
                raise ConfigError(
                    f'{directory}: there is no bucket "{directory.drive}". Check the name, or create the bucket.'
                ) from None


def list_directory(directory: Path) -> dict[Path, int]:
    """Return the direct children of `directory`, sorted, with their sizes in bytes. Empty if it does not exist."""
    sizes = {}
    with suppress(FileNotFoundError, NotADirectoryError), open_filesystem(directory) as filesystem:
        if filesystem:
            filesystem.invalidate_cache(prefix := _get_key(directory))
            entries = {entry["name"].rstrip("/"): entry["size"] or 0 for entry in filesystem.ls(prefix, detail=True)}
            sizes = {directory / key.rpartition("/")[2]: size for key, size in entries.items() if key != prefix}
        else:
            for path in directory.iterdir():
                with suppress(FileNotFoundError):
                    sizes[path] = path.stat().st_size
    return dict(sorted(sizes.items()))


def is_file(path: Path) -> bool:
    with open_filesystem(path) as filesystem:
        return filesystem.isfile(_get_key(path)) if filesystem else path.is_file()


def is_directory(path: Path) -> bool:
    with open_filesystem(path) as filesystem:
        return filesystem.isdir(_get_key(path)) if filesystem else path.is_dir()


def get_modified_time(path: Path) -> float:
    """Return the mtime of `path`, or the current time if the storage has none, so that it is never pruned by age."""
    with open_filesystem(path) as filesystem:
        if filesystem and is_sftp(path):  # `stat` would use a second connection, which is never reopened.
            return filesystem.modified(_get_key(path)).timestamp()
        return path.stat().st_mtime or time.time()


def read_bytes(path: Path) -> bytes:
    with open_filesystem(path) as filesystem:
        return filesystem.cat_file(_get_key(path)) if filesystem else path.read_bytes()


@contextmanager
def open_random_access(path: Path) -> Iterator[IO[bytes] | Path]:
    """Yield a pyarrow source that fetches only the requested byte ranges of `path`."""
    with open_filesystem(path) as filesystem:
        if not filesystem:
            yield path
            return
        with filesystem.open(_get_key(path), "rb", cache_type="none") as file:
            yield file


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Replace `path` with `content`. Readers see either the old file or the complete new one."""
    with open_atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def open_atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary local path whose file atomically replaces `path` if the block succeeds."""
    if is_remote(path):
        with open_scratch_directory() as directory:
            yield directory / path.name
            upload_file(directory / path.name, path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _make_temporary_path(path)
    try:
        yield temporary_path
        with temporary_path.open("ab") as file:
            os.fsync(file.fileno())  # Otherwise a power failure could lose both the old file and the new one.
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def upload_file(local_path: Path, remote_path: Path) -> None:
    """Copy `local_path` to `remote_path` atomically."""
    with open_filesystem(remote_path) as filesystem:
        if is_object_store(remote_path):  # A PUT is already atomic.
            filesystem.put_file(str(local_path), _get_key(remote_path))
        else:
            try:
                filesystem.makedirs(_get_key(remote_path.parent), exist_ok=True)
            except OSError:  # SFTP checks and then creates, so it fails if another job creates the same directory.
                filesystem.makedirs(_get_key(remote_path.parent), exist_ok=True)
            filesystem.put_file(str(local_path), temporary_key := _get_key(_make_temporary_path(remote_path)))
            filesystem.mv(temporary_key, _get_key(remote_path))


def copy_file(source: Path, destination: Path) -> None:
    """Copy `source` to `destination` on the same remote storage. An object store copies on the server."""
    if not is_object_store(destination):
        with open_atomic_path(destination) as temporary_path:
            return download_file(source, temporary_path)
    with open_filesystem(destination) as filesystem:
        filesystem.cp_file(_get_key(source), _get_key(destination))


def download_file(remote_path: Path, local_path: Path) -> None:
    """Copy `remote_path` to `local_path`, creating its parent directories."""
    local_path.parent.mkdir(parents=True, exist_ok=True)
    with open_filesystem(remote_path) as filesystem:
        filesystem.get_file(_get_key(remote_path), str(local_path))


def list_files(directory: Path, subpath: str = "") -> list[str]:
    """List the files at or under `subpath` of a remote `directory`, recursively and relative to `directory`."""
    with open_filesystem(directory) as filesystem:
        filesystem.invalidate_cache(prefix := _get_key(directory))
        names = (key.removeprefix(prefix).lstrip("/") for key in filesystem.find(_get_key(directory / subpath)))
        return [name for name in names if not name.endswith("/") and is_safe_relative_path(name)]


def is_safe_relative_path(name: str) -> bool:
    """Return whether `name` cannot escape its directory. Object keys are arbitrary, untrusted strings."""
    return not name.startswith("/") and ".." not in name.replace("\\", "/").split("/")


def remove_path(path: Path) -> None:
    """Delete a file, or a directory recursively. A missing `path` is not an error."""
    with suppress(FileNotFoundError), open_filesystem(path) as filesystem:
        if not filesystem:
            return shutil.rmtree(path) if path.is_dir() else path.unlink()
        # filesystem.rm would interpret brackets in a name as a glob pattern.
        if not filesystem.isdir(root := _get_key(path)):  # The result of `find` for a file differs between clients.
            return filesystem.rm_file(root)
        entries = filesystem.find(root, withdirs=not is_object_store(path), detail=True)
        for key in sorted(entries, reverse=True):
            with suppress(FileNotFoundError):
                filesystem.rmdir(key) if entries[key]["type"] == "directory" else filesystem.rm_file(key)


@contextmanager
def open_scratch_directory() -> Iterator[Path]:
    """Yield a temporary local directory under `get_scratch_root()`."""
    with TemporaryDirectory(prefix="nodelore-", dir=get_scratch_root(), ignore_cleanup_errors=True) as directory:
        yield Path(directory)


@contextmanager
def open_staging_path(remote_path: Path) -> Iterator[Path]:
    """Yield a temporary local path for a copy of `remote_path`. Errors raised in the block name `remote_path`."""
    with open_scratch_directory() as directory:
        local_path = directory / (remote_path.name or "copy")
        try:
            yield local_path
        except NodeloreError as error:
            error.args = (str(error).replace(str(local_path), str(remote_path)),)
            raise


@contextmanager
def open_local_copy(source: Any) -> Iterator[Any]:
    """Yield a temporary local copy if `source` is the URL of a file or directory, or else `source` unchanged."""
    if not is_url(source) or source.startswith(HUB_PREFIX):  # Hub datasets have a dedicated reader.
        yield source
        return
    if not is_remote(path := to_path(source)):
        yield path
        return
    with open_staging_path(path) as local_path:
        with open_filesystem(path) as filesystem:
            names = [""] if filesystem.isfile(_get_key(path)) else list_files(path)
        if not names:
            check_reachable(path)
            raise ConfigError(f"{path} does not exist. Use the URL of a file or of a non-empty directory.")
        for name in names:
            download_file(path / name, local_path / name)
        yield local_path


def get_scratch_root() -> str:
    """Return NODELORE_SCRATCH, or else /var/tmp: /tmp may be in memory, and a home directory may be remote."""
    default = "/var/tmp" if os.access("/var/tmp", os.W_OK) else gettempdir()
    return str(Path(os.environ.get("NODELORE_SCRATCH") or default).expanduser())


def _make_temporary_path(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")


def _get_key(path: Any) -> str:
    return str(path.path).rstrip("/")
