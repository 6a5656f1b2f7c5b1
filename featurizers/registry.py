"""The built-in featurizers by name, and the parsing of a featurizer setting."""

import re
from pkgutil import resolve_name
from typing import Any

from nodelore.featurizers.base import Featurizer
from nodelore.featurizers.plugins.featurizer import PluginFeaturizer
from nodelore.featurizers.plugins.loader import list_installed_plugins
from nodelore.pipeline.errors import suggest_choice

BUILT_IN_FEATURIZERS = {
    "bow": "nodelore.featurizers.sparse_text:BagOfWords",
    "tfidf": "nodelore.featurizers.sparse_text:Tfidf",
    "char-ngrams": "nodelore.featurizers.sparse_text:CharNgrams",
    "hashing": "nodelore.featurizers.sparse_text:Hashing",
    "categorical": "nodelore.featurizers.categories:CategoricalColumns",
    "cross": "nodelore.featurizers.categories:CrossedColumns",
    "sentence": "nodelore.featurizers.sentence:SentenceEmbedder",
    "transformers": "nodelore.featurizers.sentence:TransformerEmbedder",
    "endpoint": "nodelore.featurizers.endpoint:EndpointEmbedder",
    "column": "nodelore.featurizers.numbers:VectorColumn",
    "numeric": "nodelore.featurizers.numbers:NumericColumns",
    "numbers": "nodelore.featurizers.tabular:TypedNumbers",
    "categories": "nodelore.featurizers.tabular:TypedCategories",
    "llm-keywords": "nodelore.featurizers.generative:LlmKeywords",
    "llm-explain": "nodelore.featurizers.generative:LlmExplain",
    "random-binary": "nodelore.featurizers.controls:RandomBinary",
    "random-dense": "nodelore.featurizers.controls:RandomDense",
    "one-hot": "nodelore.featurizers.controls:OneHot",
    "learnable": "nodelore.featurizers.controls:Learnable",
}
"""The import path of the class for each value of `type`. A module is imported on first use."""

_IMPORT_PATH_PATTERN = re.compile(r"[\w.]+:[\w.<>]+(@\w+)?")


def load_featurizer_class(name: str) -> type[Featurizer]:
    """Import the class of the built-in featurizer `name`."""
    return resolve_name(BUILT_IN_FEATURIZERS[name])


def parse_featurizer(value: Any, default_type: str = "sentence") -> Featurizer:
    """Build a featurizer from a config value.

    Args:
        value: A featurizer name, a model name, a plug-in, or a mapping of settings with one of these as its `type`.
        default_type: The type of a mapping that has none.
    """
    if isinstance(value, Featurizer):
        return value
    if not (isinstance(value, str | dict) or callable(value)):
        raise ValueError(
            f"expected a featurizer or model name, a mapping with `type` or a callable, got {type(value).__name__}."
        )
    settings = {"type": default_type, **value} if isinstance(value, dict) else {"type": value}
    if callable(settings["type"]):
        return PluginFeaturizer.from_callable(settings.pop("type"), **settings)
    if (name := str(settings["type"])) in BUILT_IN_FEATURIZERS:
        return load_featurizer_class(name).model_validate(settings)
    if file_match := re.search(r"(\w+)\.py:(.+)", name):
        raise ValueError(f'a plug-in is named by its module, not its file. Write "{file_match[1]}:{file_match[2]}".')
    if "/" in name:
        return parse_featurizer({"model": name, **settings, "type": "sentence"})
    if _IMPORT_PATH_PATTERN.fullmatch(name) or name in list_installed_plugins():
        return PluginFeaturizer.model_validate(settings)
    raise ValueError(
        f'unknown featurizer "{name}". {suggest_choice(name, [*BUILT_IN_FEATURIZERS, *list_installed_plugins()])} '
        "Write a model as owner/name or ./directory, and your own code as module:name."
    )
