"""OpenSSH's sshd and Azurite on loopback, and clients that connect only to them."""

import base64
import getpass
import os
import re
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
AZURITE = shutil.which(
    "azurite-blob", path=f"{Path(__file__).parents[1]}/.azurite/node_modules/.bin:{os.environ['PATH']}"
)


@contextmanager
def start_server(build_command, directory):
    """Run `build_command(port)` in `directory`, and yield the port once it accepts connections."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    log_path = directory / "server.log"
    with (
        log_path.open("w") as log,
        subprocess.Popen(build_command(port), cwd=directory, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 60
            while not is_listening(port):
                assert server.poll() is None and time.monotonic() < deadline, log_path.read_text()
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def generate_key(path):
    """Write a private key to `path`, and return its public key."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text().strip()


@contextmanager
def serve_sftp(directory):
    """Yield the URL of a new server, and its known_hosts line. It accepts the key `directory / "client"`."""
    host_key = generate_key(directory / "host")
    generate_key(directory / "client")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # sshd's privilege separation directory, which its service creates.
    (directory / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1\nHostKey {directory}/host\nAuthorizedKeysFile {directory}/client.pub\n"
        "AuthenticationMethods publickey\nStrictModes no\nPidFile none\nDisableForwarding yes\n"
        "Subsystem sftp internal-sftp\nForceCommand internal-sftp\n"
    )
    with start_server(
        lambda port: [SSHD, "-D", "-e", "-f", directory / "sshd_config", "-p", str(port)], directory
    ) as port:
        yield f"sftp://{getpass.getuser()}@127.0.0.1:{port}", f"[127.0.0.1]:{port} {host_key}\n"


@contextmanager
def serve_azurite(directory, monkeypatch):
    """Start a blob server, and set its connection string, so that the client looks for no other credentials."""
    import adlfs

    for name in [name for name in os.environ if re.match("AZURE_|(HTTPS?|ALL)_PROXY", name.upper())]:
        monkeypatch.delenv(name)
    account_key = base64.b64encode(secrets.token_bytes(32)).decode()
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"tester:{account_key}")
    command = [AZURITE, "--disableTelemetry", "--silent", "--skipApiVersionCheck", "--blobHost", "127.0.0.1"]
    with start_server(lambda port: [*command, "--blobPort", str(port)], directory) as port:
        monkeypatch.setenv(
            "AZURE_STORAGE_CONNECTION_STRING",
            f"AccountName=tester;AccountKey={account_key};BlobEndpoint=http://127.0.0.1:{port}/tester;",
        )
        yield adlfs.AzureBlobFileSystem(use_listings_cache=False)
    adlfs.AzureBlobFileSystem.clear_instance_cache()
