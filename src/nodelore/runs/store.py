"""RunStore: consistent reads, atomic saves and rollback of a run directory, on local or remote storage."""

import json
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from safetensors import SafetensorError

from nodelore.pipeline import storage
from nodelore.pipeline.errors import ConfigError, DataError, NodeloreError
from nodelore.pipeline.paths import is_remote
from nodelore.runs.local_saves import LocalSaves, Pointer
from nodelore.runs.remote_saves import SaveLog
from nodelore.runs.versions import MARKER_FILE

FORMAT_VERSION = 1
_METADATA = {"format": FORMAT_VERSION}
_REQUIRED_KEYS = {
    "network.json": ("model", "task", "inputs", "classes"),
    "metrics.json": ("metric", "val", "test", "others", "graphs"),
    "features.json": ("encoded", "cached"),
    "report.json": ("provenance", "graphs"),
    "comparison.json": ("groups", "failed"),
}


class ConcurrentSaveError(storage.StorageError):
    """A save replaced files of a snapshot. Reading again succeeds."""


def write_json(value: Any, path: Path) -> None:
    """Write `value` to `path` atomically, as indented JSON."""
    storage.write_atomically(path, f"{json.dumps(value, indent=2)}\n".encode())


def read_json(path: Path) -> Any:
    """Read a run's JSON file. A missing or invalid file raises DataError."""
    try:
        content = json.loads(storage.read_bytes(path))
        for key in _REQUIRED_KEYS.get(path.name, ()):
            if not isinstance(content, dict) or key not in content:
                raise ValueError(f'it has no key "{key}"')
        return content
    except storage.StorageError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is missing or damaged ({error}). Restore the run, or train again.") from None


@contextmanager
def translate_parse_errors(location: Path | str, *error_types: type[Exception]) -> Iterator[None]:
    """Convert the errors that malformed files of the run at `location` cause, and `error_types`, to DataError."""
    error_types += ValueError, LookupError, TypeError, AttributeError, SafetensorError
    try:
        yield
    except NodeloreError:
        raise
    except error_types as error:
        raise DataError(
            f"{location} is incomplete or damaged: {type(error).__name__}: {error}. Restore it, or train again."
        ) from error


@dataclass(frozen=True)
class RunStore(ABC):
    """The storage of one run. Callers read and write only the local directories that it yields."""

    directory: Path

    @property
    def checkpoint_directory(self) -> Path:
        """A sibling of the run directory, since that exists only after a complete save."""
        return _get_sibling(self.directory, "checkpoints")

    @abstractmethod
    def open_snapshot(self, *names: str) -> AbstractContextManager[Path]:
        """Yield a local directory that holds at least the named files and directories, all from complete saves."""

    @abstractmethod
    def stage_save(self) -> AbstractContextManager[Path]:
        """Yield an empty local directory, whose entries replace those of the run atomically if the block succeeds.

        Entries that the block does not write, such as the user's notes, are preserved. A save that writes `model`
        creates a version, and keeps the last `KEPT_VERSION_COUNT` replaced ones.
        """

    @abstractmethod
    def list_versions(self) -> list[str]:
        """Return the id of the current version and then those of the replaced ones, newest first."""

    def read_version_id(self) -> str | None:
        """Return the id of the current version, or None if there is no model. It reads no model file."""
        return next(iter(self.list_versions()), None)

    def has_model(self) -> bool:
        return self.read_version_id() is not None

    def roll_back(self) -> str:
        """Atomically restore the version that the current one replaced, and return its id."""
        storage.check_reachable(self.directory)
        if not self.has_model():
            raise DataError(f"{self.directory} holds no trained model. Give the `output` of `nodelore train`.")
        with self._lock_writers():
            if len(versions := self.list_versions()) < 2:
                raise DataError(f"{self.directory} has no earlier version to restore. Train again to replace it.")
            self._restore_previous_version()
        return versions[1]

    def _lock_writers(self) -> AbstractContextManager[object]:
        return nullcontext()

    @abstractmethod
    def _restore_previous_version(self) -> None:
        """Make the second of `list_versions` current, if its checksums are valid."""

    def check_writable(self) -> None:
        """Raise an error if a save would fail, or would overwrite something that is not a run."""
        directory = self.directory.resolve()
        storage.check_reachable(directory)
        names = {path.name for path in storage.list_directory(directory)}
        has_content = any(not name.endswith(storage.TEMPORARY_SUFFIX) for name in names)
        if MARKER_FILE not in names and (has_content or storage.is_file(directory)):
            raise ConfigError(f"{directory} exists and is not a nodelore run. Choose another `output`.")
        self._check_write_access(directory)

    @abstractmethod
    def _check_write_access(self, directory: Path) -> None:
        """Raise an error if the resolved `directory` cannot be created or replaced."""


class LocalRunStore(RunStore):
    """Writers go through `LocalSaves`, under a lock. Readers need no lock or write access."""

    @property
    def _saves(self) -> LocalSaves:
        return LocalSaves(self.directory.resolve(), _METADATA)

    @contextmanager
    def open_snapshot(self, *names: str) -> Iterator[Path]:
        _check_format(self.directory)
        if self._saves.read_pointer().pending:  # A save is moving its entries, or was killed there.
            with suppress(OSError), self._lock_writers():
                pass
        pointer = self._saves.read_pointer()
        try:
            if pointer.pending:
                with storage.open_staging_path(self.directory.resolve()) as view:
                    view.mkdir()
                    self._saves.link_entries(view)
                    yield view
            else:
                yield self.directory
        except Exception:
            self._check_unchanged(pointer)  # A concurrent save makes valid files look damaged.
            raise
        self._check_unchanged(pointer)

    @contextmanager
    def stage_save(self) -> Iterator[Path]:
        self.check_writable()
        with self._lock_writers(), _translate_write_errors(self.directory):
            shutil.rmtree(staging_directory := _get_sibling(self.directory, "new"), ignore_errors=True)
            try:
                staging_directory.mkdir()
                yield staging_directory
                self._saves.commit_save(staging_directory)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)

    def list_versions(self) -> list[str]:
        return self._saves.list_versions()

    def _restore_previous_version(self) -> None:
        with _translate_write_errors(self.directory):
            self._saves.roll_back()

    @contextmanager
    def _lock_writers(self) -> Iterator[None]:
        with FileLock(_get_sibling(self.directory, "lock")):
            self._saves.complete_pending_save()
            yield

    def _check_unchanged(self, pointer: Pointer) -> None:
        if self._saves.read_pointer() != pointer:
            raise ConcurrentSaveError(f"{self.directory} was saved again while it was being read. Try again.")

    def _check_write_access(self, directory: Path) -> None:
        if directory.is_mount():
            raise ConfigError(
                f"{directory} is a mount point, which cannot be replaced. Set `output` to a subdirectory."
            )
        parent = next(parent for parent in directory.parents if parent.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise ConfigError(
                f"Cannot create {directory}: {parent} is not a writable directory. Choose another `output`."
            )


class RemoteRunStore(RunStore):
    """Remote storage has no locks or directory renames, so reads and saves go through a `SaveLog`."""

    @contextmanager
    def open_snapshot(self, *names: str) -> Iterator[Path]:
        storage.check_reachable(self.directory)
        with storage.open_staging_path(self.directory) as snapshot:
            SaveLog(self.directory).download_entries(names, snapshot)
            _check_format(snapshot)
            yield snapshot

    @contextmanager
    def stage_save(self) -> Iterator[Path]:
        self.check_writable()
        with storage.open_scratch_directory() as staging_directory:
            with _translate_write_errors(staging_directory, "NODELORE_SCRATCH"):
                yield staging_directory
            SaveLog(self.directory.resolve()).append_save(staging_directory, _METADATA)

    def list_versions(self) -> list[str]:
        return SaveLog(self.directory.resolve()).list_versions()

    def _restore_previous_version(self) -> None:
        SaveLog(self.directory.resolve()).roll_back(_METADATA)

    def _check_write_access(self, directory: Path) -> None:
        if directory == directory.parent:
            raise ConfigError(f"{directory} is a whole bucket or server. Set `output` to a subdirectory.")
        storage.write_atomically(probe := directory / f".{uuid.uuid4().hex}{storage.TEMPORARY_SUFFIX}", b"")
        storage.remove_path(probe)


def open_store(run_directory: Path) -> RunStore:
    """Return the store for a local path or a URL. The directory need not exist."""
    return RemoteRunStore(run_directory) if is_remote(run_directory) else LocalRunStore(run_directory)


def _check_format(directory: Path) -> None:
    if not (directory / MARKER_FILE).is_file():
        raise DataError(
            f"{directory} is not a run directory: it has no {MARKER_FILE}. Give the `output` of `nodelore train`."
        )
    marker = read_json(directory / MARKER_FILE)
    if (version := marker.get("format") if isinstance(marker, dict) else None) != FORMAT_VERSION:
        raise DataError(
            f"{directory} is in run format {version}, and this nodelore reads format {FORMAT_VERSION}. "
            "Use the version that saved it, or train again."
        )


def _get_sibling(directory: Path, suffix: str) -> Path:
    directory = directory.resolve()
    return directory.with_name(f".{directory.name}.{suffix}")


@contextmanager
def _translate_write_errors(directory: Path, setting: str = "`output`") -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise storage.StorageError(
            f"Cannot save {directory}: {error}. Free space, or set another {setting}."
        ) from error
