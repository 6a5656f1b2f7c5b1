"""Imports of optional dependencies."""

import os
import sys
import sysconfig
from importlib import import_module
from types import ModuleType

from nodelore.pipeline.errors import ConfigError

# The last Python that each package has a build for. pyproject.toml has the same markers.
_LAST_PYTHON = {"onnxruntime": "3.14", "pymetis": "3.14"}


def import_optional(module_name: str, package: str, feature: str) -> ModuleType:
    """Import `module_name`, or raise a ConfigError that names the `package` that `feature` requires."""
    try:
        return import_module(module_name)
    except (ImportError, OSError) as error:
        hint = f"Install it: pip install {package}"
        if last_python := _LAST_PYTHON.get(package):
            version = f"{sys.version_info.major}.{sys.version_info.minor}"
            hint = f"This is Python {version}. Install nodelore on Python {last_python}, which has {package}."
        raise ConfigError(f"{feature} needs {module_name}, which could not be imported ({error}). {hint}") from None


def import_dgl() -> ModuleType:
    """Import DGL with its PyTorch backend."""
    # Without DGLBACKEND, the first import writes a config file into the home directory.
    os.environ.setdefault("DGLBACKEND", "pytorch")
    # The last usable wheel is tagged for Python 3.11, but it loads its library through ctypes and so works on any.
    options = f"--no-deps --python-version 3.11 --only-binary=:all: --target {sysconfig.get_path('purelib')}"
    return import_optional("dgl", f"{options} dgl==1.1.3", "This feature")
