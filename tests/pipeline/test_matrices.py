import gc
import resource
import signal
import tracemalloc

import numpy as np
import psutil
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

import nodelore
from nodelore.featurizers.export import export_features
from nodelore.pipeline import matrices
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.matrices import allocate_zeros, concatenate_columns


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(matrices, "MEMMAP_THRESHOLD_BYTES", 1000)
    monkeypatch.setenv("NODELORE_SCRATCH", str(tmp_path))
    return tmp_path


def count_memory_maps(directory):
    return sum(region.path.startswith(str(directory)) for region in psutil.Process().memory_maps())


def test_large_matrix_is_memory_mapped_and_released(scratch_directory):
    small, large = allocate_zeros((2, 3)), allocate_zeros((100, 30))
    large[7] = 1
    assert (type(large), large.dtype, large.sum(), small.sum()) == (np.ndarray, np.float32, 30, 0)
    assert (count_memory_maps(scratch_directory), list(scratch_directory.iterdir())) == (1, [])
    del large
    gc.collect()
    assert count_memory_maps(scratch_directory) == 0


def test_insufficient_disk_space_raises_at_allocation():
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**30, limits[1]))
    try:
        with pytest.raises(ConfigError, match=r"4\.0 GB in .* NODELORE_SCRATCH"):
            allocate_zeros((1_000_000, 1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_dense_and_sparse_matrices_are_concatenated():
    dense = np.random.default_rng(0).random((5000, 3), np.float32)
    np.testing.assert_array_equal(concatenate_columns([dense, csr_array(dense * 2)]), np.hstack([dense, dense * 2]))


class WideVectorPlugin:
    fingerprint = "1"

    def __call__(self, texts):
        return np.array([float(text) for text in texts], np.float32)[:, None].repeat(2048, axis=1)


def test_featurizing_and_exporting_make_no_full_copy(scratch_directory, monkeypatch):
    monkeypatch.setattr("nodelore.pipeline.cache.rows.SHARD_BYTES", 2**20)
    monkeypatch.setattr("nodelore.pipeline.cache.maintenance.SHARD_BYTES", 2**20)
    monkeypatch.setattr("nodelore.featurizers.export._ROW_GROUP_VALUES", 2**18)
    numbers = np.arange(6000)
    graph = nodelore.read(nodes=pa.table({"id": numbers, "number": numbers}), text="{number}")
    featurize = nodelore.featurize
    for encoded_count in (6000, 0):
        tracemalloc.start()
        features = featurize(graph, wide="none", deep=WideVectorPlugin())
        export_features(graph, features, scratch_directory / "features.parquet")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        matrix = features.deep[0].matrix
        assert (features.encoded_count, matrix[:, -1].tolist()) == (encoded_count, numbers.tolist())
        assert peak < matrix.nbytes / 3


def test_uncached_plugin_with_duplicate_texts_makes_no_full_copy():
    numbers = np.arange(6000) % 5000
    graph = nodelore.read(nodes=pa.table({"id": np.arange(6000), "number": numbers}), text="{number}")
    featurize = nodelore.featurize
    tracemalloc.start()
    matrix = featurize(graph, wide="none", deep=lambda texts: WideVectorPlugin()(texts)).deep[0].matrix
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matrix[:, -1].tolist() == numbers.tolist()
    assert peak < matrix.nbytes / 3
