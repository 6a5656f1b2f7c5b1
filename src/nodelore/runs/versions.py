"""The ids of a run's versions, and the checksums of its model files."""

import json
import time
import uuid
from pathlib import Path

import xxhash

from nodelore.pipeline.errors import DataError

MARKER_FILE = "nodelore.json"
MODEL_DIRECTORY = "model"
"""A save that writes this directory creates a version."""
KEPT_VERSION_COUNT = 5
"""The number of replaced versions that a run keeps, besides the current one."""
UNVERSIONED_ID = "unversioned"
"""The version id of a run that was saved without one."""

_CHECKSUM_FILE = "checksums.json"
_CHUNK_BYTES = 1 << 20


def create_version_id() -> str:
    """Return a unique id that starts with the Unix time."""
    return f"{int(time.time())}_{uuid.uuid4().hex}"


def write_checksums(model_directory: Path) -> None:
    """Record the checksum of each file under the local `model_directory`."""
    paths = sorted(path for path in model_directory.rglob("*") if path.is_file() and path.name != _CHECKSUM_FILE)
    checksums = {path.relative_to(model_directory).as_posix(): _hash_file(path) for path in paths}
    (model_directory / _CHECKSUM_FILE).write_text(json.dumps({"xxh3_128": checksums}, indent=2), encoding="utf-8")


def verify_checksums(model_directory: Path) -> None:
    """Raise `DataError` if a file of the local `model_directory` differs from its checksum. Old runs have none."""
    remedy = "Restore the file, restore the previous version with `nodelore rollback`, or train again."
    if not (checksum_path := model_directory / _CHECKSUM_FILE).exists():
        return
    try:
        checksums = dict(json.loads(checksum_path.read_bytes())["xxh3_128"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DataError(f"{checksum_path} is damaged. {remedy}") from None
    paths = {path.relative_to(model_directory).as_posix(): path for path in model_directory.rglob("*")}
    for name, checksum in checksums.items():
        if name not in paths or not paths[name].is_file():
            raise DataError(f"{model_directory / name} is missing. {remedy}")
        if _hash_file(paths[name]) != checksum:
            raise DataError(f"{paths[name]} is damaged: its checksum differs from the saved one. {remedy}")


def _hash_file(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            hasher.update(chunk)
    return hasher.hexdigest()
