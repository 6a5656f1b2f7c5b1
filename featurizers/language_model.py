"""The base class of featurizers that prompt a language model with each text and cache its replies."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.featurizers.base import Corpus, State
from nodelore.featurizers.generation.local import generate_local_replies
from nodelore.featurizers.generation.remote import generate_remote_replies
from nodelore.featurizers.generation.settings import PromptSettings
from nodelore.featurizers.local.source import ModelSource
from nodelore.featurizers.reasoning import strip_reasoning
from nodelore.pipeline.cache.rows import RowBatches, find_uncached_texts
from nodelore.pipeline.cache.store import CacheEntry


class LanguageModelFeaturizer(PromptSettings):
    """A featurizer whose input is a language model's reply to each text."""

    @abstractmethod
    def build_prompt_parts(self, corpus: Corpus) -> list[str]:
        """Return the parts of the prompt before and after the text."""

    def validate_corpus(self, corpus: Corpus) -> None:
        self.build_request(corpus)

    def build_request(self, corpus: Corpus) -> State:
        """Return the pinned model `version` and the prompt parts, `around`. With the limits, they determine a reply."""
        version = (
            [self.model, self.revision]
            if self.base_url
            else ModelSource.resolve_version(self.model, self.revision).version
        )
        request = {"version": version, "around": self.build_prompt_parts(corpus)}
        return request if self.temperature == 0 else request | {"sampled": True}

    def generate_replies(self, corpus: Corpus, request: State) -> Corpus:
        """Return a copy of `corpus` in which each text is replaced with the model's reply under `request`."""
        generate = generate_remote_replies if self.base_url else generate_local_replies

        def generate_batches(texts: pa.Array) -> RowBatches:
            # A blank text gets an empty reply, because the model would hallucinate one.
            is_blank = pc.equal(pc.utf8_trim_whitespace(texts), "").to_numpy(zero_copy_only=False)
            if is_blank.any():
                yield np.flatnonzero(is_blank), np.full(np.count_nonzero(is_blank), "", object)
            if len(indices := np.flatnonzero(~is_blank)):
                batches = generate(self, texts.take(indices), request, corpus)
                yield from ((indices[rows], replies) for rows, replies in batches)

        entry = self._open_reply_entry(corpus, request)
        replies, _ = corpus.compute_rows(entry, f"Generating with {self.model}", generate_batches)
        # A reply that version 0.1 cached may still contain reasoning.
        return replace(corpus, texts=pa.array([strip_reasoning(reply) or "" for reply in replies], pa.large_string()))

    def find_uncached_replies(self, corpus: Corpus) -> np.ndarray:
        """Return the indices of the distinct texts of `corpus` that have no cached reply."""
        return find_uncached_texts(self._open_reply_entry(corpus, self.build_request(corpus)), corpus.texts)

    def summarize_requests(self, corpus: Corpus) -> list[str]:
        return [
            self.estimate_cost(corpus.texts.take(self.find_uncached_replies(corpus)), self.build_request(corpus))[1]
        ]

    def _open_reply_entry(self, corpus: Corpus, request: State) -> CacheEntry | None:
        limits = [self.max_tokens, self.max_reply_tokens, self.resolve_precision(corpus.device)]
        return corpus.open_cache_entry(
            request | {"base_url": self.base_url, "limits": limits}, f"replies of {self.model}"
        )
