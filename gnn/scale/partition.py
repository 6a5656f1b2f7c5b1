"""Partitions a graph with METIS into clusters of equal size with few edges between them."""

import logging
from types import ModuleType

import numpy as np
from joblib import Parallel, delayed, parallel_config
from scipy.sparse import csr_array

from nodelore.pipeline.optional import import_optional

logger = logging.getLogger(__name__)

_MAX_IN_PROCESS_PAIRS = 1_000_000
_REFINEMENT_ITERATIONS = 2


def import_metis() -> ModuleType:
    """Import pymetis, or raise a `ConfigError` that says how to install it."""
    return import_optional("pymetis", "pymetis", "Training in mini-batches")


def partition_graph(num_nodes: int, sources: np.ndarray, targets: np.ndarray, cluster_count: int) -> np.ndarray:
    """Assign each node to a cluster. A single cluster does not need pymetis.

    Args:
        num_nodes: The number of nodes.
        sources: The lower endpoint of each distinct linked pair, [pairs].
        targets: The higher endpoint, [pairs].
        cluster_count: The number of clusters.

    Returns:
        Cluster ids below `cluster_count`, int32 [num_nodes].
    """
    if cluster_count == 1:
        return np.zeros(num_nodes, np.int32)
    if len(sources) <= _MAX_IN_PROCESS_PAIRS:
        return _run_metis(num_nodes, sources, targets, cluster_count)
    logger.info("Finding clusters among %s linked pairs", f"{len(sources):,}")
    # METIS holds the GIL until it returns. A subprocess keeps Ctrl-C working, and releases its memory on exit.
    with parallel_config("loky", n_jobs=2, idle_worker_timeout=1):
        return Parallel(max_nbytes=None)([delayed(_run_metis)(num_nodes, sources, targets, cluster_count)])[0]


def _run_metis(num_nodes: int, sources: np.ndarray, targets: np.ndarray, cluster_count: int) -> np.ndarray:
    pymetis = import_metis()
    matrix = csr_array((np.ones(len(sources), bool), (sources, targets)), shape=(num_nodes, num_nodes))
    matrix = matrix + matrix.T
    csr_arrays = (array.astype(pymetis.zero_copy_dtype()) for array in (matrix.indptr, matrix.indices))
    options = pymetis.Options(seed=0, niter=_REFINEMENT_ITERATIONS)
    partition = pymetis.part_graph(cluster_count, pymetis.CSRAdjacency(*csr_arrays), recursive=False, options=options)
    return np.asarray(partition.vertex_part, np.int32)
