"""Background compilation of the common kernels, which overlaps with featurization in the first run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import numpy as np
import torch
from scipy.sparse import csr_array

from nodelore.gnn.kernels.cpu.blocks import partition_blocks
from nodelore.gnn.kernels.cpu.interop import NO_DROPOUT
from nodelore.gnn.kernels.cpu.products import Dropout
from nodelore.gnn.kernels.cpu.simd import LANES
from nodelore.gnn.kernels.numba_ops import NumbaKernels
from nodelore.gnn.kernels.reference import ResidualStackSpec
from nodelore.gnn.kernels.sparse import DenseMatrix, SparseMatrix

logger = logging.getLogger(__name__)


@contextmanager
def precompile_kernels() -> Iterator[None]:
    """Compile unless cached. The body must run no kernel: numba's workqueue threading layer is not thread-safe."""
    if any(Path(partition_blocks.stats.cache_path).glob("*.nbi")):
        yield
        return
    logger.info("Compiling the CPU kernels in the background. Later runs use the cache")
    thread = Thread(target=_run_common_kernels)
    thread.start()
    yield
    thread.join()


def _run_common_kernels() -> None:
    """Run each kernel forward and backward, without advancing torch's generator."""
    kernels, adjacency = NumbaKernels(), SparseMatrix.from_scipy(csr_array(np.eye(LANES, dtype=np.float32)))
    weights = torch.ones(1, LANES, LANES, requires_grad=True)
    h = kernels.multiply_sparse(
        adjacency, Dropout.apply(kernels.project_block(DenseMatrix(torch.ones(LANES, LANES)), weights[0]), NO_DROPOUT)
    )
    h = kernels.apply_residual_stack(ResidualStackSpec(adjacency, [LANES, LANES], 0.1, True, 0.0, False), h, h, weights)
    h.sum().backward()
