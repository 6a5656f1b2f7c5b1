"""A model's files, on the hub or in a directory, pinned to one version."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import xxhash

from nodelore.pipeline.certificates import find_certificate_error
from nodelore.pipeline.errors import ConfigError, NodeloreError

_DIRECTORY_VERSION_PREFIX = "files:"
_WEIGHT_SUFFIXES = (".safetensors", ".bin")
_OOM_MESSAGES = ("out of memory", "failed to allocate", "can't allocate memory", "bad_alloc", "status_alloc_failed")


@dataclass(frozen=True)
class ModelSource:
    """A model's hub name or directory, with its `version`: a hub commit, or the hash of the directory's files."""

    model: str
    version: str

    @classmethod
    def resolve_version(cls, model: str, revision: str | None) -> Self:
        """Pin `model` at `revision`. The hub is queried only if the revision is not in the local hub cache."""
        if Path(model).is_dir():
            names = {path.name for path in Path(model).rglob("*")}
            if not ({"config.json", "modules.json"} & names and any(name.endswith(_WEIGHT_SUFFIXES) for name in names)):
                raise ConfigError(f'Cannot load the model "{model}": the directory lacks its config or its weights.')
            return cls(model, _DIRECTORY_VERSION_PREFIX + _hash_directory(Path(model)))
        if Path(model).is_absolute() or model.startswith("."):
            raise ConfigError(f'There is no model directory "{model}". Check `model`.')
        from huggingface_hub import resolve_revision
        from huggingface_hub.errors import RevisionResolutionError

        with translate_load_errors(model, revision):
            with suppress(RevisionResolutionError):
                return cls(model, resolve_revision(model, revision=revision, local_files_only=True).resolved)
            return cls(model, resolve_revision(model, revision=revision).resolved)

    @property
    def revision(self) -> str | None:
        """The hub commit, or None for a directory."""
        return None if self.version.startswith(_DIRECTORY_VERSION_PREFIX) else self.version

    def verify_files(self) -> Self:
        """Return this source, or raise a ConfigError if its directory no longer matches `version`."""
        if self.revision is None and self.resolve_version(self.model, None) != self:
            raise ConfigError(f"The model in {self.model} has changed since it was used. Restore it, or retrain.")
        return self

    def fetch_file(self, name: str) -> Path | None:
        """Return the path of the model's file `name`, downloading it if necessary. None if there is no such file."""
        if self.revision is None:
            return path if (path := Path(self.model, name)).is_file() else None
        from huggingface_hub import hf_hub_download, is_offline_mode, try_to_load_from_cache
        from huggingface_hub.errors import EntryNotFoundError

        # A path, a sentinel for a file that is known to be absent, or None.
        cached = try_to_load_from_cache(self.model, name, revision=self.version)
        if cached is not None or is_offline_mode():
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(hf_hub_download(self.model, name, revision=self.version))
        except EntryNotFoundError as error:
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
                return None
            raise  # A connection failure must not be mistaken for an absent file.

    def read_json(self, name: str) -> Any:
        """Parse the model's JSON file `name`. An absent file gives an empty dictionary."""
        return json.loads(path.read_bytes()) if (path := self.fetch_file(name)) else {}


@contextmanager
def translate_load_errors(model: str, revision: str | None) -> Iterator[None]:
    """Convert any exception of the model libraries to a ConfigError that names `model` and `revision`."""
    try:
        yield
    except NodeloreError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise ConfigError(
                f'The model "{model}" does not fit in memory. Use a smaller one, a lower `precision` or another device.'
            ) from error
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        name = f'"{model}" at revision {revision}' if revision else f'"{model}"'
        from huggingface_hub import is_offline_mode

        hint = "Check that it exists, and your connection to the model hub."
        if is_offline_mode() and not Path(model).is_dir():
            hint = "HF_HUB_OFFLINE is set, so the model must be in the local cache. Unset it to download the model."
        elif certificate_error := find_certificate_error(error):
            hint = f"The hub's TLS certificate is not trusted ({certificate_error}). Set SSL_CERT_FILE."
        raise ConfigError(f"Cannot load the model {name}: {cause}\n{hint}") from error


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(message in str(error).lower() for message in _OOM_MESSAGES)


def resolve_device(device: str) -> str:
    """Resolve `auto`. Importing torch takes seconds, so it is queried only if a GPU driver is installed."""
    if device != "auto":
        return device
    if not (shutil.which("nvidia-smi") or shutil.which("rocm-smi")):
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def resolve_precision(precision: str, device: str, gpu_precision: str = "float16") -> str:
    """Resolve a `precision` of `auto` to float32 if `device` is the CPU, and otherwise to `gpu_precision`."""
    if precision != "auto":
        return precision
    return "float32" if resolve_device(device) == "cpu" else gpu_precision


def resolve_model_path(model: str, base_directory: Path) -> str:
    """Resolve `model` against `base_directory` if it is a path. A hub name is returned unchanged."""
    path = base_directory / Path(model).expanduser()
    return str(path.resolve()) if path.is_dir() or model.startswith((".", "~")) else model


def _hash_directory(directory: Path) -> str:
    hasher: Any = xxhash.xxh3_128()
    for path in sorted(directory.rglob("*")):
        relative_path = path.relative_to(directory)
        if path.is_file() and not any(part.startswith(".") for part in relative_path.parts):
            hasher.update(f"{relative_path.as_posix()}\0{path.stat().st_size}\0".encode())
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: hasher)
    return hasher.hexdigest()
