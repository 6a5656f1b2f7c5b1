"""The Triton kernels in Triton's interpreter, against the reference. `make test-triton` turns the interpreter on."""

import os

import numpy as np
import pytest
import torch

from benchmarks.gpu import graphs, models
from benchmarks.gpu.harness import BenchmarkContext
from nodelore.gnn.kernels import choose_kernels, operator_cases
from nodelore.gnn.kernels.reference import ResidualStackSpec
from nodelore.gnn.kernels.sparse import SparseMatrix
from tests.gnn.simulated import DEVICE, simulate_gpu

pytestmark = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="needs TRITON_INTERPRET=1")

CPU = torch.device("cpu")
CASES = operator_cases.build_cases()


@pytest.fixture
def kernels():
    return choose_kernels("triton", CPU)


@pytest.fixture(autouse=True)
def memory_checker(monkeypatch):
    """Detects errors that the interpreter ignores: out-of-bounds access, and two writes to one address."""
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    launch, load, store = (
        GridExecutor.__call__,
        InterpreterBuilder.create_masked_load,
        InterpreterBuilder.create_masked_store,
    )
    spans, written = [], []

    def validate_addresses(pointers, mask):
        used = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        starts, stops = np.array(spans, np.uint64).T
        assert ((starts <= used[:, None]) & (used[:, None] < stops)).any(1).all(), "out of bounds"
        return used

    def launch_with_checks(self, *arguments, **options):
        tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        assert all(tensor.is_contiguous() for tensor in tensors)
        spans[:], written[:] = [(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes) for tensor in tensors], []
        launch(self, *arguments, **options)
        assert len(set(written)) == len(written), "written twice"

    def load_with_checks(self, pointers, mask, *rest, **options):
        validate_addresses(pointers, mask)
        return load(self, pointers, mask, *rest, **options)

    def store_with_checks(self, pointers, value, mask, *rest, **options):
        written.extend(validate_addresses(pointers, mask).tolist())
        return store(self, pointers, value, mask, *rest, **options)

    monkeypatch.setattr(GridExecutor, "__call__", launch_with_checks)
    monkeypatch.setattr(InterpreterBuilder, "create_masked_load", load_with_checks)
    monkeypatch.setattr(InterpreterBuilder, "create_masked_store", store_with_checks)


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients_match_the_reference(kernels, name):
    assert operator_cases.check_case(CASES[name], kernels, CPU) < 1e-5


def test_half_precision_is_within_tolerance(kernels):
    with kernels.use_precision(torch.float16):  # The interpreter has no bfloat16 arithmetic. The code is the same.
        assert 1e-5 < operator_cases.check_case(CASES["stack, linear"], kernels, CPU) < 4e-3


@pytest.mark.parametrize("model", ["gcniii", "cen-dgcnn", "gat", "sage"])
def test_whole_models_match_the_reference(monkeypatch, model):
    """Models pass strided views and leading blocks of matrices."""
    monkeypatch.setattr(graphs, "SMALL", graphs.GraphShape(30, 40, 3, 21, train_fraction=0.5))
    monkeypatch.setattr(BenchmarkContext, "require_gpu", lambda _: None)
    models.check_gradients(BenchmarkContext("cpu", toy=True), "triton", model, "node")


def test_operators_never_synchronise(monkeypatch):
    from triton.runtime.interpreter import GridExecutor

    def assert_device_arguments(_, *arguments, **options):
        assert all(argument.device == DEVICE for argument in arguments if isinstance(argument, torch.Tensor))

    monkeypatch.setattr(GridExecutor, "__call__", assert_device_arguments)
    with simulate_gpu(monkeypatch):
        for model in ("gcniii", "cen-dgcnn", "gat"):
            models.check_no_synchronization(BenchmarkContext("cuda", toy=True), "triton", model, "node")


def test_residual_stack_output_is_equal_without_gradients(kernels):
    spec = ResidualStackSpec(
        SparseMatrix.from_scipy(operator_cases.build_irregular_matrix(20, 20)), [20, 20, 9], 0.1, relu=True
    )
    h, weights = torch.randn(20, 5), torch.randn(2, 5, 5, requires_grad=True)
    with torch.no_grad():
        inference_output = kernels.apply_residual_stack(spec, h, h, weights)
    assert inference_output.equal(kernels.apply_residual_stack(spec, h, h, weights))


def test_hub_row_is_reduced_in_logarithmic_levels():
    from nodelore.gnn.kernels.gpu.scheduling import SEGMENT_SIZE, get_levels

    matrix = SparseMatrix.from_scipy(operator_cases.build_irregular_matrix(10, 200_000))
    tables = [level.table for level in get_levels(matrix.pattern)]
    assert len(tables) == 4
    assert max(table[:, 2].max() for table in tables) == SEGMENT_SIZE
    assert tables[0][:, 2].sum() == len(matrix.values)
    assert sorted(row for table in tables for row in table[table[:, 3] < 0, 0].tolist()) == list(range(10))


def test_dropout_reads_its_seed_from_memory():
    from nodelore.gnn.kernels.gpu.dropout import Dropout

    x, seed = torch.ones(500), torch.tensor([2**61])
    first = Dropout.apply(x, seed, 0.5)
    assert first.equal(Dropout.apply(x, seed, 0.5))
    assert not first.equal(Dropout.apply(x, seed.add_(1), 0.5))


@pytest.mark.parametrize("rate", [0.1, 0.6])
def test_dropout_masks_are_unbiased_and_uncorrelated(kernels, rate):
    torch.manual_seed(0)
    draws = torch.stack([kernels.apply_dropout(torch.ones(100, 64), rate) for _ in range(8)])
    assert draws.mean().item() == pytest.approx(1, abs=0.02)
    keep_mask = (draws > 0).float()
    for series in (keep_mask.flatten(1), keep_mask.flatten(0, 1).T, keep_mask.transpose(0, 1).flatten(1)):
        correlations = torch.corrcoef(series) - torch.eye(len(series))
        assert correlations.abs().max() < 5.5 / series.shape[1] ** 0.5
