import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from nodelore.pipeline import datasets
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.read import read
from tests.pipeline.helpers import list_edge_ids, write_text

FILES = {"tiny.content": "1\t0\ta\n2\t1\tb\n", "tiny.cites": "1\t2\n"}


@pytest.fixture
def stop_server(tmp_path, monkeypatch):
    """Serve the dataset "tiny" on loopback, and yield a function that stops the server."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    rows = ["dataset\turl\tsha256"]
    for name, text in FILES.items():
        digest = hashlib.sha256(write_text(tmp_path / "site" / name, text).read_bytes()).hexdigest()
        rows.append(f"tiny\thttp://127.0.0.1:{server.server_port}/{name}\t{digest}")
    monkeypatch.setattr(datasets, "DOWNLOAD_MANIFEST", write_text(tmp_path / "downloads.tsv", "\n".join(rows)))
    monkeypatch.setattr(datasets, "user_data_path", lambda name: tmp_path / "home")
    monkeypatch.delenv("NODELORE_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def close_server():
        server.shutdown()
        server.server_close()

    yield close_server
    close_server()


def test_download_is_cached(stop_server):
    assert list_edge_ids(read(dataset="Tiny")) == [(2, 1)]
    stop_server()
    assert list_edge_ids(read(dataset="tiny")) == [(2, 1)]


def test_checksum_mismatch_discards_the_file(stop_server, tmp_path):
    write_text(tmp_path / "site" / "tiny.content", "changed")
    with pytest.raises(DataError, match="does not match its checksum"):
        read(dataset="tiny")
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_file()]


def test_offline_error_suggests_the_data_directory(stop_server, tmp_path, monkeypatch):
    stop_server()
    with pytest.raises(DataError, match=r"offline.*NODELORE_DATA"):
        read(dataset="tiny")
    write_text(tmp_path / "data" / "tiny" / "edges.csv", "source,target\n8,9\n")
    monkeypatch.setenv("NODELORE_DATA", str(tmp_path / "data"))
    assert list_edge_ids(read(dataset="tiny")) == [(8, 9)]


def test_names_are_listed_and_suggested(monkeypatch):
    monkeypatch.delenv("NODELORE_DATA", raising=False)
    assert {"cora", "texas", "ppi"} <= set(datasets.list_datasets())
    with pytest.raises(ConfigError, match='Did you mean "citeseer"'):
        read(dataset="citseer")
