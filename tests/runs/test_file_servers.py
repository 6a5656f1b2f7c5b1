"""Runs, the cache and data on real SFTP, Azure and web servers."""

import shutil
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec.config
import pytest

import nodelore
from nodelore.cli import run as run_cli
from nodelore.pipeline import filesystems, sftp, storage
from nodelore.pipeline.cache import maintenance
from nodelore.pipeline.cache.store import CacheEntry
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.paths import to_path
from tests import file_servers
from tests.pipeline.cache.helpers import TEXTS, count_computed_rows


@pytest.fixture(scope="module")
def sftp_server(tmp_path_factory):
    if not file_servers.SSHD:
        pytest.skip("sshd is not installed")
    with file_servers.serve_sftp(directory := tmp_path_factory.mktemp("sshd")) as (url, known_hosts_line):
        yield url, known_hosts_line, directory / "client"


@pytest.fixture
def known_hosts(sftp_server, tmp_path, monkeypatch):
    """The known_hosts file of a new home directory, which also has the client's key."""
    (ssh_directory := tmp_path / "home/.ssh").mkdir(parents=True)
    shutil.copy(sftp_server[2], ssh_directory / "id_ed25519")
    # paramiko cannot parse this line, so any connection that bypasses `storage` fails.
    authority_line = f"@cert-authority *.example.com {sftp_server[2].with_suffix('.pub').read_text()}"
    (ssh_directory / "known_hosts").write_text(sftp_server[1] + authority_line)
    monkeypatch.setenv("HOME", str(ssh_directory.parent))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setitem(fsspec.config.conf, "sftp", {})
    monkeypatch.setattr(sftp, "_connections", connections := {})
    yield ssh_directory / "known_hosts"
    for filesystem in connections.values():
        filesystem.client.close()


@pytest.fixture
def sftp_url(sftp_server, known_hosts, tmp_path):
    return f"{sftp_server[0]}{tmp_path}/served"


@pytest.fixture(scope="module")
def azure_client(tmp_path_factory):
    if not file_servers.AZURITE:
        pytest.skip("Azurite is not installed. Run `make install-azurite`.")
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        file_servers.serve_azurite(tmp_path_factory.mktemp("azurite"), monkeypatch) as client,
    ):
        yield client


@pytest.fixture
def azure_url(azure_client):
    azure_client.mkdir(container := uuid.uuid4().hex)
    return f"az://{container}"


@pytest.fixture(params=["sftp_url", "azure_url"])
def url(request):
    return request.getfixturevalue(request.param)


def test_files_and_directories_are_removed(url):
    root = to_path(url) / "a [1]"
    for name in ("file", "file2", "directory/file", "directory/nested/file", "directory2/file"):
        storage.write_atomically(root / name, b"content")
    for name in ("file", "directory", "missing"):
        storage.remove_path(root / name)
    assert storage.list_files(root) == ["directory2/file", "file2"]
    assert [path.name for path in storage.list_directory(root)] == ["directory2", "file2"]


def test_cache_with_several_shards_is_read_and_pruned(url):
    cache = to_path(url) / "cache"
    entry = CacheEntry.from_key(cache, {"model": "numbers"}, "numbers")
    assert [count_computed_rows(entry, TEXTS[:stop]) for stop in (10, 20, 30, 40, 40)] == [10, 10, 10, 10, 0]
    assert len(entry.list_shards()) == 4
    assert abs(storage.get_modified_time(entry.list_shards()[0]) - time.time()) < 300
    assert run_cli(["cache", "prune", "--all", "--cache", f"{url}/cache"]) == 0
    assert maintenance.list_entry_usage(cache) == []


def test_run_is_saved_replaced_and_loaded(url, project):
    storage.upload_file(project / "nodes.csv", to_path(f"{url}/nodes.csv"))
    data = ["--nodes", f"{url}/nodes.csv", "--edges", "edges.csv"]
    assert run_cli(["train", "run.yaml", f"cache={url}/cache", *data, "-o", f"{url}/run"]) == 0
    run = nodelore.load(f"{url}/run")
    run.save(f"{url}/run")
    assert nodelore.load(f"{url}/run").predictions == run.predictions
    assert run_cli(["predict", f"{url}/run", *data, "-o", f"{url}/new.csv"]) == 0
    assert storage.read_bytes(to_path(f"{url}/new.csv")).count(b"\n") == len(run.predictions) + 1
    assert not [name for name in storage.list_files(to_path(url)) if name.endswith(storage.TEMPORARY_SUFFIX)]


def test_missing_container_is_reported_and_not_created(azure_client):
    with pytest.raises(ConfigError, match='no bucket "absent"'):
        storage.check_reachable(to_path("az://absent/run"))
    assert not azure_client.exists("absent")


def test_unknown_host_key_is_rejected_until_it_is_added(sftp_url, known_hosts):
    line = known_hosts.read_text()
    known_hosts.unlink()
    with pytest.raises(ConfigError, match=r"not in ~/.ssh/known_hosts.*ssh-keyscan -p \d+ 127.0.0.1"):
        nodelore.read(nodes=f"{sftp_url}/nodes.csv")
    known_hosts.write_text(line)
    assert storage.list_directory(to_path(sftp_url)) == {}


def test_changed_host_key_is_rejected(sftp_url, known_hosts, tmp_path):
    known_hosts.write_text(f"{known_hosts.read_text().split()[0]} {file_servers.generate_key(tmp_path / 'other')}\n")
    with pytest.raises(ConfigError, match=r"differs from .*ssh-keygen -R"):
        storage.write_atomically(to_path(f"{sftp_url}/file"), b"content")
    assert not (tmp_path / "served").exists()


def test_hashed_entry_is_accepted_unless_its_key_is_revoked(sftp_url, sftp_server, known_hosts):
    subprocess.run(["ssh-keygen", "-H", "-f", known_hosts], check=True, capture_output=True)
    entries = known_hosts.read_text()
    known_hosts.write_text(f"{entries}@revoked {sftp_server[1]}")
    with pytest.raises(ConfigError, match="cannot be verified"):
        storage.list_directory(to_path(sftp_url))
    known_hosts.write_text(f"@cert-authority *.example.com {entries.partition(' ')[2]}{entries}")
    assert storage.list_directory(to_path(sftp_url)) == {}


def test_host_key_policy_can_be_configured(sftp_url, known_hosts):
    known_hosts.unlink()
    fsspec.config.conf["sftp"] = {"host_key_policy": "auto_add", "known_hosts": str(known_hosts)}
    assert storage.list_directory(to_path(sftp_url)) == {}
    assert "ssh-ed25519" in known_hosts.read_text()


def test_threads_share_one_connection_which_is_reopened_after_it_closes(sftp_url):
    storage.write_atomically(path := to_path(f"{sftp_url}/file"), content := bytes(100_000))
    with filesystems.open_filesystem(path) as filesystem:
        filesystem.client.close()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(storage.read_bytes, [path] * 16)) == [content] * 16
    assert len(sftp._connections) == 1


class SlowHandler(BaseHTTPRequestHandler):
    """Sends ten bytes, with a delay before each: the last segment of the path, in seconds."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "10")
        self.end_headers()
        for _ in range(10):
            time.sleep(float(self.path[1:]))
            self.wfile.write(b"x")

    def log_message(self, *arguments):
        pass


def test_download_times_out_only_if_the_server_sends_nothing(monkeypatch):
    from aiohttp import ClientTimeout

    monkeypatch.setattr("aiohttp.client.DEFAULT_TIMEOUT", ClientTimeout(total=0.5))
    monkeypatch.setattr(filesystems, "IDLE_TIMEOUT_SECONDS", 1)
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowHandler) as server:
        server.handle_error = lambda *_: None  # The client disconnects after it has checked that the file exists.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with storage.open_local_copy(f"http://127.0.0.1:{server.server_port}/0.15") as path:
                assert path.read_bytes() == b"x" * 10
            with (
                pytest.raises(filesystems.StorageError, match="timed out"),
                storage.open_local_copy(f"http://127.0.0.1:{server.server_port}/30"),
            ):
                pass
        finally:
            server.shutdown()
