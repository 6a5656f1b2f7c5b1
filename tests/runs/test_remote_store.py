"""Runs on a real S3 server."""

import json
import logging
import shutil
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pyarrow.parquet as pq
import pytest

import nodelore
from nodelore.cli import run as run_cli
from nodelore.pipeline import storage
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.paths import to_path
from nodelore.runs import remote_saves
from nodelore.runs.config_file import load_config, read_settings
from nodelore.runs.store import open_store
from tests import s3
from tests.format_1.make import SAVED, build_tables


@pytest.fixture
def run_directory(bucket):
    return to_path(f"{bucket}/runs/one")


def save_files(run_directory, **files):
    with open_store(run_directory).stage_save() as staging_directory:
        for name, text in files.items():
            storage.write_atomically(staging_directory / name, text.encode())


def read_snapshot(run_directory, names="ab"):
    with open_store(run_directory).open_snapshot(*names) as local:
        return [(local / name).read_text() for name in names]


def read_documented_paths(run_directory, names="ab"):
    return [storage.read_bytes(run_directory / name).decode() for name in names]


def test_all_jobs_read_and_write_bucket(project, bucket, capsys, empty_cache):
    for table in ("nodes.csv", "edges.csv"):
        storage.upload_file(project / table, to_path(f"{bucket}/data/{table}"))
    data = ["--nodes", f"{bucket}/data/nodes.csv", "--edges", f"{bucket}/data/edges.csv"]
    remote, cache = f"{bucket}/run", f"cache={bucket}/cache"
    assert run_cli(["featurize", "run.yaml", cache, *data, "-o", remote]) == 0
    assert run_cli(["train", "run.yaml", cache, *data, "-o", remote]) == 0
    assert run_cli(["predict", remote, *data, "-o", f"{bucket}/out/new.parquet"]) == 0
    assert not list(empty_cache.iterdir())
    assert run_cli(["train", "run.yaml"]) == 0
    expected = pq.read_table("run/predictions.parquet")
    for name in ("run/predictions.parquet", "out/new.parquet"):
        with storage.open_local_copy(f"{bucket}/{name}") as copy:
            assert pq.read_table(copy).select(["id", "prediction"]) == expected.select(["id", "prediction"])

    assert run_cli(["train", "run.yaml", f"start_from={remote}", f"output={bucket}/tuned", "train.epochs=2"]) == 0
    storage.remove_path(to_path(f"{remote}/report.html"))
    assert (
        run_cli(["report", remote])
        == run_cli(["report", remote, f"{bucket}/tuned", "run", "-o", f"{bucket}/all.html"])
        == 0
    )
    assert nodelore.load(remote).save(f"{bucket}/copy") == to_path(f"{bucket}/copy")
    assert nodelore.load(f"{bucket}/copy").predictions == expected

    files = storage.list_files(to_path(bucket))
    assert {"run/features/nature.parquet", "run/report.html", "all.html"} <= set(files)
    assert sorted(path.name for path in project.iterdir() if path.is_dir()) == ["run"]
    config = storage.read_bytes(to_path(f"{remote}/config.yaml")).decode()
    assert f"cache: {bucket}/cache" in config
    assert s3.SECRET not in config + "".join(capsys.readouterr())

    # A run that names another storage as its cache sends nothing there.
    nodelore.load(remote).save("fetched")
    storage.remove_path(to_path(f"{bucket}/cache"))
    nodelore.load("fetched").predict()
    assert storage.list_files(to_path(bucket), "cache") == []


@pytest.mark.parametrize("kind", ["object store", "file server"])
def test_save_replaces_written_entries_and_preserves_others(run_directory, kind):
    run_directory = run_directory if kind == "object store" else to_path(f"memory://{uuid.uuid4().hex}/run")
    save_files(run_directory, a="old", b="old", **{"model/stale": "old"})
    storage.write_atomically(run_directory / "notes", b"mine")
    for _ in range(2):
        save_files(run_directory, a="new", **{"model/weights": "new"})
    names = ["a", "b", "model/weights", "notes"]
    assert (
        read_snapshot(run_directory, names)
        == read_documented_paths(run_directory, names)
        == ["new", "old", "new", "mine"]
    )
    assert storage.list_files(run_directory, "model") == ["model/weights"]
    assert len(storage.list_directory(run_directory / ".saves")) == 6  # Three versions, each with its manifest.


def test_save_interrupted_at_any_write_is_atomic(run_directory, monkeypatch):
    class Killed(BaseException):
        pass

    def wrap_write(write):
        def write_or_kill(*arguments):
            if next(writes) >= last:
                raise Killed
            write(*arguments)

        return write_or_kill

    save_files(run_directory, a="first", b="first")
    before, outcomes = "first", set()
    for last in count(1):
        writes = count()
        with monkeypatch.context() as patch:
            for name in ("upload_file", "copy_file"):
                patch.setattr(storage, name, wrap_write(getattr(storage, name)))
            try:
                save_files(run_directory, a=str(last), b=str(last))
                break
            except Killed:
                pass
        a, b = read_snapshot(run_directory)
        assert a == b in (before, str(last))
        outcomes.add(a == before)
        before = a
    assert outcomes == {True, False}
    monkeypatch.setattr(remote_saves, "_ABANDONED_SAVE_SECONDS", -1)
    save_files(run_directory, a="end", b="end")
    assert (read_documented_paths(run_directory), len(storage.list_directory(run_directory / ".saves"))) == (
        ["end", "end"],
        2,
    )


def test_concurrent_saves_and_reads_are_consistent(run_directory):
    def save_and_read(number):
        save_files(run_directory, a=str(number), b=str(number), **{f"unique{number}": "kept"})
        return read_snapshot(run_directory)

    with ThreadPoolExecutor(3) as pool:
        assert all(a == b for a, b in pool.map(save_and_read, range(5)))
    assert len({*read_snapshot(run_directory), *read_documented_paths(run_directory)}) == 1
    assert read_snapshot(run_directory, [f"unique{number}" for number in range(5)]) == ["kept"] * 5


def test_save_during_read_restarts_read(run_directory, monkeypatch):
    save_files(run_directory, a="old", b="old")
    download = storage.download_file

    def download_and_replace(path, local):
        download(path, local)
        if local.name == "a" and local.read_text() == "old":
            save_files(run_directory, a="new", b="new")

    monkeypatch.setattr(storage, "download_file", download_and_replace)
    assert read_snapshot(run_directory) == ["new", "new"]


def test_externally_uploaded_run_supersedes_saves(run_directory, tmp_path):
    save_files(run_directory, a="saved", b="saved")
    save_files(tmp_path / "run", a="uploaded", b="uploaded")
    for file in (tmp_path / "run").iterdir():
        storage.upload_file(file, run_directory / file.name)
    assert read_snapshot(run_directory) == ["uploaded", "uploaded"]
    save_files(run_directory, a="later")
    assert read_snapshot(run_directory) == ["later", "uploaded"]


def test_manifest_paths_outside_run_are_ignored(run_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("NODELORE_SCRATCH", str(tmp_path))
    save_files(run_directory, **{"model/a": "kept"})
    [manifest] = [path for path in storage.list_directory(run_directory / ".saves") if path.suffix == ".json"]
    storage.write_atomically(manifest, json.dumps(["model/a", "model/../../../outside"]).encode())
    with open_store(run_directory).open_snapshot("model") as local:
        assert [path for path in tmp_path.rglob("*") if path.is_file() and local not in path.parents] == []


@pytest.mark.parametrize("target", ["", "/data", "/data/metrics.json"])
def test_non_run_path_is_not_overwritten(bucket, target):
    storage.write_atomically(to_path(f"{bucket}/data/metrics.json"), b"mine")
    with pytest.raises(ConfigError, match="`output`"):
        save_files(to_path(bucket + target), a="new")
    assert storage.list_files(to_path(bucket)) == ["data/metrics.json"]


def test_table_is_read_from_web_server(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/nodes.csv"
        graph = nodelore.read(nodes=url, edges=f"file://{project}/edges.csv")
        server.shutdown()
    assert (graph.num_nodes, graph.num_edges, graph.config.nodes) == (90, 360, url)


def test_pairs_are_read_from_bucket(bucket, tmp_path):
    storage.write_atomically(to_path(f"{bucket}/pairs.csv"), b"source,target\n0,2\n")
    scores = nodelore.load(SAVED / "link", cache=shutil.copytree(SAVED / "cache", tmp_path / "cache")).score_pairs(
        f"{bucket}/pairs.csv", **build_tables()
    )
    assert scores.select(["source", "target"]).to_pylist() == [{"source": 0, "target": 2}]


def test_errors_name_url(bucket):
    with pytest.raises(DataError, match=f"{bucket}/run is not a run directory"):
        nodelore.load(f"{bucket}/run")
    storage.write_atomically(to_path(f"{bucket}/nodes/part.csv"), b"id\na\na\n")
    with pytest.raises(DataError, match=f"{bucket}/nodes/part.csv row"):
        nodelore.read(nodes=f"{bucket}/nodes")
    with pytest.raises(ConfigError, match=f"{bucket}/absent.csv does not exist"):
        nodelore.read(nodes=f"{bucket}/absent.csv")


@pytest.mark.parametrize("key", ["cache", "output"])
def test_missing_bucket_stops_job_before_training(project, bucket, key, caplog):
    caplog.set_level(logging.INFO)
    assert run_cli(["train", "run.yaml", f"{key}=s3://absent/x"]) == 1
    assert 'no bucket "absent"' in caplog.text
    assert "Training" not in caplog.text


@pytest.mark.parametrize("key", ["cache", "output", "start_from", "nodes"])
def test_url_password_is_rejected(project, key):
    for read in (load_config, read_settings):
        with pytest.raises(ConfigError, match="password") as error:
            read("run.yaml", [f"{key}=s3://me:hunter2@bucket/x"])
        assert "hunter2" not in str(error.value)


def test_local_paths_do_not_import_fsspec(project):
    code = "import sys; from nodelore.cli import run; print(run(['featurize', 'run.yaml']), 'fsspec' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("0 False\n")
