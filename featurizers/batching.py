"""Text chunks, concurrent batch execution and chunk averaging, shared by local models and endpoints."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.cache.rows import RowBatches

logger = logging.getLogger(__name__)

_WINDOW_TEXTS = 8192
_WINDOW_BYTES = 2**21


class TextChunk(NamedTuple):
    """One model input: a whole text, a truncated text, or one part of a long text."""

    text_index: int
    text: str
    size: int
    """The length in the unit that limits a batch: tokens or bytes."""
    token_ids: Sequence[int] = ()
    chunk_count: int = 1
    """The number of chunks with this `text_index`."""


def iter_text_windows(texts: pa.Array) -> Iterator[tuple[int, list[str]]]:
    """Yield `texts` as lists of Python strings of about 2 MB, each with the index of its first text."""
    start = 0
    while start < len(texts):
        window = texts.slice(start, _WINDOW_TEXTS)
        text_count = max(int(np.searchsorted(np.cumsum(pc.binary_length(window)), _WINDOW_BYTES)), 1)
        yield start, window[:text_count].to_pylist()
        start += text_count


def map_concurrently[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Generator[tuple[Item, Result], None, None]:
    """Apply `function` to `items` on `worker_count` threads, and yield (item, result) in order of completion.

    After a failure, the results of calls that have already started are yielded before the error is raised.
    """
    items = iter(items)
    if worker_count == 1:
        yield from ((item, function(item)) for item in items)
        return
    pool = ThreadPoolExecutor(worker_count)
    pending: dict[Future[Result], Item] = {}
    error: BaseException | None = None
    try:
        while True:
            if error is None:  # Extra items are queued, so that no thread idles while a result is stored.
                pending |= {
                    pool.submit(function, item): item for item in islice(items, 2 * worker_count - len(pending))
                }
            else:
                pending = {future: item for future, item in pending.items() if not future.cancel()}
            if not pending:
                break
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                item = pending.pop(future)
                if future.exception() is None:
                    yield item, future.result()
                error = error or future.exception()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for a slow server.
    if error:
        raise error


def map_with_prefetch[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Apply `function` to `items` in order, computing the next result on a thread while the current one is used."""
    with ThreadPoolExecutor(1) as pool:
        futures = chain((pool.submit(function, item) for item in items), [None])
        yield from (future.result() for future, _ in pairwise(futures) if future)


def average_chunks(results: Iterable[tuple[list[TextChunk], np.ndarray]]) -> RowBatches:
    """Reduce chunk vectors to one vector per text: their size-weighted mean, rescaled to their mean norm."""
    incomplete: dict[int, list[tuple[int, np.ndarray]]] = {}
    for chunks, vectors in results:
        complete = {}
        for chunk, vector in zip(chunks, vectors, strict=True):
            incomplete.setdefault(chunk.text_index, []).append((chunk.size, vector))
            if len(incomplete[chunk.text_index]) == chunk.chunk_count:
                sized_vectors = incomplete.pop(chunk.text_index)
                complete[chunk.text_index] = vector if chunk.chunk_count == 1 else average_vectors(sized_vectors)
        if complete:
            yield np.array(list(complete)), np.stack(list(complete.values()))


def average_vectors(sized_vectors: list[tuple[int, np.ndarray]]) -> np.ndarray:
    """Return the size-weighted mean of the (size, vector) pairs in `sized_vectors`, rescaled to their mean norm."""
    sizes, vectors = map(np.array, zip(*sized_vectors, strict=True))
    mean = np.average(vectors, axis=0, weights=sizes)
    return mean * np.average(np.linalg.norm(vectors, axis=1), weights=sizes) / max(float(np.linalg.norm(mean)), 1e-12)


def warn_truncation(truncated_count: int, text_count: int, limit: str, hint: str) -> None:
    """Warn, with `hint`, that `truncated_count` of `text_count` texts were truncated to `limit`, if any were."""
    if truncated_count:
        logger.warning(
            "%s of %s new texts were truncated to %s. %s", f"{truncated_count:,}", f"{text_count:,}", limit, hint
        )
