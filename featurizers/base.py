"""The featurizer base classes, and the corpus that they operate on."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self
from uuid import uuid4

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from nodelore.featurizers.shards import compute_in_shards
from nodelore.featurizers.trust import Allowlist
from nodelore.pipeline.cache.rows import RowBatches, find_uncached_texts, load_or_compute_rows
from nodelore.pipeline.cache.store import CacheEntry
from nodelore.pipeline.errors import DataError, suggest_choice
from nodelore.pipeline.execution import current_executor
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.progress import track_progress
from nodelore.pipeline.settings import Settings

type Matrix = np.ndarray | csr_array
type State = dict[str, Any]
"""A featurizer's fitted state. It is JSON, so that it can be saved and hashed."""
type ModelFunction = Callable[[pa.Array, State, Corpus], RowBatches]


@dataclass(frozen=True, eq=False)
class Corpus:
    """The texts to featurize, and the execution context of one job.

    Attributes:
        texts: String array. If `graphs` is not empty, it describes their nodes in order.
        graphs: The graphs by name.
        cache: The cache directory, or None to disable caching.
        device: The device of local models, or "auto".
        encoded_indices: Indices of the texts that a dense model encoded. Each featurizer appends an array.
        resources: Loaded models and endpoint clients. They last for one job, which frees the GPU before training.
    """

    texts: pa.Array
    graphs: Mapping[str, TextGraph] = field(default_factory=dict)
    cache: Path | None = None
    device: str = "cpu"
    encoded_indices: list[np.ndarray] = field(default_factory=list)
    resources: dict[Hashable, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.texts)

    def derive_corpus(self, texts: pa.Array) -> "Corpus":
        """Return a corpus of the same job for `texts` that do not describe nodes."""
        return Corpus(texts, cache=self.cache, device=self.device, resources=self.resources)

    def get_resource[Resource](self, key: Hashable, factory: Callable[[], Resource]) -> Resource:
        """Return the resource stored under `key`, calling `factory` on first use."""
        if key not in self.resources:
            self.resources[key] = factory()
        return self.resources[key]

    def get_column(self, name: str) -> list[pa.Array]:
        """Return the node attribute `name`, as one array per graph."""
        for graph_name, graph in self.graphs.items():
            if name not in (column_names := graph.nodes.column_names):
                hint = suggest_choice(name, column_names) if column_names else "It has no attribute columns."
                raise DataError(
                    f'Graph "{graph_name}" has no node attribute "{name}" (id, label and split cannot be features). '
                    + hint
                )
        return [graph.nodes[name].combine_chunks() for graph in self.graphs.values()]

    def open_cache_entry(self, key: Mapping[str, Any], title: str) -> CacheEntry | None:
        """Open the cache entry for `key`, displayed as `title`. Returns None if caching is disabled."""
        return None if self.cache is None else CacheEntry.from_key(self.cache, key, title)

    def compute_rows(
        self, entry: CacheEntry | None, title: str, compute: Callable[[pa.Array], RowBatches]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Call `load_or_compute_rows` with `entry` and `compute`, under a progress bar labelled `title`."""

        def compute_with_progress(texts: pa.Array) -> RowBatches:
            with track_progress(title, len(texts), show_eta=True) as advance:
                for indices, values in compute(texts):
                    yield indices, values
                    advance(len(indices))

        return load_or_compute_rows(entry, self.texts, compute_with_progress)

    def dispatch_model(self, model: ModelFunction, texts: pa.Array, state: State) -> RowBatches:
        """Run `model` on `texts` and `state`, in this process or on the cluster's workers.

        On a worker, the corpus passed to `model` has only `texts`, `device` and `resources`.
        """
        if not current_executor.get().is_remote:
            return model(texts, state, self)
        job_id = self.get_resource("job_id", uuid4).hex
        return compute_in_shards(partial(_run_on_worker, model, state, self.device), texts, job_id)


def _run_on_worker(
    model: ModelFunction, state: State, device: str, texts: pa.Array, resources: dict[Hashable, Any]
) -> RowBatches:
    return model(texts, state, Corpus(texts, device=device, resources=resources))


class Featurizer(Settings):
    """Immutable settings that produce a matrix with one row per text. Fitted state is returned, never stored."""

    type: str = ""

    operational_fields: ClassVar[frozenset[str]] = frozenset()
    """Fields that cannot change the result, and are therefore excluded from fingerprints and cache keys."""
    trainable: ClassVar[bool] = False
    supports_any_text: ClassVar[bool] = False
    """Whether class descriptions can be mapped into the nodes' feature space."""

    @property
    def display_name(self) -> str:
        return self.type

    def validate_corpus(self, corpus: Corpus) -> None:
        """Raise, at low cost, the errors that `fit` or `transform` would raise for `corpus`."""

    def fit(self, corpus: Corpus) -> State:
        return {}

    @abstractmethod
    def transform(self, corpus: Corpus, state: State) -> Matrix:
        """Return the float32 features [num_texts, width] of `corpus` under the fitted `state`."""

    def fit_transform(self, corpus: Corpus) -> tuple[State, Matrix]:
        state = self.fit(corpus)
        return state, self.transform(corpus, state)

    def find_uncached_texts(self, corpus: Corpus) -> list[np.ndarray]:
        """Return the arrays that `fit_transform` would append to `corpus.encoded_indices`."""
        return []

    def summarize_requests(self, corpus: Corpus) -> list[str]:
        """Summarize what `fit_transform` would send to a language model or an endpoint."""
        return []

    def get_feature_names(self, state: State) -> list[str] | None:
        """Return the name of each output column, or None if the columns have no names."""
        return None

    def list_encodings(self, state: State) -> list[State]:
        """Return the encodings of the node columns that the featurizer reads, for `FeatureSet.node_columns`."""
        return []

    def get_identity(self, state: State) -> dict[str, Any]:
        """Return everything that determines the feature space. Its digest is the fingerprint in saved runs."""
        return {**self.model_dump(mode="json", exclude=set(self.operational_fields)), "state": state}

    def resolve_paths(self, base_directory: Path) -> Self:
        """Return a copy whose relative paths are resolved against `base_directory`."""
        return self

    def apply_allowlist(self, allowlist: Allowlist) -> Self:
        """Return a saved run's featurizer, or raise if it would import code or call a host outside `allowlist`."""
        return self


class Embedder(Featurizer):
    """A featurizer whose dense row depends only on its own text, so that rows are cached individually."""

    supports_any_text: ClassVar[bool] = True

    @abstractmethod
    def embed_texts(self, texts: pa.Array, state: State, corpus: Corpus) -> RowBatches:
        """Yield indices into `texts` with their float32 vectors, using `state` and the resources of `corpus`."""

    def open_cache_entry(self, corpus: Corpus, state: State) -> CacheEntry | None:
        """Open the entry for `state` in the cache of `corpus`. Returns None if the rows are not cached."""
        return corpus.open_cache_entry(self.get_identity(state), self.display_name)

    def transform(self, corpus: Corpus, state: State) -> Matrix:
        """Embed the texts of `corpus` that are not cached for `state`, and read the others."""

        def embed_and_validate(texts: pa.Array) -> RowBatches:
            for indices, vectors in self.embed_texts(texts, state, corpus):
                if not np.isfinite(vectors).all():
                    raise DataError(
                        f"{self.display_name} returned NaN or infinity. Try `precision: float32` or another model."
                    )
                yield indices, np.asarray(vectors, np.float32)

        entry = self.open_cache_entry(corpus, state)
        vectors, indices = corpus.compute_rows(entry, f"Encoding with {self.display_name}", embed_and_validate)
        corpus.encoded_indices.append(indices)
        return vectors

    def find_uncached_texts(self, corpus: Corpus) -> list[np.ndarray]:
        return [find_uncached_texts(self.open_cache_entry(corpus, self.fit(corpus)), corpus.texts)]
