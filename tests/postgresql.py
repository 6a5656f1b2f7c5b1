"""A temporary PostgreSQL server on loopback, for tests and benchmarks."""

import os
import secrets
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def find_postgresql_directory():
    """Return the directory of the server binaries, which Debian keeps off the PATH, or None."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return initdb and Path(initdb).parent


@contextmanager
def start_postgresql():
    """Yield the URL and the password of a new server. PostgreSQL refuses to run as root, so root runs it as nobody."""
    binaries, password = find_postgresql_directory(), secrets.token_hex(8)
    user = "nobody" if os.geteuid() == 0 else None
    with TemporaryDirectory(dir="/tmp") as directory:  # TMPDIR may be inaccessible to that user.

        def run_binary(name, *arguments):
            command = [binaries / name, "--pgdata=data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL, timeout=120)

        Path(directory, "password").write_text(password)
        for path in (directory, Path(directory, "password")) if user else ():
            shutil.chown(path, user)
        run_binary(
            "initdb", "-U", "tester", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "--no-locale", "-EUTF8"
        )
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        options = f"-h 127.0.0.1 -p {port} -k '' -F"
        run_binary("pg_ctl", "start", "--wait", "--log=server.log", "--options", options)
        try:
            yield f"postgresql://tester@127.0.0.1:{port}/postgres", password
        finally:
            run_binary("pg_ctl", "stop", "--mode=immediate")
