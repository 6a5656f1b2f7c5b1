from types import SimpleNamespace

import torch

from nodelore.cli import run
from nodelore.gnn.kernels import compile_in_background, precompile
from nodelore.gnn.kernels.cpu import products, stack


def test_precompiled_signatures_match_those_of_training(project, monkeypatch, caplog):
    monkeypatch.setattr(precompile, "partition_blocks", SimpleNamespace(stats=SimpleNamespace(cache_path=project)))
    caplog.set_level("INFO", "nodelore")
    state = torch.get_rng_state()
    with compile_in_background("auto", torch.device("cpu")):
        assert "Compiling" in caplog.text
    assert torch.equal(state, torch.get_rng_state())
    kernels = (
        products._apply_dropout,
        products._multiply_sparse,
        products._project_dense,
        products._project_dense_backward,
        stack._apply_layer_backward,
    )
    compiled = [list(kernel.signatures) for kernel in kernels]
    assert run(["train", "run.yaml", "train.kernels=numba", "train.epochs=2", "features.deep=random-dense"]) == 0
    assert all(compiled)
    assert compiled == [kernel.signatures for kernel in kernels]
