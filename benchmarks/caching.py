"""The feature cache, compared with encoding again and with a plain Parquet read.

python -m benchmarks.caching rerun | lookup
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cyclopts import App

from benchmarks.datasets import get_table_paths
from benchmarks.measurement import NODELORE_COMMAND, call_in_subprocess, read_peak_kilobytes, time_functions
from nodelore.featurizers.sentence import DEFAULT_MODEL
from nodelore.pipeline.cache.rows import RowBatches, load_or_compute_rows
from nodelore.pipeline.cache.store import CacheEntry

app = App()

_DIMENSION = 384
_SCRIPT_SOURCE = f"""
import sys, numpy, pyarrow.parquet
from sentence_transformers import SentenceTransformer
texts = pyarrow.parquet.read_table(sys.argv[1])["text"].to_pylist()
numpy.save("vectors.npy", SentenceTransformer("{DEFAULT_MODEL}").encode(texts))
"""


@app.command(name="rerun")
def measure_rerun(name: str = "cora-text") -> None:
    """Time whole processes: `nodelore featurize` with an empty and a full cache, and a script on the same texts."""
    with TemporaryDirectory() as directory:
        run = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
        tables = "".join(f"    {table}: {path}\n" for table, path in get_table_paths(name).items())
        Path(directory, "run.yaml").write_text(f"cache: cache\noutput: out\ngraphs:\n  g:\n    label: label\n{tables}")
        featurize = partial(run, [*NODELORE_COMMAND, "featurize", "run.yaml"])
        script = partial(run, [sys.executable, "-c", _SCRIPT_SOURCE, "out/features/g.parquet"])
        timings = time_functions({"empty cache": featurize}, 1) | time_functions({"full cache": featurize}, 5)
        timings |= time_functions({"script": script}, 1)
    for title, (seconds, _) in timings.items():
        print(f"{title:12} {seconds:6.2f} s {timings['script'][0] / seconds:6.1f}x")


def _generate_texts(row_count: int) -> pa.Array:
    numbers = pa.array(np.arange(row_count)).cast(pa.string())
    return pc.binary_join_element_wise("A line of text about node", numbers, " ")


def _generate_vectors(texts: pa.Array) -> RowBatches:
    for indices in np.array_split(np.arange(len(texts)), len(texts) // 1024 + 1):
        yield indices, np.random.default_rng(indices[0]).random((len(indices), _DIMENSION), np.float32)


def _write_vectors(directory: Path, row_count: int) -> None:
    vectors, _ = load_or_compute_rows(CacheEntry(directory / "cache"), _generate_texts(row_count), _generate_vectors)
    table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), _DIMENSION)})
    pq.write_table(table, directory / "plain.parquet", 16_384, compression="none", use_dictionary=False)


def _get_private_bytes() -> int:
    """Return the resident memory that no file backs, which the kernel cannot evict."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def _measure_read(directory: Path, row_count: int, method: str) -> tuple[float, int, int]:
    """Return the seconds, and the growth in bytes of the peak memory and of the private memory."""
    texts = _generate_texts(row_count)
    if method == "shuffled":
        texts = texts.take(np.random.default_rng(0).permutation(row_count))
    peak_kilobytes, private_bytes, start = read_peak_kilobytes(), _get_private_bytes(), perf_counter()
    if method == "read_table":
        vectors = pq.read_table(directory / "plain.parquet")
    elif method == "shards":
        vectors = pq.read_table(CacheEntry(directory / "cache").list_shards(), columns=["value"])
    else:
        vectors, computed_indices = load_or_compute_rows(CacheEntry(directory / "cache"), texts, _generate_vectors)
        assert not len(computed_indices)
    assert len(vectors) == row_count
    return perf_counter() - start, 1024 * (read_peak_kilobytes() - peak_kilobytes), _get_private_bytes() - private_bytes


@app.command(name="lookup")
def measure_lookup(rows: int = 1_000_000, rounds: int = 3) -> None:
    """Compare a lookup of `rows` rows by text with pyarrow's `read_table` of one uncompressed file and of the shards.

    Each figure is the median of `rounds` runs.
    """
    with TemporaryDirectory() as directory:
        call_in_subprocess(_write_vectors, Path(directory), rows)
        for method in ("read_table", "shards", "in order", "shuffled"):
            samples = [call_in_subprocess(_measure_read, Path(directory), rows, method) for _ in range(rounds)]
            vector_bytes = rows * _DIMENSION * 4
            seconds, peak, private = np.median(samples, axis=0) / (1, vector_bytes, vector_bytes)
            print(
                f"{method:10} {seconds:5.2f} s, {peak:4.2f}x the rows' size at most, {private:4.2f}x private",
                flush=True,
            )


if __name__ == "__main__":
    app()
