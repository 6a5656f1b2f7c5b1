from pathlib import Path

import pytest

from nodelore.cli import run as run_cli
from nodelore.featurizers.plugins import secrets
from nodelore.runs.config_file import load_config
from nodelore.runs.studies.source import StudySource
from tests.projects import read_directory_contents

KEY = "placeholder-key-0123456789"
PLUGIN = """
def embed(texts, api_key):
    assert api_key.startswith("placeholder"), f"invalid key {api_key}"
    return [[len(text), 1] for text in texts]
embed.fingerprint = "1"
"""


def test_secret_is_not_stored_and_is_read_from_environment(project, empty_cache, monkeypatch, capsys):
    Path("keyed.py").write_text(PLUGIN)
    overrides = [f'deep={{type: "keyed:embed", api_key: {KEY}}}', "epochs=1"]
    assert KEY not in load_config("run.yaml", overrides).model_dump_json()
    assert KEY not in StudySource.from_file("run.yaml", overrides).model_dump_json()
    assert run_cli(["train", "run.yaml", *overrides]) == 0
    assert KEY not in str([read_directory_contents(directory) for directory in (project, empty_cache)])
    assert run_cli(["compare", "run.yaml", *overrides]) == 1

    monkeypatch.setattr(secrets, "_process_secrets", {})
    Path("nodes.csv").write_text(Path("nodes.csv").read_text() + "new,gill reef,\n")
    command = ["predict", "run", "-o", "out.csv", "--allow", "keyed:embed"]
    assert run_cli(command[:-2]) == run_cli(command) == 1
    monkeypatch.setenv("NODELORE_KEYED_EMBED_API_KEY", "revoked-0123")
    assert run_cli(command) == 1
    monkeypatch.setenv("NODELORE_KEYED_EMBED_API_KEY", "placeholder-rotated")
    assert run_cli(command) == 0
    output = "".join(capsys.readouterr())
    assert "Set the environment variable NODELORE_KEYED_EMBED_API_KEY" in output
    assert KEY not in output and "revoked-0123" not in output


@pytest.mark.parametrize(
    "settings", [{"headers": {"Authorization": KEY}}, {"openai_key": KEY}, {"url": f"db://me:{KEY}@host/x"}]
)
def test_secrets_are_replaced_and_restored(settings):
    redacted, values = secrets.extract_secrets("a:b", settings)
    assert KEY not in str(redacted)
    assert secrets.insert_secrets(redacted, values) == settings


def test_other_settings_are_unchanged():
    settings = {"sort_key": "title", "pad_token": "[PAD]", "url": "http://host:80/v1", "prompt": "${TEXT}"}
    assert secrets.extract_secrets("a:b", settings) == (settings, {})
    assert secrets.insert_secrets(settings, {}) == settings
