"""SFTP connections: one per server and process, verified against known_hosts and used by one thread at a time."""

import os
import shlex
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nodelore.pipeline.errors import ConfigError

_KEEPALIVE_SECONDS = 60

# paramiko's SFTPClient deadlocks if two threads wait for responses.
_lock = threading.RLock()
_connections: dict[str, Any] = {}


@contextmanager
def open_sftp_filesystem(options: Mapping[str, Any], timeout: float) -> Iterator[Any]:
    """Yield exclusive access to an fsspec file system. A connection that has closed since its last use is reopened.

    Args:
        options: The storage options of the path.
        timeout: The seconds to wait for the connection, and then for each response.

    Raises:
        ConfigError: If the server's host key is unknown or has changed.
    """
    key = repr((os.getpid(), sorted(options.items())))
    with _lock:
        if key not in _connections or not _is_connected(_connections[key]):
            _connections[key] = _connect_server(options, timeout)
        filesystem = _connections[key]
        try:
            yield filesystem
        except (TimeoutError, KeyboardInterrupt):
            filesystem.client.close()  # A partly read response would corrupt the next one.
            raise


def _is_connected(filesystem: Any) -> bool:
    channel = filesystem.ftp.get_channel()
    return not channel.closed and channel.get_transport().is_active()


@contextmanager
def _filter_known_hosts(known_hosts: str, host_key_policy: Any) -> Iterator[dict[str, str]]:
    """Yield options that replace `known_hosts` with a copy without @-marked lines, on which paramiko would fail.

    Revoked keys are removed too. A `host_key_policy` that adds keys must write to the original, so it gets no copy.
    """
    if host_key_policy != "reject" or not (path := Path(known_hosts).expanduser()).is_file():
        yield {}
        return
    entries = [fields for line in path.read_bytes().splitlines() if len(fields := line.split()) >= 3]
    revoked_keys = {key for fields in entries if fields[0] == b"@revoked" for key in fields[3:4]}
    lines = [b" ".join(fields[:3]) for fields in entries if fields[0][0] not in b"@#" and fields[2] not in revoked_keys]
    with TemporaryDirectory() as directory:
        (copy := Path(directory, "known_hosts")).write_bytes(b"\n".join(lines))
        yield {"known_hosts": str(copy)}


def _connect_server(options: Mapping[str, Any], timeout: float) -> Any:
    from fsspec import get_filesystem_class
    from fsspec.config import apply_config

    filesystem_class = get_filesystem_class("sftp")
    from paramiko import BadHostKeyException, SSHException

    options = {"timeout": timeout} | apply_config(filesystem_class, dict(options))
    host, port = options["host"], options.get("port") or 22
    known_hosts = options.get("known_hosts") or "~/.ssh/known_hosts"
    server_name = host if port == 22 else f"[{host}]:{port}"
    try:
        with _filter_known_hosts(known_hosts, options.get("host_key_policy")) as overrides:
            filesystem = filesystem_class(**{**options, **overrides}, skip_instance_cache=True)
    except BadHostKeyException as error:
        raise ConfigError(
            f"The host key of {server_name} ({error.key.fingerprint}) differs from the one in {known_hosts}, so "
            "another server may be impersonating it. If its administrator confirms the new key, remove the old one "
            f"with `ssh-keygen -R {shlex.quote(server_name)} -f {known_hosts}`, and add the new one."
        ) from None
    except FileNotFoundError as error:  # Callers would mistake it for a missing remote file.
        raise ConfigError(f"fsspec's options for sftp name {error.filename}, which does not exist.") from None
    except SSHException as error:
        if "not found in known_hosts" not in str(error):
            raise
        raise ConfigError(
            f"The host key of {server_name} is not in {known_hosts}, so the server cannot be verified. Add it with "
            f"`ssh-keyscan -p {port} {shlex.quote(host)} >> {known_hosts}`, and compare the output of "
            f"`ssh-keygen -l -f {known_hosts}` with the fingerprint from the server's administrator."
        ) from None
    filesystem.ftp.get_channel().settimeout(options["timeout"])
    filesystem.client.get_transport().set_keepalive(_KEEPALIVE_SECONDS)  # The connection idles during training.
    return filesystem
