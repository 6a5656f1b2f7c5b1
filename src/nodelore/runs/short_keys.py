"""Command-line keys that omit their section: `lr` for `train.lr`."""

from nodelore.featurizers.config import FeaturesConfig
from nodelore.gnn.config import ModelConfig, TrainConfig, describe_models
from nodelore.pipeline.errors import ConfigError, suggest_choice
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.settings import parse_settings
from nodelore.runs.config import RunConfig


def expand_key(key: str) -> str:
    """Prefix `key` with its section. A key of `GraphConfig` gets no prefix, and applies to every graph."""
    root = key.partition(".")[0]
    if root in (top_keys := RunConfig.model_fields | GraphConfig.model_fields):
        return key
    sections = {
        "features": FeaturesConfig.model_fields,
        "train": TrainConfig.model_fields,
        "model": get_all_model_keys(),
    }
    for section, keys in sections.items():
        if root in keys:
            return f"{section}.{key}"
    raise ConfigError(f'Unknown key "{root}". {suggest_choice(root, sorted(set(top_keys).union(*sections.values())))}')


def get_model_keys(name: str) -> set[str]:
    return set(parse_settings(ModelConfig, name, "model").model_dump(by_alias=True))  # type: ignore[attr-defined]


def get_all_model_keys() -> set[str]:
    return set().union(*map(get_model_keys, describe_models()))
