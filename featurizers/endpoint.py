"""Dense embeddings from an OpenAI-compatible endpoint."""

import logging
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PositiveInt

from nodelore.featurizers.base import Corpus, Embedder, State
from nodelore.featurizers.batching import (
    TextChunk,
    average_chunks,
    iter_text_windows,
    map_concurrently,
    warn_truncation,
)
from nodelore.featurizers.prefixes import resolve_prompt
from nodelore.featurizers.remote.access import OPENAI_URL, BaseUrl, EndpointSettings
from nodelore.featurizers.remote.client import EndpointClient, estimate_tokens
from nodelore.featurizers.remote.embedder import EmbeddingSender, split_utf8
from nodelore.featurizers.trust import Allowlist
from nodelore.pipeline.cache.rows import RowBatches

logger = logging.getLogger(__name__)

_MAX_REQUEST_BYTES = 300_000
"""OpenAI accepts 300,000 tokens per request, and a token is at least one byte."""
_EMPTY_TEXT_SUBSTITUTE = "-"
"""OpenAI rejects an empty input."""


class EndpointEmbedder(Embedder, EndpointSettings):
    """Dense: any OpenAI-compatible embeddings endpoint, such as OpenAI, Ollama or vLLM."""

    type: Literal["endpoint"] = "endpoint"
    model: str = Field(min_length=1)
    """The model's name at the endpoint."""
    base_url: BaseUrl = OPENAI_URL
    """The URL to which `/embeddings` is appended."""
    revision: str | None = None
    """Any label for the model's version. Change it when the server's model changes under the same name."""
    dimensions: PositiveInt | None = None
    """Request shorter vectors, if the model supports it."""
    prompt: str | None = None
    """A prefix for each text. By default, the prefix that the model is known to need."""
    max_bytes: int = Field(8000, ge=16, le=100_000)
    """The maximum input length in UTF-8 bytes. The default stays within OpenAI's 8,192 tokens in any script."""
    long_texts: Literal["truncate", "chunk"] = "truncate"
    """Truncate a longer text, or average the vectors of its chunks."""
    batch_size: int = Field(128, ge=1, le=2048)
    """The maximum number of inputs in a request."""

    operational_fields: ClassVar[frozenset[str]] = frozenset({"batch_size", *EndpointSettings.model_fields})

    @property
    def display_name(self) -> str:
        return f"{self.model} at {self.base_url}"

    def apply_allowlist(self, allowlist: Allowlist) -> Self:
        self.check_endpoint_allowed(self.base_url, allowlist)
        return self

    def fit(self, corpus: Corpus) -> State:
        return {"prompt": resolve_prompt(self.model, self.prompt, is_endpoint=True) or ""}

    def summarize_requests(self, corpus: Corpus) -> list[str]:
        return [
            self._estimate_cost(corpus.texts.take(*self.find_uncached_texts(corpus)), self.fit(corpus)["prompt"])[1]
        ]

    def embed_texts(self, texts: pa.Array, state: State, corpus: Corpus) -> RowBatches:
        """Send `texts` with the prompt in `state`. All calls for one `corpus` share a token budget."""
        client = corpus.get_resource(self, lambda: EndpointClient(self.base_url, self))
        client.start_job(*self._estimate_cost(texts, state["prompt"]))
        if state["prompt"]:
            logger.info('Each text for %s has the prefix "%s". Set `prompt` to change it.', self.model, state["prompt"])
        parameters: dict[str, Any] = {"model": self.model}
        parameters |= {"dimensions": self.dimensions} if self.dimensions else {}
        sender = EmbeddingSender(client, parameters, state["prompt"], self.long_texts == "chunk")
        batches = self._iter_batches(texts, state["prompt"], sender)
        yield from average_chunks(map_concurrently(sender.embed_batch, batches, self.concurrency))
        warn_truncation(
            len(sender.truncated_indices),
            len(texts),
            f"the input limit of {self.model}",
            "Set `long_texts: chunk` to encode all of each, or lower `max_bytes` to avoid the rejected requests.",
        )

    def _estimate_cost(self, texts: pa.Array, prompt: str) -> tuple[int, str]:
        """Return the estimated token count, and a summary for the user."""
        sizes = pc.binary_length(texts).to_numpy() + len(prompt.encode())
        token_count = int(
            estimate_tokens(sizes if self.long_texts == "chunk" else np.minimum(sizes, self.max_bytes)).sum()
        )
        return token_count, f"{len(texts):,} texts, about {token_count:,} tokens, to {self.display_name}"

    def _iter_batches(self, texts: pa.Array, prompt: str, sender: EmbeddingSender) -> Iterator[list[TextChunk]]:
        batch: list[TextChunk] = []
        batch_bytes = 0
        for chunk in self._iter_chunks(texts, prompt):
            if (
                len(batch) >= min(self.batch_size, sender.max_batch_size)
                or batch_bytes + chunk.size > _MAX_REQUEST_BYTES
            ):
                yield batch
                batch, batch_bytes = [], 0
            batch.append(chunk)
            batch_bytes += chunk.size
        yield batch

    def _iter_chunks(self, texts: pa.Array, prompt: str) -> Iterator[TextChunk]:
        capacity, truncated_count = max(self.max_bytes - len(prompt.encode()), 8), 0
        for start, window in iter_text_windows(texts):
            for text_index, text in enumerate(window, start):
                content = (text if text.strip() else _EMPTY_TEXT_SUBSTITUTE).encode()
                parts = split_utf8(content, capacity) if self.long_texts == "chunk" else [content[:capacity]]
                truncated_count += self.long_texts == "truncate" and len(content) > capacity
                for part in parts:
                    chunk_text = prompt + part.decode(errors="ignore")
                    yield TextChunk(text_index, chunk_text, len(chunk_text.encode()), chunk_count=len(parts))
        warn_truncation(
            truncated_count, len(texts), f"{self.max_bytes:,} bytes", "Raise `max_bytes`, or set `long_texts: chunk`."
        )
