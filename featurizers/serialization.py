"""Saving and loading a fitted `FeaturizerBundle` as JSON."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from nodelore.featurizers.bundle import FeaturizerBundle
from nodelore.featurizers.config import FeaturesConfig
from nodelore.featurizers.trust import Allowlist
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.settings import parse_settings

_FILE_NAME = "featurizers.json"
_FORMAT_VERSION = 1


def save_bundle(bundle: FeaturizerBundle, directory: Path) -> None:
    """Write the config and fitted states of `bundle` to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    content = {"format": _FORMAT_VERSION, "config": bundle.config.model_dump(mode="json"), "states": bundle.states}
    (directory / _FILE_NAME).write_text(json.dumps(content), encoding="utf-8")


def load_bundle(
    directory: Path, *, cache: Path | None, device: str = "auto", allow: Collection[Any] = ()
) -> FeaturizerBundle:
    """Read a bundle that `save_bundle` wrote.

    Args:
        directory: The directory that contains featurizers.json.
        cache: The cache directory, or None to disable caching.
        device: The device of local models.
        allow: The plug-ins, models with custom code and endpoint URLs that the bundle may use.
    """
    path = directory / _FILE_NAME
    try:
        content = json.loads(path.read_bytes())
        version, settings, states = content["format"], content["config"], content["states"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} is missing or damaged ({error}). Restore the run, or retrain.") from None
    if version != _FORMAT_VERSION:
        raise DataError(f"{path} has format {version}, but this nodelore reads format {_FORMAT_VERSION}. Retrain.")
    config: FeaturesConfig = parse_settings(FeaturesConfig, settings, str(path))
    return FeaturizerBundle(config.apply_allowlist(Allowlist(allow)), cache=cache, device=device, states=states)
