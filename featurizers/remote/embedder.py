"""Embedding requests that adapt to a server's limits on the batch size and the input length."""

import math
import threading
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from nodelore.featurizers.batching import TextChunk, average_vectors
from nodelore.featurizers.remote.client import EndpointClient, estimate_tokens
from nodelore.featurizers.remote.failures import EndpointError, Rejection

_MIN_INPUT_BYTES = 16
_TRUNCATION_RATIO = 0.75


class EmbeddingSender:
    """Sends batches from any thread. It splits a rejected batch, and shortens or splits a rejected input.

    Args:
        client: The endpoint's client.
        parameters: The fields of each request, except `input`.
        prompt: The prefix that each chunk starts with.
        split_long_texts: Average the parts of an input that exceeds the model's limit, instead of truncating it.

    Attributes:
        max_batch_size: The batch size limit that the rejections so far imply.
        truncated_indices: The indices of the texts that were truncated after a rejection.
    """

    def __init__(self, client: EndpointClient, parameters: dict[str, Any], prompt: str, split_long_texts: bool) -> None:
        self._client, self._parameters, self._prompt = client, parameters, prompt
        self._split_long_texts = split_long_texts
        self._lock = threading.Lock()
        self.max_batch_size = math.inf
        self.truncated_indices: set[int] = set()

    def embed_batch(self, batch: list[TextChunk]) -> np.ndarray:
        """Return float32 [len(batch), width]. A vector depends only on its own chunk, so that it can be cached."""
        if len(batch) <= self.max_batch_size:
            body = self._parameters | {"input": [chunk.text for chunk in batch]}
            token_count = sum(estimate_tokens(chunk.size) for chunk in batch)
            try:
                return self._client.post_json("/embeddings", body, token_count, partial(_parse_embeddings, len(batch)))
            except EndpointError as error:
                if error.rejection not in (Rejection.INPUT_TOO_LONG, Rejection.REQUEST_TOO_LARGE):
                    raise
                if len(batch) == 1:
                    content = batch[0].text.removeprefix(self._prompt).encode()
                    if len(content) <= _MIN_INPUT_BYTES or error.rejection is not Rejection.INPUT_TOO_LONG:
                        raise
                elif error.rejection is Rejection.REQUEST_TOO_LARGE:
                    with self._lock:
                        self.max_batch_size = min(self.max_batch_size, math.ceil(len(batch) / 2))
        if len(batch) == 1:
            return self._embed_long_content(batch[0].text_index, content)
        size = int(min(self.max_batch_size, math.ceil(len(batch) / 2)))
        return np.concatenate([self.embed_batch(batch[start : start + size]) for start in range(0, len(batch), size)])

    def _embed_long_content(self, text_index: int, content: bytes) -> np.ndarray:
        if self._split_long_texts:
            parts = split_utf8(content, len(content) // 2 + 4)
        else:
            parts = [content[: int(len(content) * _TRUNCATION_RATIO)]]
            self.truncated_indices.add(text_index)
        texts = [self._prompt + part.decode(errors="ignore") for part in parts]
        chunks = [TextChunk(text_index, text, len(text.encode())) for text in texts]
        vectors = self.embed_batch(chunks)
        if len(chunks) == 1:
            return vectors
        return average_vectors([(chunk.size, vector) for chunk, vector in zip(chunks, vectors, strict=True)])[None]


def split_utf8(content: bytes, max_bytes: int) -> list[bytes]:
    """Split `content` at character boundaries into parts of about equal length, of at most `max_bytes`."""
    if len(content) <= max_bytes:
        return [content]
    bounds = np.linspace(0, len(content), math.ceil(len(content) / (max_bytes - 3)) + 1, dtype=int).tolist()
    for index in range(1, len(bounds) - 1):
        while content[bounds[index]] & 0xC0 == 0x80:  # A UTF-8 continuation byte.
            bounds[index] -= 1
    return [content[start:stop] for start, stop in pairwise(bounds) if stop > start]


def _parse_embeddings(input_count: int, response: Any) -> np.ndarray:
    """Return float32 [input_count, width] in input order, whatever the order of `response`."""
    indices = [item.get("index", 0) for item in response["data"]]  # Gemini omits the index 0.
    if sorted(indices) != list(range(input_count)):
        raise ValueError(f"{len(indices)} vectors do not match the {input_count} inputs one to one")
    vectors = np.array([item["embedding"] for item in response["data"]], np.float32)
    if vectors.ndim != 2 or not vectors.size or not np.isfinite(vectors).all():
        raise ValueError("an embedding is not a list of finite numbers")
    return vectors[np.argsort(indices)]
