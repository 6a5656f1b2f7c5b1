"""A loaded model and its input pipeline: truncation or chunking, sorting by length, and token-budget batching."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from nodelore.featurizers.batching import (
    TextChunk,
    iter_text_windows,
    map_concurrently,
    map_with_prefetch,
    warn_truncation,
)
from nodelore.featurizers.local.source import is_out_of_memory
from nodelore.pipeline.errors import ConfigError

if TYPE_CHECKING:
    from tokenizers import Tokenizer

logger = logging.getLogger(__name__)

type ForwardFunction = Callable[[list[TextChunk]], np.ndarray]

_MAX_CHARACTERS_PER_TOKEN = 16
"""Far above the ratio of real text, so that the rest of a long text need not be tokenized."""


@dataclass
class LocalModel:
    """A tokenizer and a forward function, with their batching limits.

    Attributes:
        name: The model's name in messages.
        tokenizer: Measures, truncates and splits the texts.
        forward: Returns one row for each chunk of a batch.
        max_tokens: The maximum length of a chunk.
        batch_tokens: The token budget of a batch. It decreases after an out-of-memory error.
        prompt: A prefix for each chunk.
        added_tokens: The tokens that `forward` adds to each chunk. They count against the budget.
        worker_count: The number of batches that run concurrently.
        requires_equal_lengths: Whether a batch must contain no padding.
    """

    name: str
    tokenizer: "Tokenizer"
    forward: ForwardFunction
    max_tokens: int
    batch_tokens: int
    prompt: str = ""
    added_tokens: int = 0
    worker_count: int = 1
    requires_equal_lengths: bool = False

    def run_batches(
        self, texts: pa.Array, *, split_long_texts: bool, hint: str
    ) -> Iterator[tuple[list[TextChunk], np.ndarray]]:
        """Yield each batch with its output rows.

        Args:
            texts: String array of shape [num_texts].
            split_long_texts: Split a text over `max_tokens` into chunks instead of truncating it.
            hint: Ends the warning about truncated texts.
        """
        batches = self._iter_batches(texts, split_long_texts, hint)
        yield from map_concurrently(self._run_batch, batches, self.worker_count)

    def _iter_batches(self, texts: pa.Array, split_long_texts: bool, hint: str) -> Iterator[list[TextChunk]]:
        """Yield the batches of each window of `texts`. The next window is tokenized while the model runs."""
        truncated_count = 0
        windows = map_with_prefetch(
            lambda window: self._build_chunks(*window, split_long_texts), iter_text_windows(texts)
        )
        for chunks, window_truncated_count in windows:
            truncated_count += window_truncated_count
            yield from self._pack_chunks(chunks)
        warn_truncation(truncated_count, len(texts), f"{self.max_tokens:,} tokens for {self.name}", hint)

    def _build_chunks(self, start: int, texts: list[str], split_long_texts: bool) -> tuple[list[TextChunk], int]:
        """Return the chunks of `texts`, longest first, and the number of truncated texts."""
        groups, truncated_count = [], 0
        for index, (text, (token_ids, is_too_long)) in enumerate(
            zip(texts, self._tokenize_texts(texts), strict=True), start
        ):
            groups.append(
                self._split_text(index, text)
                if is_too_long and split_long_texts
                else [TextChunk(index, text, len(token_ids), token_ids)]
            )
            truncated_count += is_too_long and not split_long_texts
        # A text's chunks stay adjacent, so that it is completed and cached soon after it is started.
        groups.sort(key=lambda chunks: -max(chunk.size for chunk in chunks))
        return [chunk for chunks in groups for chunk in chunks], truncated_count

    def _pack_chunks(self, chunks: list[TextChunk]) -> Iterator[list[TextChunk]]:
        start = 0
        while start < len(chunks):
            batch_size = max(self.batch_tokens // max(chunks[start].size + self.added_tokens, 1), 1)
            batch = chunks[start : start + batch_size]
            if self.requires_equal_lengths:
                batch = list(next(groupby(batch, lambda chunk: chunk.size))[1])
            yield batch
            start += len(batch)

    def _tokenize_texts(self, texts: list[str]) -> list[tuple[list[int], bool]]:
        """Return each text's token ids, with the prompt and up to `max_tokens`, and whether it was truncated."""
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(self.max_tokens)
        max_characters = self.max_tokens * _MAX_CHARACTERS_PER_TOKEN
        encodings = self.tokenizer.encode_batch_fast([self.prompt + text[:max_characters] for text in texts])
        for index, text in enumerate(texts):
            if len(text) > max_characters and not encodings[index].overflowing:
                encodings[index] = self.tokenizer.encode(self.prompt + text)
        return [(encoding.ids, bool(encoding.overflowing)) for encoding in encodings]

    def _split_text(self, text_index: int, text: str) -> list[TextChunk]:
        """Split `text` into chunks of about equal length, at word boundaries unless a word exceeds the limit."""
        self.tokenizer.no_truncation()
        capacity = self.max_tokens - len(self.tokenizer.encode(self.prompt))
        if capacity < 1:
            raise ConfigError(
                f"The prompt for {self.name} uses all {self.max_tokens:,} input tokens. Raise `max_tokens`."
            )
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        offsets, word_sizes = encoding.offsets, [len(list(tokens)) for _, tokens in groupby(encoding.word_ids)]
        target_size = len(offsets) / math.ceil(len(offsets) / capacity)
        starts, first_token, next_token = [0], 0, 0
        for size in (size for word in word_sizes for size in ([word] if word <= capacity else [1] * word)):
            if next_token - first_token >= target_size or next_token - first_token + size > capacity:
                starts.append(offsets[first_token := next_token][0])
            next_token += size
        parts = [text[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]
        return [
            TextChunk(text_index, part, len(token_ids), token_ids, len(parts))
            for part, (token_ids, _) in zip(parts, self._tokenize_texts(parts), strict=True)
        ]

    def _run_batch(self, batch: list[TextChunk]) -> np.ndarray:
        """Run `forward`. After an out-of-memory error, halve `batch` and lower the token budget."""
        try:
            return self.forward(batch)
        except Exception as error:
            if not is_out_of_memory(error):
                raise ConfigError(f"{self.name} failed on a batch: {error}\nTry another `model` or `type`.") from error
        # The failed batch's tensors are freed only outside the handler.
        if len(batch) == 1:
            raise ConfigError(f"{self.name} ran out of memory on one text. Lower `max_tokens`, or use a smaller model.")
        middle = len(batch) // 2
        if (batch_tokens := middle * (batch[0].size + self.added_tokens)) < self.batch_tokens:
            self.batch_tokens = batch_tokens
            logger.warning("%s ran out of memory. Continuing with batches of %d tokens.", self.name, batch_tokens)
        return np.concatenate([self._run_batch(batch[:middle]), self._run_batch(batch[middle:])])


def pad_batch(batch: list[TextChunk]) -> tuple[np.ndarray, np.ndarray]:
    """Return right-padded int32 token ids [batch_size, max_length], and the lengths. An empty chunk has length 1."""
    lengths = np.array([max(len(chunk.token_ids), 1) for chunk in batch], np.int32)
    token_ids = np.zeros((len(batch), lengths.max()), np.int32)
    for row, chunk in zip(token_ids, batch, strict=True):
        row[: len(chunk.token_ids)] = chunk.token_ids
    return token_ids, lengths


def compute_pooling_weights(pooling: str, lengths: np.ndarray) -> np.ndarray:
    """Return float32 weights [batch_size, 1, max_length] that pool token vectors by matrix multiplication.

    Args:
        pooling: "mean", "cls" or "last".
        lengths: The number of tokens in each chunk, of shape [batch_size].
    """
    positions, ends = np.arange(lengths.max()), lengths[:, None, None]
    mask = positions < ends if pooling == "mean" else positions == (ends - 1 if pooling == "last" else 0 * ends)
    return (mask / mask.sum(axis=2, keepdims=True)).astype(np.float32)


def resolve_max_tokens(name: str, requested: int | None, default: int, limit: float) -> int:
    """Return the `requested` input length, or else the `default`, within the `limit` of the model `name`."""
    if requested and requested > limit:
        raise ConfigError(
            f"{name} takes at most {limit} tokens, but `max_tokens` is {requested}. "
            "Lower it, or set `long_texts: chunk`."
        )
    return requested or int(min(default, limit))
