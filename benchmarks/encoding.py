"""Featurizers compared with `SentenceTransformer.encode` and scikit-learn, on the real graphs in NODELORE_DATA.

python -m benchmarks.encoding speed | memory | accuracy | tfidf
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cyclopts import App

import nodelore
from benchmarks.datasets import get_table_paths, read_dataset
from benchmarks.measurement import call_in_subprocess, read_peak_kilobytes, time_functions
from nodelore.featurizers.base import Corpus, Featurizer
from nodelore.featurizers.sentence import DEFAULT_MODEL, SentenceEmbedder
from nodelore.featurizers.sparse_text import Tfidf
from nodelore.pipeline.cache.corpus import to_list_columns
from nodelore.pipeline.describe import describe_nodes

app = App()


def _sample_texts(graph_name: str, column: str, text_count: int) -> list[str]:
    """Sample distinct texts, so that deduplication gives no advantage."""
    texts = pq.read_table(get_table_paths(graph_name)["nodes"])[column].drop_null().unique()
    return texts.take(np.random.default_rng(0).permutation(len(texts))[:text_count]).to_pylist()


def _encode_uncached(featurizer: Featurizer, texts: list[str] | pa.Array, resources: dict[Any, Any]) -> Any:
    with TemporaryDirectory() as cache:
        return featurizer.fit_transform(Corpus(pa.array(texts), cache=Path(cache), resources=resources))[1]


@app.command(name="speed")
def measure_speed(abstracts: int = 480, lines: int = 2000, rounds: int = 3) -> None:
    """Time `abstracts` long and `lines` short texts `rounds` times, with the models loaded.

    nodelore's time includes writing its cache.
    """
    from sentence_transformers import SentenceTransformer

    resources: dict[Any, Any] = {}
    encoders = {"encode": SentenceTransformer(DEFAULT_MODEL, device="cpu").encode} | {
        precision: partial(_encode_uncached, SentenceEmbedder(precision=precision), resources=resources)
        for precision in ("float32", "int8")
    }
    samples = {
        "abstracts": _sample_texts("cora-text", "abstract", abstracts),
        "lines": _sample_texts("debian", "description", lines),
    }
    for sample_name, texts in samples.items():
        for encode in encoders.values():
            encode(texts[:32])
        timings = time_functions({name: partial(encode, texts) for name, encode in encoders.items()}, rounds)
        reference_seconds, reference_vectors = timings["encode"]
        for name, (seconds, vectors) in timings.items():
            cosines = np.sum(vectors * reference_vectors, axis=1)
            print(
                f"{sample_name:9} {name:8} {len(texts) / seconds:7.1f} texts/s {reference_seconds / seconds:5.2f}x  "
                f"cosine: mean {cosines.mean():.6f}, least {cosines.min():.6f}"
            )


def _measure_overhead(text_count: int) -> tuple[int, int]:
    """Return the bytes of the vectors, and the remainder of the peak memory."""
    vectors = _encode_uncached(SentenceEmbedder(precision="int8"), _sample_texts("debian", "name", text_count), {})
    return vectors.nbytes, 1024 * read_peak_kilobytes() - vectors.nbytes


@app.command(name="memory")
def measure_memory(counts: tuple[int, ...] = (10_000, 40_000)) -> None:
    """Measure the peak memory of encoding each number of texts in `counts`."""
    for text_count in counts:
        vector_bytes, overhead = call_in_subprocess(_measure_overhead, text_count)
        print(f"{text_count:9,} texts: {vector_bytes / 1e6:5.0f} MB of vectors, {overhead / 1e6:5.0f} MB besides")


@app.command(name="accuracy")
def measure_accuracy(seeds: int = 5, *, model: str = "gcniii") -> None:
    """Compare int8 with float32 on cora-text's public split, training `model` with `seeds` seeds."""
    graph = read_dataset("cora-text", label="label")
    for precision in ("float32", "int8"):
        run = nodelore.train(graph, deep={"precision": precision}, model=model, seeds=list(range(seeds)))
        print(precision, run, run.metrics["test"]["runs"], flush=True)


@app.command(name="tfidf")
def measure_tfidf(rounds: int = 3) -> None:
    """Compare with scikit-learn on wordnet, with equal settings. Both write their matrix as Parquet."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = describe_nodes(read_dataset("wordnet", label="label"))
    strings = texts.to_pylist()

    def run_scikit_learn() -> Any:
        vectorizer = TfidfVectorizer(min_df=2, max_features=50_000, sublinear_tf=True, dtype=np.float32)
        matrix = csr_array(vectorizer.fit_transform(strings))
        with TemporaryDirectory() as directory:
            table = pa.table(to_list_columns(matrix), names=["indices", "values"])
            pq.write_table(table, Path(directory, "tfidf.parquet"))
        return matrix

    functions = {"scikit-learn": run_scikit_learn, "nodelore": partial(_encode_uncached, Tfidf(), texts, {})}
    for name, (seconds, matrix) in time_functions(functions, rounds).items():
        print(f"{name:12} {seconds:5.2f} s  {matrix.shape[0]:,} x {matrix.shape[1]:,}, {matrix.nnz:,} entries")


if __name__ == "__main__":
    app()
