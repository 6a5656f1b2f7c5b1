"""Each operator on irregular inputs, compared with the float64 CPU reference. The self-check runs a subset."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from nodelore.gnn.kernels.reference import Kernels, ResidualStackSpec
from nodelore.gnn.kernels.sparse import DenseMatrix, SparseMatrix

ROW_COUNT = 70
WIDTHS = (1, 7, 64, 83)
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
"""The maximum relative error. A float32 product rounded to TF32 would exceed the first."""


class MismatchError(Exception):
    """A back end's result differs from the expected one."""


@dataclass(frozen=True)
class OperatorCase:
    matrix: csr_array
    operator: Callable[..., Tensor]
    """Takes the kernels, the matrix, and a tensor of each of `shapes`."""
    shapes: tuple[tuple[int, ...], ...]

    def compute_results(
        self, kernels: Kernels, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> list[Tensor]:
        """Run the operator with `kernels` on `device` in `dtype`. Return the output, then every gradient."""
        rng = torch.Generator().manual_seed(0)
        inputs = [torch.randn(shape, generator=rng).to(device, dtype).requires_grad_() for shape in self.shapes]
        matrix = SparseMatrix.from_scipy(self.matrix, device)
        _reset_dropout_seeds(kernels)
        out = self.operator(kernels, SparseMatrix(matrix.pattern, matrix.values.to(dtype)), *inputs)
        return [out.detach(), *torch.autograd.grad(out, inputs, torch.randn(out.shape, generator=rng).to(out))]


def build_irregular_matrix(row_count: int, column_count: int) -> csr_array:
    """Build a `row_count` by `column_count` matrix: about 3 entries per row, an empty row and column, and two hubs."""
    rng = np.random.default_rng(0)
    scattered = rng.integers((row_count - 1, column_count - 1), size=(3 * row_count, 2))
    column_indices, row_indices = np.arange(column_count - 1), np.arange(row_count - 1)
    coordinates = np.unique(
        np.vstack([scattered, np.c_[0 * column_indices + 1, column_indices], np.c_[row_indices, 0 * row_indices]]),
        axis=0,
    )
    return csr_array((rng.random(len(coordinates)) / 3, tuple(coordinates.T)), (row_count, column_count))


def _multiply_sparse(kernels: Kernels, matrix: SparseMatrix, values: Tensor, x: Tensor) -> Tensor:
    return kernels.multiply_sparse(SparseMatrix(matrix.pattern, values), x)


def _project_blocks(kernels: Kernels, matrix: SparseMatrix, x: Tensor, weight: Tensor) -> Tensor:
    indexed = DenseMatrix(x, matrix.pattern.rows[::5].long())
    return torch.cat([kernels.project_block(block, weight, 0.4) for block in (matrix, DenseMatrix(x), indexed)])


def _apply_stack(kernels: Kernels, matrix: SparseMatrix, *tensors: Tensor, **options: Any) -> Tensor:
    return kernels.apply_residual_stack(ResidualStackSpec(matrix, [ROW_COUNT, ROW_COUNT, 20], 0.2, **options), *tensors)


def _compute_attention(
    kernels: Kernels, matrix: SparseMatrix, prior: Tensor, row_scores: Tensor, column_scores: Tensor
) -> Tensor:
    large_logits = 30 * prior + 100  # exp() overflows unless each row's maximum is subtracted.
    return torch.cat(
        [
            *kernels.compute_attention(matrix.pattern, prior, row_scores, column_scores, 0.5),
            *kernels.compute_edge_softmax(matrix.pattern, large_logits),
        ]
    )


def _merge_channels(kernels: Kernels, matrix: SparseMatrix, values: Tensor, *tensors: Tensor) -> Tensor:
    return kernels.merge_channels(SparseMatrix(matrix.pattern, values), *tensors)


def build_cases(hub_degree: int = 1100) -> dict[str, OperatorCase]:
    """Build the cases by name. `hub_degree` is the length of the longest row, and of the longest column."""
    square, cases = build_irregular_matrix(ROW_COUNT, ROW_COUNT), {}
    for name, matrix in (
        ("row", build_irregular_matrix(ROW_COUNT, hub_degree)),
        ("column", csr_array(build_irregular_matrix(ROW_COUNT, hub_degree).T)),
    ):
        (row_count, column_count), values_shape = matrix.shape, (matrix.nnz,)
        cases[f"product, hub {name}"] = OperatorCase(matrix, _multiply_sparse, (values_shape, (column_count, 7)))
        cases[f"attention, hub {name}"] = OperatorCase(
            matrix, _compute_attention, (values_shape, (row_count,), (column_count,))
        )
    cases["product, no entries"] = OperatorCase(csr_array((5, 3)), _multiply_sparse, ((0,), (3, 7)))
    cases["projection"] = OperatorCase(square, _project_blocks, ((ROW_COUNT, ROW_COUNT), (ROW_COUNT, 7)))
    for width in WIDTHS:
        hidden_shape, channel_count = (ROW_COUNT, width), 1 if width == 1 else 3
        filters = build_irregular_matrix(20 * channel_count, ROW_COUNT)
        cases[f"product, width {width}"] = OperatorCase(square, _multiply_sparse, ((square.nnz,), hidden_shape))
        shapes = (filters.nnz,), hidden_shape, (20, width), (20, width), (2,), (channel_count * width, width)
        cases[f"channels, width {width}"] = OperatorCase(filters, _merge_channels, shapes)
        stack_operator = partial(_apply_stack, relu=True, dropout=0.4)
        cases[f"stack, width {width}"] = OperatorCase(
            square, stack_operator, (hidden_shape, hidden_shape, (2, width, width))
        )
    hidden_shape, weights = (ROW_COUNT, 7), (2, 7, 7)
    cases["stack, skip"] = OperatorCase(
        square, partial(_apply_stack, relu=True, skip=True), (hidden_shape, hidden_shape, weights)
    )
    cases["stack, no weights"] = OperatorCase(
        square, partial(_apply_stack, dropout=0.4, skip=True), (hidden_shape, hidden_shape)
    )
    cases["stack, propagation alone"] = OperatorCase(square, _apply_stack, (hidden_shape, hidden_shape))
    cases["stack, linear"] = OperatorCase(
        square, partial(_apply_stack, dropout=0.4), ((ROW_COUNT, 83), (ROW_COUNT, 83), (2, 83, 83))
    )
    return cases


HALF_PRECISION_CASES = ("projection", "stack, linear")
"""The cases for half precision. In the others, rounding would move some units across a ReLU's threshold."""


def _reset_dropout_seeds(kernels: Kernels) -> None:
    """Use sequential Triton seeds, because one draw for a whole stack differs from one draw per layer."""
    torch.manual_seed(0)
    drawn_count = 0

    def draw_seeds(seed_count: int, device: torch.device) -> Tensor:
        nonlocal drawn_count
        drawn_count += seed_count
        return 2**61 + torch.arange(drawn_count - seed_count, drawn_count, device=device)

    vars(kernels)["draw_seeds"] = draw_seeds


@contextmanager
def _fill_uninitialized_memory() -> Iterator[None]:
    """Make torch fill new tensors with NaN, which exposes any element that a kernel does not write."""
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    """Return |`actual` - `expected`| / |`expected`| in the Frobenius norm, or infinity for NaN."""
    if actual.shape != expected.shape:
        raise MismatchError(f"the shape is {actual.shape}, not {expected.shape}")
    error = float((actual.cpu().double() - expected).norm() / expected.norm().clamp_min(1e-12))
    return error if error == error else float("inf")


def check_case(case: OperatorCase, kernels: Kernels, device: torch.device, repeat_count: int = 0) -> float:
    """Compare `kernels` on `device` with the reference, and return the maximum relative error in `case`.

    Raises:
        MismatchError: If the output or a gradient exceeds the tolerance, or differs in `repeat_count` further runs.
    """
    with _fill_uninitialized_memory():
        actual, *repetitions = (case.compute_results(kernels, device) for _ in range(1 + repeat_count))
    if not all(a.equal(b) for repetition in repetitions for a, b in zip(actual, repetition, strict=True)):
        raise MismatchError("the results are not deterministic")
    reference = Kernels()
    vars(reference)["apply_dropout"] = lambda x, rate: (
        x * kernels.apply_dropout(torch.ones(x.shape, device=device), rate).cpu()
    )
    _reset_dropout_seeds(kernels)
    errors = list(
        map(compute_relative_error, actual, case.compute_results(reference, torch.device("cpu"), torch.float64))
    )
    if max(errors) >= TOLERANCES[kernels.dtype]:
        raise MismatchError(f"the relative errors of the output and the gradients are {errors}")
    return max(errors)
