"""The outputs and gradients of every back end, compared with the reference."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from nodelore.gnn.kernels import choose_kernels
from nodelore.gnn.kernels.numba_ops import NumbaKernels
from nodelore.gnn.kernels.reference import Kernels, ResidualStackSpec
from nodelore.gnn.kernels.sparse import DenseMatrix, SparseMatrix

WIDTHS = [1, 7, 64, 83]
ROW_COUNT = 203


@pytest.fixture(params=["numba", pytest.param("dgl", marks=pytest.mark.dgl)])
def kernels(request):
    return choose_kernels(request.param, torch.device("cpu"))


def build_irregular_matrix(rows, columns, seed=0):
    """Build a matrix with an empty row, an empty column and a hub."""
    rng = np.random.default_rng(seed)
    dense = rng.random((rows, columns)) * (rng.random((rows, columns)) < 0.03) / 3
    dense[0], dense[-1], dense[:, -1] = 1 / columns, 0, 0
    return SparseMatrix.from_scipy(csr_array(dense))


def assert_matches_reference(kernels, operator, *shapes):
    """`operator(kernels, *tensors)` agrees with the reference, which uses the back end's dropout masks."""
    reference = Kernels()
    reference.apply_dropout = kernels.apply_dropout
    results = []
    for back_end in (kernels, reference):
        torch.manual_seed(0)
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        out = operator(back_end, *inputs)
        results.append([out, *torch.autograd.grad(out, inputs, torch.randn(out.shape))])
    for actual, expected in zip(*results, strict=True):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5 * max(1, expected.abs().max().item()))


def test_reference_spmm_matches_dense_product():
    dense = np.random.default_rng(0).random((9, 5), np.float32).round()
    x = torch.randn(5, 3)
    torch.testing.assert_close(
        Kernels().multiply_sparse(SparseMatrix.from_scipy(csr_array(dense)), x), torch.tensor(dense) @ x
    )


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("pair_count", [0, 1, 500])
def test_pair_dots_match_dense_product(width, pair_count):
    levels, pair_index, level_pairs = (
        torch.randn(3, ROW_COUNT, width),
        torch.randint(ROW_COUNT, (2, pair_count)),
        [(0, 0), (0, 2), (2, 1)],
    )
    expected = torch.stack([(levels[a] @ levels[b].T)[tuple(pair_index)] for a, b in level_pairs], dim=1)
    for back_end in (Kernels(), NumbaKernels()):
        torch.testing.assert_close(
            back_end.compute_pair_dots(levels.unbind(), level_pairs, pair_index), expected, rtol=1e-4, atol=1e-4
        )


@pytest.mark.parametrize("width", WIDTHS)
def test_spmm_matches_reference(kernels, width):
    pattern = build_irregular_matrix(ROW_COUNT, 150).pattern
    assert_matches_reference(
        kernels, lambda k, v, x: k.multiply_sparse(SparseMatrix(pattern, v), x), len(pattern.indices), (150, width)
    )


@pytest.mark.parametrize("dropout", [0, 0.4])
@pytest.mark.parametrize("feature_count", [5, 48])
@pytest.mark.parametrize("kind", ["sparse", "dense", "indexed"])
def test_projection_matches_reference(kernels, kind, feature_count, dropout):
    dense = DenseMatrix(torch.randn(ROW_COUNT, feature_count))
    block = {
        "sparse": build_irregular_matrix(ROW_COUNT, feature_count),
        "dense": dense,
        "indexed": dense.select_rows(torch.randperm(ROW_COUNT)[:101]),
    }[kind]
    assert_matches_reference(kernels, lambda k, weight: k.project_block(block, weight, dropout), (feature_count, 21))
    if kind != "sparse":
        shapes = (ROW_COUNT, feature_count), (feature_count, 21)
        assert_matches_reference(
            kernels, lambda k, x, weight: k.project_block(DenseMatrix(x, block.rows), weight, dropout), *shapes
        )


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    "options", [{}, {"relu": True, "dropout": 0.5}, {"relu": True, "skip": True}, {"dropout": 0.2}]
)
@pytest.mark.parametrize("weighted", [True, False])
def test_residual_stack_matches_reference(kernels, width, options, weighted):
    spec = ResidualStackSpec(
        build_irregular_matrix(ROW_COUNT, ROW_COUNT), [ROW_COUNT, ROW_COUNT, ROW_COUNT, 40], alpha=0.2, **options
    )
    shapes = [(ROW_COUNT, width), (ROW_COUNT, width)] + [(3, width, width)] * weighted
    assert_matches_reference(kernels, lambda k, *tensors: k.apply_residual_stack(spec, *tensors), *shapes)


def test_attention_matches_reference(kernels):
    pattern = build_irregular_matrix(ROW_COUNT, 150).pattern
    entry_count = len(pattern.indices)
    assert_matches_reference(
        kernels, lambda k, *tensors: torch.cat(k.compute_attention(pattern, *tensors, 0.5)), entry_count, ROW_COUNT, 150
    )
    assert_matches_reference(kernels, lambda k, logits: torch.cat(k.compute_edge_softmax(pattern, logits)), entry_count)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("channel_count", [1, 3])
def test_channel_merge_matches_reference(kernels, width, channel_count):
    pattern = build_irregular_matrix(ROW_COUNT * channel_count, 2 * ROW_COUNT).pattern
    shapes = (
        len(pattern.indices),
        (2 * ROW_COUNT, width),
        (ROW_COUNT, width),
        (ROW_COUNT, width),
        2,
        (channel_count * width, width),
    )
    assert_matches_reference(
        kernels, lambda k, values, *rest: k.merge_channels(SparseMatrix(pattern, values), *rest), *shapes
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(rows=st.integers(2, 300), width=st.integers(1, 140), layers=st.integers(1, 4), seed=st.integers(0, 99))
def test_residual_stack_matches_reference_at_any_size(rows, width, layers, seed):
    spec = ResidualStackSpec(
        build_irregular_matrix(rows, rows, seed), [rows] * (layers + 1), alpha=0.1, dropout=0.3, skip=seed % 2 == 0
    )
    shapes = (rows, width), (rows, width), (layers, width, width)
    assert_matches_reference(NumbaKernels(), lambda k, *tensors: k.apply_residual_stack(spec, *tensors), *shapes)


def test_overlapping_passes_do_not_share_workspace():
    spec = ResidualStackSpec(build_irregular_matrix(ROW_COUNT, ROW_COUNT), [ROW_COUNT] * 4, alpha=0.1, relu=True)

    def run_overlapping_passes(kernels, h, weights):
        first = kernels.apply_residual_stack(spec, h, h, weights)
        torch.autograd.grad(first.sum(), weights, retain_graph=True)
        return first + kernels.apply_residual_stack(spec, -h, h, weights)

    assert_matches_reference(NumbaKernels(), run_overlapping_passes, (ROW_COUNT, 16), (3, 16, 16))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.8])
def test_dropout_masks_are_unbiased_and_uncorrelated(rate):
    torch.manual_seed(0)
    draws = torch.stack([NumbaKernels().apply_dropout(torch.ones(2000, 64), rate) for _ in range(16)])
    assert draws.mean().item() == pytest.approx(1, abs=0.01)
    keep_mask = (draws > 0).float()
    assert (keep_mask.mean((0, 1)) - (1 - rate)).abs().max() < 0.015
    layers, columns, rows = (
        keep_mask.flatten(1),
        keep_mask.flatten(0, 1).T,
        keep_mask[:, :100].transpose(0, 1).flatten(1),
    )
    for series in (layers, columns, rows):
        correlations = torch.corrcoef(series) - torch.eye(len(series))
        assert correlations.abs().max() < 5.5 / series.shape[1] ** 0.5
