"""Importing the flows while another thread runs, as in a process that a Prefect worker starts."""

import subprocess
import sys

SCRIPT = """\
import abc, threading
from collections.abc import Mapping, Sequence

def check_list_type():
    abc.ABCMeta("Base", (), {}).register(int)  # Invalidates cached negative results, as many imports do.
    isinstance([], Mapping)

def switch_threads(cls):
    if Mapping in cls.__mro__:
        thread = threading.Thread(target=check_list_type)
        thread.start()
        thread.join()

assert isinstance([], Sequence)  # Caches the result.
Sequence.__init_subclass__ = classmethod(switch_threads)  # Called before ABCMeta has initialized the class.
threading.Thread(target=threading.Event().wait, daemon=True).start()
import nodelore.flows, pyarrow
assert not isinstance([], Mapping)
"""


def test_a_thread_switch_during_import_does_not_make_list_a_mapping():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=120)
