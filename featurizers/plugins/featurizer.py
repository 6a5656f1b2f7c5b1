"""The featurizer that calls a plug-in and validates its output."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ConfigDict, JsonValue, PrivateAttr, model_validator
from scipy.sparse import csr_array, issparse, vstack

from nodelore.featurizers.base import Corpus, Embedder, Matrix, State
from nodelore.featurizers.plugins import fingerprint, loader, secrets
from nodelore.featurizers.trust import Allowlist
from nodelore.pipeline.cache.rows import RowBatches
from nodelore.pipeline.cache.store import CacheEntry
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.execution import current_executor
from nodelore.pipeline.matrices import allocate_zeros

_BATCH_SIZE = 256


class PluginFeaturizer(Embedder):
    """A plug-in's name and its own settings. Nothing is imported until it is used."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    type: str
    """`module:name`, or an entry point's name. For an object passed in Python, `module:name@number`."""
    import_from: Path | None = None
    """The directory that contains the module. By default the config's directory, if the module is there."""

    operational_fields: ClassVar[frozenset[str]] = frozenset({"import_from"})
    _definition: Any = PrivateAttr(None)
    _secrets: dict[str, str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        return value  # Unknown keys are the plug-in's settings, which it validates.

    @model_validator(mode="after")
    def _extract_secrets(self) -> Self:
        settings, extracted = secrets.extract_secrets(self.type, self.__pydantic_extra__)
        self.__pydantic_extra__.update(settings)
        self._secrets |= extracted
        return self

    def get_identity(self, state: State) -> dict[str, Any]:
        """Exclude the secrets, unless `state` is from a run that stored them and so has them in its fingerprint."""
        settings = {} if state.get("secrets_excluded") else self._resolve_settings()
        return super().get_identity(state) | settings

    def _resolve_settings(self) -> dict[str, Any]:
        return secrets.insert_secrets(self.model_extra or {}, self._secrets)

    @classmethod
    def from_callable(cls, definition: Callable[..., Any], /, **settings: Any) -> Self:
        """Wrap `definition`, a function, class or callable object, which receives `settings` as keywords."""
        featurizer = cls(type=loader.build_plugin_type(definition), **settings)
        featurizer._definition = definition
        return featurizer

    @property
    def display_name(self) -> str:
        return self.type.partition("@")[0]

    def resolve_paths(self, base_directory: Path) -> Self:
        if self.import_from:
            return self.model_copy(update={"import_from": (base_directory / self.import_from.expanduser()).resolve()})
        package_path = base_directory / self.type.partition(":")[0].partition(".")[0]
        has_module = ":" in self.type and (package_path.is_dir() or package_path.with_suffix(".py").is_file())
        return self.model_copy(update={"import_from": base_directory.resolve()}) if has_module else self

    def apply_allowlist(self, allowlist: Allowlist) -> Self:
        # The user allows a name, so the saved run must not choose the directory in which it is resolved.
        featurizer = self.model_copy(update={"import_from": None})
        if (definition := allowlist.assign_object(self.display_name, self.type)) is not None:
            featurizer._definition = definition
        elif "@" in self.type:
            raise ConfigError(
                f"This run used the Python object {self.display_name}. Pass it again: load(run, allow=[the_object])."
            )
        else:
            allowlist.require_name(self.type, f"import and run {self.type} with the settings {self.model_extra}")
        return featurizer

    def validate_corpus(self, corpus: Corpus) -> None:
        self._get_plugin(corpus)

    def fit(self, corpus: Corpus) -> State:
        plugin = self._get_plugin(corpus)
        state: State = {"fingerprint": fingerprint.get_fingerprint(self.display_name, plugin)}
        if self._resolve_settings() != self.model_extra:
            state["secrets_excluded"] = True
        if hasattr(plugin, "fit"):
            with loader.translate_plugin_errors(self.display_name, "in fit, which must return JSON"):
                state["fitted"] = json.loads(json.dumps(plugin.fit(corpus.texts.to_pylist()), allow_nan=False))
        return state

    def open_cache_entry(self, corpus: Corpus, state: State) -> CacheEntry | None:
        """Open the entry for the plug-in's code in the cache of `corpus`, if `state` has a fingerprint."""
        if state["fingerprint"] is None:
            return None
        key = {"type": self.display_name, "code": fingerprint.compute_code_digest(self._get_plugin(corpus))}
        return corpus.open_cache_entry(super().get_identity(state) | key, self.display_name)

    def transform(self, corpus: Corpus, state: State) -> Matrix:
        """Call the plug-in once per distinct text of `corpus`. Its fingerprint must equal the one in `state`."""
        if (actual := fingerprint.get_fingerprint(self.display_name, self._get_plugin(corpus))) != state["fingerprint"]:
            raise ConfigError(
                f'{self.display_name} had the fingerprint "{state["fingerprint"]}" in training, but has "{actual}". '
                "Restore that version, or retrain."
            )
        if actual is None:
            return _compute_uncached(partial(self._call_plugin, state=state, corpus=corpus), corpus)
        return super().transform(corpus, state)

    def embed_texts(self, texts: pa.Array, state: State, corpus: Corpus) -> RowBatches:
        """Embed `texts` under `state`. Workers that import the plug-in must have the same code as `corpus`."""
        is_imported_by_workers = current_executor.get().is_remote and "@" not in self.type
        code_digest = fingerprint.compute_code_digest(self._get_plugin(corpus)) if is_imported_by_workers else None
        return corpus.dispatch_model(partial(self._embed_shard, code_digest), texts, state)

    def _embed_shard(self, code_digest: str | None, texts: pa.Array, state: State, corpus: Corpus) -> RowBatches:
        # A worker keeps the module that it imported before the plug-in was edited.
        if code_digest and fingerprint.compute_code_digest(self._get_plugin(corpus)) != code_digest:
            raise ConfigError(
                f"A Dask worker has another version of {self.display_name}. Update it, and restart the worker."
            )
        for indices, rows in self._call_plugin(texts, state, corpus):
            if not isinstance(rows, np.ndarray):
                raise ConfigError(
                    f"{self.display_name} returns sparse rows, which cannot be cached. Remove its `fingerprint`."
                )
            yield indices, rows

    def _get_plugin(self, corpus: Corpus) -> Any:
        return corpus.get_resource(
            self.model_dump_json(),
            lambda: loader.instantiate_plugin(
                self.display_name,
                loader.import_plugin(self.type, self.import_from) if self._definition is None else self._definition,
                self._resolve_settings(),
            ),
        )

    def _call_plugin(self, texts: pa.Array, state: State, corpus: Corpus) -> Iterator[tuple[np.ndarray, Matrix]]:
        """Yield the indices and the validated float32 rows of each batch of `texts`, in order."""
        plugin, arguments, width = self._get_plugin(corpus), [state["fitted"]] if "fitted" in state else [], 0
        for start in range(0, len(texts), _BATCH_SIZE):
            batch = texts.slice(start, _BATCH_SIZE).to_pylist()
            text_count = len(batch)  # The plug-in may modify the list.
            with loader.translate_plugin_errors(self.display_name, f"on the batch that starts with {batch[0][:60]!r}"):
                rows = _to_matrix(plugin(batch, *arguments))
            width = width or (rows.shape[1] if rows.ndim == 2 else 0)
            if not width or rows.shape != (text_count, width):
                raise DataError(
                    f"{self.display_name} returned shape {rows.shape} for {text_count} texts. "
                    "It must return one row per text, with the same width in every call."
                )
            if not np.isfinite(rows.data if isinstance(rows, csr_array) else rows).all():
                raise DataError(f"{self.display_name} returned NaN or infinity. It must return finite numbers.")
            yield np.arange(start, start + text_count), rows


def _compute_uncached(compute: Callable[[pa.Array], Iterator[tuple[np.ndarray, Matrix]]], corpus: Corpus) -> Matrix:
    """Compute a row per distinct text of `corpus`. The result is sparse if the first batch is."""
    unique_indices, inverse = np.unique(pc.index_in(corpus.texts, corpus.texts).to_numpy(), return_inverse=True)
    batches = compute(corpus.texts.take(unique_indices))
    _, first_rows = first_batch = next(batches)
    if issparse(first_rows):
        sparse_rows = vstack([csr_array(rows) for _, rows in chain([first_batch], batches)], format="csr")
        return sparse_rows if len(unique_indices) == len(corpus) else sparse_rows[inverse]
    corpus.encoded_indices.append(unique_indices)
    unique_rows = allocate_zeros((len(unique_indices), first_rows.shape[1]))
    for indices, rows in chain([first_batch], batches):
        unique_rows[indices] = rows if isinstance(rows, np.ndarray) else rows.toarray()
    if len(unique_indices) == len(corpus):
        return unique_rows
    # In its default mode, `take` writes to a temporary copy of `out`.
    return unique_rows.take(inverse, axis=0, out=allocate_zeros((len(corpus), first_rows.shape[1])), mode="clip")


def _to_matrix(rows: Any) -> Matrix:
    if issparse(rows):
        return csr_array(rows, dtype=np.float32, copy=True)
    return np.array(rows.detach().float().cpu().numpy() if hasattr(rows, "detach") else rows, np.float32)
