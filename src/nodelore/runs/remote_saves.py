"""Atomic saves on remote storage, which has no locks or directory renames.

Each save uploads to a new directory under `.saves/`, and is committed when its manifest (the list of its files)
appears beside it. A top-level entry of the run, such as `model` or `metrics.json`, comes from the last save that
has it. No save modifies another's files, so nodelore always reads a consistent run. The entries are then copied to
their documented paths, for other programs. The saves that have a model are the versions, and a rollback deletes the
manifest of the last one.
"""

import json
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from nodelore.pipeline import storage
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.paths import format_path
from nodelore.runs.versions import (
    KEPT_VERSION_COUNT,
    MARKER_FILE,
    MODEL_DIRECTORY,
    UNVERSIONED_ID,
    create_version_id,
    verify_checksums,
)

_ABANDONED_SAVE_SECONDS = 86_400


class _Entry(NamedTuple):
    save_id: str
    files: list[str]


class SaveLog:
    """The committed saves of the run in a remote `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._saves, self._marker = directory, directory / ".saves", directory / MARKER_FILE

    def append_save(self, staging_directory: Path, metadata: Mapping[str, Any]) -> None:
        """Commit the files of the local `staging_directory`, and write `metadata` to the marker file."""
        earlier_manifests = self._list_manifests()
        if (copied := self._read_copied()) is None:
            for manifest in earlier_manifests:  # Another program has uploaded a run since those saves.
                storage.remove_path(manifest)
            self._write_marker(metadata, copied := {})
        paths = filter(Path.is_file, staging_directory.rglob("*"))
        files = sorted(path.relative_to(staging_directory).as_posix() for path in paths)
        if (staging_directory / MODEL_DIRECTORY).is_dir():
            self._archive_uploaded_version([path.name for path in staging_directory.iterdir()])
        save_id = create_version_id()
        for file in files:
            storage.upload_file(staging_directory / file, self._saves / save_id / file)
        sequence_number = 1 + max((int(path.name.partition("-")[0]) for path in self._list_manifests()), default=0)
        self._write_manifest(sequence_number, save_id, files)
        self._copy_entries(metadata, copied)
        self._prune_saves()

    def list_versions(self) -> list[str]:
        """Return the ids of the saves that have a model, newest first."""
        if self._read_copied() is not None and (manifests := self._list_version_manifests()):
            return [_parse_save_id(manifest) for manifest in manifests]
        return [UNVERSIONED_ID] if storage.list_directory(self._directory / MODEL_DIRECTORY) else []

    def roll_back(self, metadata: Mapping[str, Any]) -> None:
        """Make the second of `list_versions` current, and write `metadata` to the marker file."""
        current, restored, *_ = self._list_version_manifests()
        with storage.open_local_copy(format_path(self._saves / _parse_save_id(restored) / MODEL_DIRECTORY)) as model:
            verify_checksums(model)
        storage.remove_path(current)
        self._copy_entries(metadata, {})

    def _archive_uploaded_version(self, names: Collection[str]) -> None:
        """If the model is only at its documented path, commit the entries `names` there as the earliest save."""
        if self._list_version_manifests() or not storage.list_directory(self._directory / MODEL_DIRECTORY):
            return
        files, save_id = (
            [file for name in names for file in storage.list_files(self._directory, name)],
            create_version_id(),
        )
        for file in files:
            storage.copy_file(self._directory / file, self._saves / save_id / file)
        self._write_manifest(0, save_id, files)

    def _write_manifest(self, sequence_number: int, save_id: str, files: list[str]) -> None:
        storage.write_atomically(self._saves / f"{sequence_number:09}-{save_id}.json", json.dumps(files).encode())

    def download_entries(self, names: Collection[str], local_directory: Path) -> None:
        """Download the marker file, and those files and directories in `names` that exist, to `local_directory`."""
        while True:
            entries = {} if self._read_copied() is None else self._read_entries()
            try:
                for name in (MARKER_FILE, *names):
                    if entry := entries.get(name.partition("/")[0]):
                        root = self._saves / entry.save_id
                        files = [file for file in entry.files if f"{file}/".startswith(f"{name}/")]
                    else:
                        root, files = self._directory, storage.list_files(self._directory, name)
                    for file in files:
                        storage.download_file(root / file, local_directory / file)
                # An entry that no save has was read from its documented path, which a first save may be writing.
                if entries.keys() >= {name.partition("/")[0] for name in names} or self._is_current(entries):
                    return
            except FileNotFoundError:
                if self._is_current(entries):
                    raise DataError(f"{self._directory} is missing files. Restore it, or train again.") from None
            for path in storage.list_directory(local_directory):
                storage.remove_path(path)

    def _copy_entries(self, metadata: Mapping[str, Any], copied: dict[str, str]) -> None:
        """Copy until the documented paths match the last save, so the slowest concurrent writer corrects them."""
        while stale := {name: e for name, e in self._read_entries().items() if copied.get(name) != e.save_id}:
            for name, entry in stale.items():
                with suppress(FileNotFoundError):  # A later save has replaced the entry.
                    for file in entry.files:
                        storage.copy_file(self._saves / entry.save_id / file, self._directory / file)
                    for file in set(storage.list_files(self._directory, name)) - set(entry.files):
                        storage.remove_path(self._directory / file)
                copied[name] = entry.save_id
            self._write_marker(metadata, copied)

    def _prune_saves(self) -> None:
        """Remove the saves that later ones have replaced, except the kept versions, and those never committed."""
        paths, manifests = storage.list_directory(self._saves), self._list_manifests()
        live_ids = {entry.save_id for entry in self._read_entries().values()}
        live_ids.update(map(_parse_save_id, self._list_version_manifests()[: 1 + KEPT_VERSION_COUNT]))
        for manifest in manifests[:-1]:  # The last manifest holds the sequence number.
            if (save_id := _parse_save_id(manifest)) not in live_ids:
                storage.remove_path(manifest)
                storage.remove_path(self._saves / save_id)
        for path in paths:
            timestamp = path.name.partition("_")[0]
            if (
                timestamp.isdecimal()
                and path.name not in live_ids
                and time.time() - int(timestamp) > _ABANDONED_SAVE_SECONDS
            ):
                storage.remove_path(path)

    def _read_entries(self) -> dict[str, _Entry]:
        entries: dict[str, _Entry] = {}
        for manifest, files in self._read_manifests().items():
            for name in {file.partition("/")[0] for file in files}:
                entries[name] = _Entry(_parse_save_id(manifest), [f for f in files if f.partition("/")[0] == name])
        return entries

    def _read_manifests(self) -> dict[Path, list[str]]:
        """Return the files of each manifest, in commit order."""
        manifests = {}
        for path in self._list_manifests():
            try:
                manifests[path] = list(filter(storage.is_safe_relative_path, json.loads(storage.read_bytes(path))))
            except FileNotFoundError:  # A save has pruned it since the listing.
                return self._read_manifests()
            except (ValueError, TypeError, AttributeError):
                raise DataError(f"{path} is damaged. Restore it, or delete the run and train again.") from None
        return manifests

    def _list_version_manifests(self) -> list[Path]:
        """List the manifests of the saves that have a model, newest first."""
        manifests = reversed(self._read_manifests().items())
        return [path for path, files in manifests if any(file.startswith(f"{MODEL_DIRECTORY}/") for file in files)]

    def _list_manifests(self) -> list[Path]:
        """List the manifests in commit order."""
        return [path for path in storage.list_directory(self._saves) if path.suffix == ".json"]

    def _is_current(self, entries: dict[str, _Entry]) -> bool:
        return self._read_copied() is None or self._read_entries() == entries

    def _read_copied(self) -> dict[str, str] | None:
        """Return the save id that each documented path was copied from, or None if another program uploaded the run."""
        try:
            return dict(json.loads(storage.read_bytes(self._marker))["copied"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def _write_marker(self, metadata: Mapping[str, Any], copied: dict[str, str]) -> None:
        storage.write_atomically(self._marker, json.dumps({**metadata, "copied": copied}, indent=2).encode())


def _parse_save_id(manifest: Path) -> str:
    return manifest.stem.partition("-")[2]
