import json
import subprocess
import sys

import pytest

from nodelore.cli import app, run

PRINT_MODULES_SCRIPT = "import sys; from nodelore.cli import run; assert run(sys.argv[1:]) == 0; print(*sys.modules)"


def list_imported_modules(*arguments):
    command = [sys.executable, "-c", PRINT_MODULES_SCRIPT, *arguments]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split())


@pytest.mark.parametrize("command", [[], ["train"], ["predict"]])
def test_help_imports_no_heavy_library(command):
    assert not list_imported_modules(*command, "--help") & {"numpy", "pyarrow", "pydantic", "torch", "prefect"}


def test_featurize_needs_neither_torch_nor_prefect(project):
    assert not list_imported_modules("featurize", "run.yaml") & {"torch", "prefect"}


@pytest.mark.parametrize("command", [name for name in app if not name.startswith("-")])
def test_every_command_has_help(command, capsys):
    assert run([command, "--help"]) == 0
    assert f"nodelore {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "name"), [("featurizers", "tfidf"), ("models", "gcniii"), ("datasets", "cora"), ("presets", "gcniii-cora")]
)
def test_list_starts_each_line_with_a_name(kind, name, capsys):
    assert run(["list", kind]) == 0
    assert name in [line.split()[0] for line in capsys.readouterr().out.splitlines()]


def test_schema_prints_json(capsys):
    assert run(["schema"]) == 0
    assert json.loads(capsys.readouterr().out)["required"] == ["graphs"]
