"""Prefect flows and Dask workers around the steps in `nodelore.runs`."""

import os
import threading
from collections.abc import Mapping
from importlib import import_module

# Prefect's client and server send analytics by default, and the client does so on import.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
# A flow called without a server URL uses Prefect's ephemeral server, whose first start can exceed the default 20 s.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")

# Prefect runs an HTTP client in a thread while it imports a deployment's flow, which races with importing pyarrow.
# pyarrow defines a class that is both a Sequence and a Mapping, and until ABCMeta has initialized it, it shares the
# subclass cache of Sequence. If the thread evaluates `isinstance([], Mapping)` then, Mapping caches True, and every
# later request fails with "'list' object has no attribute 'items'". Single-threaded processes skip this slow import.
if threading.active_count() > 1:
    import_module("pyarrow")
    Mapping._abc_caches_clear()  # type: ignore[attr-defined]
