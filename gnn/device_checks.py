"""The checks that `self_check` runs in a child process: python -m nodelore.gnn.device_checks CHECK KERNELS DEVICE"""

import sys

import torch
from torch import Tensor

from nodelore.gnn.capture import CudaGraphs
from nodelore.gnn.config import TrainConfig
from nodelore.gnn.devices import enable_determinism
from nodelore.gnn.kernels import choose_kernels
from nodelore.gnn.kernels.operator_cases import (
    ROW_COUNT,
    MismatchError,
    build_cases,
    build_irregular_matrix,
    check_case,
    compute_relative_error,
)
from nodelore.gnn.kernels.reference import Kernels, ResidualStackSpec
from nodelore.gnn.kernels.sparse import SparseMatrix
from nodelore.gnn.optimizers import Adam

CASE_NAMES = (
    *("product, hub row", "attention, hub row", "attention, hub column"),
    *("projection", "channels, width 64", "stack, width 64", "stack, skip"),
)
"""Together they launch every Triton kernel, forward and backward."""
_WIDTH, _STEP_COUNT, _TOLERANCE = 64, 5, 1e-4


def check_operators(kernels: Kernels, device: torch.device) -> None:
    """Compare each operator of `kernels` on `device` with the float64 reference on the CPU."""
    cases = build_cases()
    for name in CASE_NAMES:
        try:
            check_case(cases[name], kernels, device, repeat_count=1)
        except MismatchError as error:
            raise MismatchError(f'in the case "{name}", {error}') from None


def check_capture(kernels: Kernels, device: torch.device) -> None:
    """Check that replays of a training step with `kernels` on `device` give the losses of eager execution."""
    cuda_graphs = CudaGraphs(device)
    with enable_determinism(TrainConfig(), device):
        expected, actual = _train_layers(kernels, device, None), _train_layers(kernels, device, cuda_graphs)
    if not cuda_graphs.graph_count:
        raise MismatchError("the step synchronises with the host, so it was not captured")
    if (error := compute_relative_error(actual, expected.cpu().double())) >= _TOLERANCE:
        raise MismatchError(f"the relative error of the replayed losses is {error:.1e}")


def _train_layers(kernels: Kernels, device: torch.device, cuda_graphs: CudaGraphs | None) -> Tensor:
    """Return the loss of each step. Dropout makes it differ if a replay reuses its random numbers."""
    torch.manual_seed(0)
    matrix = SparseMatrix.from_scipy(build_irregular_matrix(ROW_COUNT, ROW_COUNT), device)
    spec = ResidualStackSpec(matrix, [ROW_COUNT] * 3, 0.2, relu=True, dropout=0.4)
    shapes = (ROW_COUNT, _WIDTH), (2, _WIDTH, _WIDTH), (ROW_COUNT,)
    x, weights, scores = parameters = [torch.randn(shape).to(device).requires_grad_() for shape in shapes]
    optimizer = Adam(parameters, 0.01, fused=True, capturable=cuda_graphs is not None)

    def train_step() -> Tensor:
        optimizer.zero_grad()
        attention, _ = kernels.compute_attention(matrix.pattern, matrix.values, scores, scores)
        h = kernels.multiply_sparse(SparseMatrix(matrix.pattern, attention), kernels.apply_dropout(x, 0.4))
        loss = kernels.apply_residual_stack(spec, h, h, weights).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return torch.stack([cuda_graphs.run_step(train_step) if cuda_graphs else train_step() for _ in range(_STEP_COUNT)])


@torch.enable_grad()
def run_check(check_name: str, kernels_name: str, device: torch.device) -> None:
    """Run `check_name` for the back end `kernels_name` on `device`. Any exception means that it failed."""
    {"operators": check_operators, "capture": check_capture}[check_name](choose_kernels(kernels_name, device), device)


if __name__ == "__main__":
    try:
        run_check(sys.argv[1], sys.argv[2], torch.device(sys.argv[3]))
    except Exception as failure:
        sys.stdout.write(f"{type(failure).__name__}: {failure}".partition("\n")[0][:300])
        raise
