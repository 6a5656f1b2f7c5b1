"""Damaged runs, invalid YAML, a full disk and an ASCII terminal give an error message or the right output."""

import os
import resource
import shutil
import subprocess
import sys

import pytest

import nodelore
from nodelore.cli import run as run_cli
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.runs.config_file import load_config
from tests.format_1.make import SAVED
from tests.projects import read_directory_contents


def test_damage_to_any_model_file_is_detected(tmp_path):
    directory = nodelore.load(SAVED / "node").save(tmp_path / "run")
    for path in (directory / "model").iterdir():
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(DataError, match=f"{path.name} is damaged"):
            nodelore.load(directory)
        path.write_bytes(content)


@pytest.mark.parametrize("content", ["{}", "[]", "null", "[" * 100_000], ids=lambda content: content[:4])
@pytest.mark.parametrize(
    "name", ["model/network.json", "model/featurizers.json", "metrics.json", "features.json", "report.json"]
)
def test_invalid_json_in_released_run_names_the_file(tmp_path, capsys, name, content):
    directory = shutil.copytree(SAVED / "node", tmp_path / "run")
    (directory / name).write_text(content)
    with pytest.raises(DataError, match=name):
        nodelore.load(directory)
    if not name.startswith("model"):
        assert run_cli(["report", str(directory)]) == 1
        assert name in capsys.readouterr().err


@pytest.mark.parametrize(("name", "content"), [("report.json", '{"provenance": 1, "graphs": {}}'), ("config.yaml", "")])
def test_report_of_malformed_run_is_an_error(tmp_path, capsys, name, content):
    directory = shutil.copytree(SAVED / "node", tmp_path / "run")
    (directory / name).write_text(content)
    assert run_cli(["report", str(directory)]) == 1
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    "value",
    [
        "[" * 600 + "]" * 600,
        "[" * 60 + "]" * 60,
        "&a [*a]",
        "[&a0 [0], " + ", ".join(f"&a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(9)) + "]",
    ],
    ids=["past the recursion limit", "deep", "cyclic", "exponential"],
)
def test_deep_or_exponential_yaml_is_rejected(tmp_path, value):
    (tmp_path / "run.yaml").write_text(f"graphs: {value}")
    with pytest.raises(ConfigError, match=r"run.yaml .* aliases"):
        load_config(tmp_path / "run.yaml")
    with pytest.raises(ConfigError, match="aliases"):
        load_config(None, [f"graphs={value}"])


def test_full_disk_at_any_file_preserves_the_run(tmp_path):
    run = nodelore.load(SAVED / "node")
    before = read_directory_contents(run.save(tmp_path / "run"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for size in map(len, before.values()):
        with pytest.raises(nodelore.NodeloreError, match=r"Cannot save .* Free space"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, limits[1]))
            try:
                run.save(tmp_path / "run")
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert read_directory_contents(tmp_path / "run") == before


def test_ascii_stdout_escapes_other_characters(project):
    command = [sys.executable, "-m", "nodelore", "inspect", "run.yaml", "text=café {title}"]
    assert b"caf\\xe9" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
