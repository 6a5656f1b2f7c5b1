"""Versions and rollback, on local disk and on a remote file system."""

import os
import shutil
import subprocess
import sys
import uuid
from functools import partial
from itertools import count
from pathlib import Path

import pytest

import nodelore
from nodelore.cli import run as run_cli
from nodelore.pipeline import storage
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.paths import to_path
from nodelore.runs import run as run_module
from nodelore.runs import store as store_module
from nodelore.runs.store import open_store
from nodelore.runs.versions import KEPT_VERSION_COUNT, write_checksums
from tests.format_1.make import SAVED
from tests.projects import read_directory_contents

FILES = ("metrics", "model/network", "model/weights")
KILL_AT_EACH_OPERATION = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from nodelore.runs.store import open_store

def save_version(run_directory, text):
    with open_store(run_directory).stage_save() as staging_directory:
        shutil.copytree(template.with_name(text), staging_directory, dirs_exist_ok=True, copy_function=os.link)

os.fsync = lambda descriptor: None
open_store(Path(sys.argv[1], "run")).list_versions()  # Builds the pointer's validator before the forks.
EVENTS = "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.link"
template, action = Path(sys.argv[1]), sys.argv[2]
for index in itertools.count():
    directory = shutil.copytree(template, template.with_name(f"kill{index}")) / "run"
    if not (pid := os.fork()):
        operations = itertools.count()
        def kill(event, arguments):
            if (event in EVENTS or (event == "open" and arguments[2] & os.O_CREAT)) and next(operations) == index:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        save_version(directory, "new") if action == "save" else open_store(directory).roll_back()
        os._exit(0)
    if (status := os.waitpid(pid, 0)[1]) != signal.SIGKILL:
        sys.exit(bool(status))
"""


def save_version(run_directory, text):
    with open_store(run_directory).stage_save() as staging_directory:
        (staging_directory / "model").mkdir()
        for name in FILES:
            (staging_directory / name).write_text(text)
        write_checksums(staging_directory / "model")


def read_version(run_directory):
    with open_store(run_directory).open_snapshot("metrics", "model") as snapshot:
        [text] = {(snapshot / name).read_text() for name in FILES}
    return text


def read_all_versions(run_directory):
    """Roll back to the oldest version, and return the text of each."""
    store, texts = open_store(run_directory), []
    for index, version_id in enumerate(store.list_versions()):
        assert (store.roll_back() if index else store.read_version_id()) == version_id
        texts.append(read_version(run_directory))
    return texts


@pytest.fixture(autouse=True)
def skip_fsync(monkeypatch):
    """It is slow, and matters only for a power failure."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(params=["local", "remote"])
def run_directory(request, tmp_path):
    return tmp_path / "run" if request.param == "local" else to_path(f"memory://{uuid.uuid4().hex}/run")


def test_last_versions_are_kept_and_restored_to_documented_paths(run_directory):
    store = open_store(run_directory)
    assert (store.list_versions(), store.read_version_id()) == ([], None)
    for number in range(8):
        save_version(run_directory, str(number))
    storage.write_atomically(run_directory / "notes", b"mine")
    version_id = store.read_version_id()
    with store.stage_save() as staging_directory:
        (staging_directory / "features").write_text("exported")
    assert store.read_version_id() == version_id
    assert read_all_versions(run_directory) == [str(7 - index) for index in range(1 + KEPT_VERSION_COUNT)]
    contents = [storage.read_bytes(run_directory / name) for name in (*FILES, "notes", "features")]
    assert contents == [b"2", b"2", b"2", b"mine", b"exported"]
    with pytest.raises(DataError, match="no earlier version"):
        store.roll_back()
    save_version(run_directory, "8")
    assert read_all_versions(run_directory) == ["8", "2"]


def test_damaged_version_is_not_restored(run_directory):
    save_version(run_directory, "old")
    old_id = open_store(run_directory).read_version_id()
    save_version(run_directory, "new")
    archive = run_directory / (".versions" if isinstance(run_directory, Path) else ".saves") / old_id
    storage.write_atomically(archive / "model" / "weights", b"odd")
    with pytest.raises(DataError, match="weights is damaged"):
        open_store(run_directory).roll_back()
    assert read_version(run_directory) == "new"


def test_released_run_gains_versions(run_directory):
    released_files = read_directory_contents(SAVED / "node")
    for name, content in released_files.items():
        storage.write_atomically(run_directory / name.as_posix(), content)
    nodelore.load(SAVED / "link").save(run_directory)
    assert nodelore.load(run_directory).config.task.type == "link"
    assert run_cli(["rollback", str(run_directory)]) == 0
    assert nodelore.load(run_directory).config.task.type == "node"
    for name, content in released_files.items():
        assert name.name == "nodelore.json" or storage.read_bytes(run_directory / name.as_posix()) == content


def test_zipped_run_keeps_its_versions(tmp_path):
    for text in ("old", "new"):
        save_version(tmp_path / "run", text)
    shutil.unpack_archive(shutil.make_archive(tmp_path / "run", "zip", tmp_path / "run"), tmp_path / "copy")
    assert read_all_versions(tmp_path / "copy") == ["new", "old"]


@pytest.mark.parametrize(
    ("action", "before", "after"),
    [("save", [], ["new"]), ("save", ["b", "a"], ["new", "b", "a"]), ("rollback", ["b", "a"], ["a"])],
)
def test_sigkill_at_any_local_file_operation_leaves_whole_versions(tmp_path, action, before, after):
    (template := tmp_path / "template").mkdir()
    for text in reversed(before):
        save_version(template / "run", text)
    save_version(tmp_path / "new", "new")
    (tmp_path / "new" / "nodelore.json").unlink()
    subprocess.run([sys.executable, "-c", KILL_AT_EACH_OPERATION, template, action], check=True)
    outcomes = set()
    for directory in tmp_path.glob("kill*"):
        if (directory / "run").exists():
            texts = read_all_versions(shutil.copytree(directory / "run", directory / "copy"))
        else:
            texts = []
        outcomes.add(tuple(texts))
        save_version(directory / "run", "later")
        assert read_all_versions(directory / "run") == ["later", *texts]
    assert outcomes == {tuple(before), tuple(after)}


@pytest.mark.parametrize(("action", "after"), [("save", ("new", "b", "a")), ("rollback", ("a",))])
def test_stop_at_any_remote_write_leaves_whole_versions(monkeypatch, action, after):
    def write_or_stop(write, operations, stop_index, *arguments):
        if next(operations) >= stop_index:
            raise KeyboardInterrupt
        write(*arguments)

    outcomes = set()
    for stop_index in count():
        run_directory, operations = to_path(f"memory://{uuid.uuid4().hex}/run"), count()
        for text in "ab":
            save_version(run_directory, text)
        with monkeypatch.context() as patch:
            for name in ("upload_file", "copy_file", "remove_path"):
                patch.setattr(storage, name, partial(write_or_stop, getattr(storage, name), operations, stop_index))
            try:
                save_version(run_directory, "new") if action == "save" else open_store(run_directory).roll_back()
                break
            except KeyboardInterrupt:
                pass
        outcomes.add(tuple(read_all_versions(run_directory)))
        storage.remove_path(run_directory)
    assert outcomes == {("b", "a"), after}


def test_killed_save_is_readable_without_write_access(tmp_path, monkeypatch):
    def raise_error(*arguments):
        raise PermissionError

    save_version(tmp_path / "run", "old")
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(storage, "remove_path", lambda path: path.name == "model" and raise_error())
        save_version(tmp_path / "run", "new")
    monkeypatch.setattr(store_module, "FileLock", raise_error)
    assert ((tmp_path / "run/model/weights").read_text(), read_version(tmp_path / "run")) == ("old", "new")


def test_save_during_load_restarts_the_load(tmp_path, monkeypatch):
    pending_runs = [nodelore.load(SAVED / "link")]
    nodelore.load(SAVED / "node").save(tmp_path / "run")
    load_bundle = run_module.load_bundle

    def save_and_load_bundle(*arguments, **options):
        if pending_runs:
            pending_runs.pop().save(tmp_path / "run")
        return load_bundle(*arguments, **options)

    monkeypatch.setattr(run_module, "load_bundle", save_and_load_bundle)
    run = nodelore.load(tmp_path / "run")
    assert run.config.task.type == run.predictor.task.config.type == "link"


def test_a_run_in_the_default_output_survives_another_target(project, capsys):
    command = ["train", "run.yaml", "output=null", "epochs=1"]
    assert run_cli(command) == run_cli([*command, "model=gcn"]) == 0
    assert run_cli([*command, "task=link"]) == 0
    assert 'holds a run for the node task with the label "topic"' in capsys.readouterr().err
    assert run_cli(["rollback", "runs/nature"]) == run_cli(["rollback", "runs/nature"]) == 0
    assert nodelore.load("runs/nature").config.model.type == "gcniii"
    assert run_cli(["rollback", "runs/nature"]) == run_cli(["rollback", "absent/run"]) == 1
    assert not Path("absent").exists()
