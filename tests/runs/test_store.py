from concurrent.futures import ThreadPoolExecutor

import pytest

from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.runs.store import open_store
from tests.projects import read_directory_contents


def save_files(run_directory, **files):
    with open_store(run_directory).stage_save() as staging_directory:
        for name, text in files.items():
            (staging_directory / name).write_text(text)


def read_files(run_directory):
    return {path.name: path.read_text() for path in run_directory.iterdir() if path.name != "nodelore.json"}


def test_save_replaces_run_files_and_preserves_user_files(tmp_path):
    save_files(tmp_path / "run", a="old")
    (tmp_path / "run" / "notes").write_text("mine")
    save_files(tmp_path / "run", a="new")
    assert read_files(tmp_path / "run") == {"a": "new", "notes": "mine"}


@pytest.mark.parametrize("error_type", [OSError, KeyboardInterrupt])
def test_failed_save_preserves_previous_run(tmp_path, error_type):
    save_files(tmp_path / "run", a="old")
    before = read_directory_contents(tmp_path)
    with pytest.raises(error_type), open_store(tmp_path / "run").stage_save() as staging_directory:
        (staging_directory / "a").write_text("new")
        raise error_type
    assert read_directory_contents(tmp_path) == before


def test_concurrent_saves_leave_consistent_run(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: save_files(tmp_path / "run", a=str(number), b=str(number)), range(8)))
    assert len(set(read_files(tmp_path / "run").values())) == 1


def test_save_during_read_raises_error(tmp_path):
    save_files(tmp_path / "run", a="old")
    with pytest.raises(OSError, match="Try again"), open_store(tmp_path / "run").open_snapshot():
        save_files(tmp_path / "run", a="new")


def test_save_preserves_symlink(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "run").symlink_to("disk")
    save_files(tmp_path / "run", a="new")
    assert (tmp_path / "run").is_symlink()
    assert read_files(tmp_path / "disk") == {"a": "new"}


@pytest.mark.parametrize("target", ["data", "data/metrics.json", "data/metrics.json/run"])
def test_non_run_path_is_not_overwritten(tmp_path, target):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "metrics.json").write_text("mine")
    before = read_directory_contents(tmp_path)
    with pytest.raises(ConfigError, match="Choose another `output`"):
        save_files(tmp_path / target, a="new")
    assert read_directory_contents(tmp_path) == before


@pytest.mark.parametrize(
    ("marker", "message"), [('{"format": 99}', "run format 99"), ("[]", "format"), ("{", "damaged")]
)
def test_unsupported_format_is_rejected(tmp_path, marker, message):
    (tmp_path / "nodelore.json").write_text(marker)
    with pytest.raises(DataError, match=message), open_store(tmp_path).open_snapshot():
        pass
