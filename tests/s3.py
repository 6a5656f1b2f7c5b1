"""A real S3-compatible server on loopback, and clients that connect only to it."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

SERVER = """
import logging, sys
from moto.server import ThreadedMotoServer

logging.disable(logging.INFO)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()  # Returns when the test process exits.
"""
SECRET = "test-secret-5f2b"


@contextmanager
def serve_s3(**environment):
    command, pipe = [sys.executable, "-c", SERVER], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | environment) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@contextmanager
def use_endpoint(endpoint, monkeypatch):
    """Set the environment, which other processes inherit, and yield a client."""
    import fsspec.config
    import s3fs

    for name in [name for name in os.environ if re.match("AWS_|FSSPEC_|(HTTPS?|ALL)_PROXY", name.upper())]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "FSSPEC_CONFIG_DIR": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "s3", {})
    s3fs.S3FileSystem.clear_instance_cache()  # A client reads the environment once.
    yield s3fs.S3FileSystem(use_listings_cache=False)
    s3fs.S3FileSystem.clear_instance_cache()
