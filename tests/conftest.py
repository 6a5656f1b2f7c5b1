"""Keeps the tests away from the user's cache and Prefect set-up, and makes them repeatable."""

import os
import re
import tempfile
import uuid
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import s3
from tests.projects import write_project

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


def pytest_configure(config):
    # Prefect reads its settings when it is imported, which may be while tests are collected.
    home = tempfile.TemporaryDirectory(prefix="nodelore-tests-")
    config.add_cleanup(home.cleanup)
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ["DO_NOT_TRACK"] = "1"
    os.environ["PREFECT_HOME"] = str(Path(home.name, "prefect"))
    os.environ["NODELORE_CACHE"] = str(Path(home.name, "cache"))


def pytest_collection_modifyitems(config, items):
    """Deselect PyG's tests outside the environment of `make test-pyg`, and skip DGL's where it is not installed."""
    if not find_spec("torch_geometric"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("pyg")])
        items[:] = [item for item in items if not item.get_closest_marker("pyg")]
    for item in items:
        if item.get_closest_marker("dgl") and not find_spec("dgl"):
            item.add_marker(pytest.mark.skip(reason="DGL is not installed. Run `make install-dgl`."))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Skip a test that reaches a library with no build for this Python."""
    report = yield
    match = report.failed and re.search(r"needs (onnxruntime|pymetis), which could not be", str(report.longrepr))
    if match and not find_spec(match[1]):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, f"{match[1]} is not installed")
    return report


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """The default cache directory, new for each test."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("NODELORE_CACHE", str(directory))
    return directory


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real graphs. Tests that need it are skipped without it."""
    directory = os.environ.get("NODELORE_DATA")
    if not directory:
        pytest.skip("NODELORE_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def s3_endpoint():
    with s3.serve_s3() as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """The URL of a new bucket on a server on loopback, which is all that S3 clients can find during the test."""
    with s3.use_endpoint(s3_endpoint, monkeypatch) as client:
        client.mkdir(name := uuid.uuid4().hex)
        yield f"s3://{name}"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory, holding nodes.csv, edges.csv and run.yaml."""
    monkeypatch.chdir(write_project(tmp_path / "project"))
    return Path.cwd()
