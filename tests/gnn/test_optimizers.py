import subprocess
import sys

import torch

from nodelore.gnn.optimizers import Adam


def test_adam_matches_torch_adam():
    final_weights = []
    for optimizer_class in (Adam, torch.optim.Adam):
        weights = torch.arange(5.0, requires_grad=True)
        optimizer = optimizer_class([weights], 0.1, weight_decay=0.01, fused=True)
        for _ in range(5):
            optimizer.zero_grad()
            weights.sin().sum().backward()
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        final_weights.append(weights.tolist())
    assert final_weights[0] == final_weights[1] != list(range(5))


def test_train_command_imports_neither_dynamo_nor_sklearn(project):
    script = "import sys; from nodelore.cli import run; run(['train', 'run.yaml']); print(*sys.modules, sep='\\n')"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert (project / "run" / "report.html").exists()
    assert not {"torch._dynamo", "sklearn"} & set(imported)
