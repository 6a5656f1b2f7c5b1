"""URLs, and the cache on a real S3 server."""

import pickle
import socket
import subprocess
import sys
import uuid

import pyarrow as pa
import pytest

from nodelore.cli import run
from nodelore.pipeline import storage
from nodelore.pipeline.cache import maintenance, rows
from nodelore.pipeline.cache.rows import find_uncached_texts
from nodelore.pipeline.cache.store import CacheEntry
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.paths import format_path, to_path
from nodelore.pipeline.storage import StorageError
from tests import s3
from tests.pipeline.cache.helpers import TEXTS, count_computed_rows, start_worker


@pytest.fixture(params=["object store", "file server"])
def cache(request, monkeypatch):
    """fsspec's in-memory file system has directories and renames, as a file server does."""
    monkeypatch.setattr(rows, "FLUSH_INTERVAL_SECONDS", 0)
    if request.param == "object store":
        return to_path(f"{request.getfixturevalue('bucket')}/the cache [1]")
    return to_path(f"memory://{uuid.uuid4().hex}/cache")


def open_entry(cache, title="numbers"):
    return CacheEntry.from_key(cache, {"model": title}, title)


@pytest.mark.parametrize("url", ["s3://bucket/a b/c", "gs://bucket/x", "sftp://me@127.0.0.1:22/data/x", "memory://x/y"])
def test_url_round_trips_through_format_and_pickle(url):
    path = to_path(url)
    assert to_path(format_path(path)) == path == pickle.loads(pickle.dumps(path))
    assert format_path(path / "z") == f"{url}/z"


@pytest.mark.parametrize(
    "url",
    [
        "s3://KEY:hunter2@bucket/x",
        "s3://KEY:a/hunter2@bucket/x",
        "simplecache::sftp://me:hunter2@127.0.0.1/x",
        "https://hunter2@127.0.0.1/x",
        "az://box/x?sig=hunter2",
    ],
)
def test_url_with_credentials_is_rejected_without_printing_them(url):
    with pytest.raises(ConfigError, match="password or token") as error:
        to_path(url)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [("s4://bucket/x", "fsspec supports"), ("s3:/bucket/x", "two slashes"), ("zip::s3://b/x", "chain")],
)
def test_invalid_url_is_rejected(url, message):
    with pytest.raises(ConfigError, match=message):
        to_path(url)


def test_rows_are_reused_and_corrupt_shards_are_recomputed(cache, caplog):
    assert [
        count_computed_rows(open_entry(cache), TEXTS[:20]),
        count_computed_rows(open_entry(cache)),
        count_computed_rows(open_entry(cache)),
    ] == [20, 20, 0]
    shard = open_entry(cache).list_shards()[0]
    storage.write_atomically(shard, storage.read_bytes(shard)[:-9])
    assert len(find_uncached_texts(open_entry(cache), pa.array(TEXTS))) == count_computed_rows(open_entry(cache)) == 10
    assert caplog.text.count("is damaged") == 1


def test_list_and_prune_remote_cache(cache, capsys):
    entries = [open_entry(cache, title) for title in ("first", "second")]
    for entry in entries:
        count_computed_rows(entry)
    storage.write_atomically(cache / "notes.txt", b"mine")
    assert run(["cache", "prune", "--older-than", "1", "--cache", str(cache)]) == 0
    assert run(["cache", "info", "--cache", str(cache)]) == 0
    listed = sorted(line.split()[-3:] for line in capsys.readouterr().out.splitlines()[2:4])
    assert listed == [["40", "1", "first"], ["40", "1", "second"]]
    assert count_computed_rows(entries[0]) == 0
    assert run(["cache", "prune", "--all", "--cache", str(cache)]) == 0
    assert (maintenance.list_entry_usage(cache), storage.list_files(cache)) == ([], ["notes.txt"])


def test_cache_survives_killed_and_concurrent_writers(bucket):
    entry = open_entry(to_path(bucket))
    with start_worker(entry, 1) as killed, start_worker(open_entry(to_path(bucket), "other"), 1) as first:
        killed.kill()
        assert count_computed_rows(open_entry(to_path(bucket), "other")) == 25
        print(file=first.stdin, flush=True)
    assert (
        first.returncode,
        count_computed_rows(entry),
        count_computed_rows(open_entry(to_path(bucket), "other")),
    ) == (0, 25, 0)


def test_missing_bucket_is_reported_and_not_created(bucket):
    for _ in range(2):
        with pytest.raises(ConfigError, match='no bucket "absent"'):
            open_entry(to_path("s3://absent/cache"))
    assert CacheEntry(to_path("s3://absent/cache/v/key"), "title").write_shard(pa.table({"a": [1]})) is None
    assert not to_path("s3://absent").exists()


def test_rejected_credentials_are_not_printed(monkeypatch):
    with (
        s3.serve_s3(INITIAL_NO_AUTH_ACTION_COUNT="0") as endpoint,
        s3.use_endpoint(endpoint, monkeypatch),
        pytest.raises(StorageError, match=r"s3://bucket/cache: .*Access Key.* credentials") as error,
    ):
        open_entry(to_path("s3://bucket/cache"))
    assert s3.SECRET not in str(error.value)


def test_unreachable_server_raises_storage_error(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with s3.use_endpoint(f"http://127.0.0.1:{closed.getsockname()[1]}", monkeypatch):
            monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
            with pytest.raises(StorageError, match="Could not connect"):
                open_entry(to_path("s3://bucket/cache"))


def test_missing_client_error_has_install_command(bucket):
    code = "import sys; sys.modules['s3fs'] = None; from nodelore.cli import main; main()"
    process = subprocess.run([sys.executable, "-c", code, "cache", "info", "--cache", bucket], capture_output=True)
    assert (process.returncode, b"pip install s3fs" in process.stderr) == (1, True)
