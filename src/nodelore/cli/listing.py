"""`nodelore list` and `nodelore schema`."""

import json
from typing import Literal

from nodelore.featurizers.config import describe_featurizers
from nodelore.gnn.config import describe_models
from nodelore.gnn.presets import list_preset_names
from nodelore.pipeline.datasets import list_datasets
from nodelore.runs.config import RunConfig


def list_choices(kind: Literal["featurizers", "models", "datasets", "presets"], /) -> None:
    """Print the names that a config can use, one a line.

    Args:
        kind: What to list.
    """
    if kind in ("datasets", "presets"):
        print(*(list_datasets() if kind == "datasets" else list_preset_names()), sep="\n")
        return
    choices = describe_featurizers() if kind == "featurizers" else describe_models()
    width = max(map(len, choices))
    for name, summary in choices.items():
        print(f"{name:{width}}  {summary}")


def print_schema() -> None:
    """Print the JSON Schema of a config file, for editors."""
    print(json.dumps(RunConfig.model_json_schema(), indent=2))
