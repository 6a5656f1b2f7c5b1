"""LLM feature engineering and GNN training for graphs with text."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nodelore.featurizers.contract import check_featurizer
    from nodelore.pipeline.errors import NodeloreError
    from nodelore.pipeline.graph import TextGraph
    from nodelore.pipeline.read import read
    from nodelore.runs.api import featurize, load, train
    from nodelore.runs.featurizing import Features
    from nodelore.runs.run import Run
    from nodelore.runs.studies.api import compare, tune

__all__ = [
    "Features",
    "NodeloreError",
    "Run",
    "TextGraph",
    "check_featurizer",
    "compare",
    "featurize",
    "load",
    "read",
    "train",
    "tune",
]

# Each name is imported at first use, so that `import nodelore` and `nodelore --help` load no heavy library.
_EXPORT_MODULES = {
    "Features": "runs.featurizing",
    "NodeloreError": "pipeline.errors",
    "Run": "runs.run",
    "TextGraph": "pipeline.graph",
    "check_featurizer": "featurizers.contract",
    "compare": "runs.studies.api",
    "featurize": "runs.api",
    "load": "runs.api",
    "read": "pipeline.read",
    "train": "runs.api",
    "tune": "runs.studies.api",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'nodelore' has no attribute {name!r}")
    return getattr(import_module(f"nodelore.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
