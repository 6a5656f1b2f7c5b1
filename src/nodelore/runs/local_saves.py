"""Atomic, versioned saves on local disk.

The current version is at the documented paths, and each replaced one is a complete run in `.versions/ID/`. The marker
file is the pointer. A save or rollback puts its entries under `.versions/`, commits by replacing the marker with one
that names them as `pending`, and then moves them to the documented paths. After a kill, the next reader or writer
completes those moves.
"""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from nodelore.pipeline import storage
from nodelore.pipeline.errors import DataError
from nodelore.runs.versions import (
    KEPT_VERSION_COUNT,
    MARKER_FILE,
    MODEL_DIRECTORY,
    UNVERSIONED_ID,
    create_version_id,
    verify_checksums,
)

_Id = Annotated[str, Field(pattern=r"^\w+$")]  # A run is untrusted, and an id is a path component.


class Pointer(BaseModel, frozen=True, defer_build=True):
    """The keys of the marker file besides `format`.

    Attributes:
        version: The id of the current model.
        previous: The ids of the replaced versions, newest first.
        save: The id of the last save or rollback, by which a reader detects a concurrent one.
        pending: The subdirectory of `.versions` whose entries are committed but not yet all moved.
    """

    version: _Id = UNVERSIONED_ID
    previous: tuple[_Id, ...] = ()
    save: _Id | None = None
    pending: _Id | None = None


class LocalSaves:
    """The saves of the run in the resolved `directory`, whose marker file also holds `metadata`.

    The caller of a method that writes must hold the run's lock.
    """

    def __init__(self, directory: Path, metadata: Mapping[str, Any]) -> None:
        self._directory, self._versions, self._metadata = directory, directory / ".versions", metadata

    def read_pointer(self) -> Pointer:
        """Return the pointer. A missing or invalid marker has no versions, so that training can replace the run."""
        try:
            return Pointer.model_validate_json((self._directory / MARKER_FILE).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return Pointer()

    def list_versions(self) -> list[str]:
        """Return the ids of the current version and of the replaced ones that exist, newest first."""
        pointer = self.read_pointer()
        is_pending = pointer.pending and self._has_model(self._versions / pointer.pending)
        if is_pending or self._has_model(self._directory):
            return [pointer.version, *self._list_previous_versions(pointer)]
        return [] if pointer == self.read_pointer() else self.list_versions()

    def commit_save(self, staging_directory: Path) -> None:
        """Replace the run's entries with those of `staging_directory`, which is on the same file system."""
        pointer, save_id = self.read_pointer(), create_version_id()
        _sync_files(staging_directory)
        if not (self._directory / MARKER_FILE).exists() and self._directory.exists():
            self._write_pointer(self._directory, pointer)  # Otherwise a kill would leave a directory that is refused.
        if self._has_model(staging_directory):
            previous = self._list_previous_versions(pointer)
            if self._has_model(self._directory):
                self._archive_version(pointer.version, staging_directory)
                previous = [pointer.version, *(name for name in previous if name != pointer.version)]
            pointer = Pointer(version=save_id, previous=tuple(previous[:KEPT_VERSION_COUNT]))
        pointer = pointer.model_copy(update={"save": save_id})
        if not self._directory.exists():
            self._write_pointer(staging_directory, pointer)
            staging_directory.rename(self._directory)
            return
        self._versions.mkdir(exist_ok=True)
        staging_directory.rename(self._versions / save_id)
        self._write_pointer(self._directory, pointer.model_copy(update={"pending": save_id}))
        self.complete_pending_save()
        for path in self._versions.iterdir():
            if path.name not in pointer.previous:
                shutil.rmtree(path, ignore_errors=True)
        if not any(self._versions.iterdir()):
            self._versions.rmdir()

    def roll_back(self) -> None:
        """Make the second of `list_versions` current. The first stays in `.versions` until the next save."""
        current, restored, *previous = self.list_versions()
        verify_checksums(self._versions / restored / MODEL_DIRECTORY)
        self._archive_version(current, self._versions / restored)
        pointer = Pointer(version=restored, previous=tuple(previous), save=create_version_id(), pending=restored)
        self._write_pointer(self._directory, pointer)
        self.complete_pending_save()

    def complete_pending_save(self) -> None:
        """Move the committed entries to the documented paths. Repeating this after a kill at any point is safe."""
        if not (pointer := self.read_pointer()).pending:
            return
        for entry in self._list_pending_entries(pointer):
            destination = self._directory / entry.name
            if entry.is_dir() or destination.is_dir():  # A rename replaces only a file atomically.
                destination.unlink() if destination.is_symlink() else storage.remove_path(destination)
            entry.replace(destination)
        self._write_pointer(self._directory, pointer.model_copy(update={"pending": None}))
        shutil.rmtree(self._versions / pointer.pending, ignore_errors=True)

    def link_entries(self, view_directory: Path) -> None:
        """Fill `view_directory` with symlinks to the current entries, without writing to the run."""
        paths = [*self._directory.iterdir(), *self._list_pending_entries(self.read_pointer())]
        for name, path in {path.name: path for path in paths if path.name != MARKER_FILE}.items():
            (view_directory / name).symlink_to(path)
        self._write_pointer(view_directory, Pointer())

    def _list_previous_versions(self, pointer: Pointer) -> list[str]:
        return [name for name in pointer.previous if self._has_model(self._versions / name)]

    def _list_pending_entries(self, pointer: Pointer) -> list[Path]:
        if not pointer.pending:
            return []
        if (source := self._versions / pointer.pending).resolve() != source:
            raise DataError(f"{source} is behind a symlink. Replace the symlink with the directory.")
        return sorted(path for path in source.glob("*") if path.name != MARKER_FILE)

    def _archive_version(self, version_id: str, replacement_directory: Path) -> None:
        """Copy the entries that those of `replacement_directory` will replace to `.versions/version_id`."""
        storage.remove_path(archive := self._versions / version_id)
        archive.mkdir(parents=True)
        for path in (self._directory / entry.name for entry in replacement_directory.iterdir()):
            if path.exists():
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, archive / path.name)
        _sync_files(archive)
        self._write_pointer(archive, Pointer(version=version_id))

    def _write_pointer(self, directory: Path, pointer: Pointer) -> None:
        content = {**self._metadata, **pointer.model_dump(exclude_defaults=True)}
        storage.write_atomically(directory / MARKER_FILE, f"{json.dumps(content, indent=2)}\n".encode())

    @staticmethod
    def _has_model(directory: Path) -> bool:
        return (directory / MODEL_DIRECTORY).is_dir()


def _sync_files(directory: Path) -> None:
    """Flush the files under `directory`, so that after a power failure the pointer names only complete ones."""
    for path in filter(Path.is_file, directory.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
