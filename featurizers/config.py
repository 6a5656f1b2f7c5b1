"""The `features` section of a config."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, field_validator

from nodelore.featurizers.base import Embedder, Featurizer
from nodelore.featurizers.plugins.loader import list_installed_plugins
from nodelore.featurizers.registry import BUILT_IN_FEATURIZERS, load_featurizer_class, parse_featurizer
from nodelore.featurizers.trust import Allowlist
from nodelore.pipeline.settings import Settings

_Selection = tuple[Featurizer, ...] | Literal["auto"]


def _parse_selection(value: Any, info: ValidationInfo) -> _Selection:
    keyword = value.lower() if isinstance(value, str) else None
    if keyword == "auto":
        return "auto"
    if value is None or keyword == "none":
        return ()
    default_type = "tfidf" if info.field_name == "wide" else "sentence"
    return tuple(
        parse_featurizer(item, default_type) for item in (value if isinstance(value, list | tuple) else [value])
    )


def _serialize_selection(selection: _Selection) -> Any:
    if selection == "auto":
        return selection
    mappings = [featurizer.model_dump(mode="json") for featurizer in selection]
    return mappings[0] if len(mappings) == 1 else mappings or "none"


_SelectionField = Annotated[
    _Selection,
    PlainValidator(_parse_selection, json_schema_input_type=str | dict[str, Any] | list[str | dict[str, Any]] | None),
    PlainSerializer(_serialize_selection),
]


class FeaturesConfig(Settings):
    """Each part is a name, a mapping with `type`, a list of these to concatenate, `none` or `auto`."""

    wide: _SelectionField = "auto"
    """For the linear component. `auto` is the typed columns, and tfidf if there is free text."""
    deep: _SelectionField = "auto"
    """For the graph network. `auto` is the typed columns, and a small sentence model if there is free text."""
    edge: _SelectionField = "auto"
    """One dense text featurizer for edge descriptions. `auto` is that of `deep`, or else the small sentence model."""

    @field_validator("edge")
    @classmethod
    def _require_single_embedder(cls, edge: _Selection) -> _Selection:
        if edge != "auto" and (len(edge) > 1 or not all(isinstance(featurizer, Embedder) for featurizer in edge)):
            raise ValueError("expected one dense text featurizer, such as a sentence model.")
        return edge

    def get_featurizers(self, part: str) -> tuple[Featurizer, ...]:
        """Return the featurizers of `part`: "wide", "deep" or "edge". The result is empty while it is `auto`."""
        return () if (selection := getattr(self, part)) == "auto" else selection

    def list_unique_featurizers(self, *parts: str) -> list[Featurizer]:
        """Return the featurizers of `parts` in order, without duplicates."""
        return deduplicate_featurizers([featurizer for part in parts for featurizer in self.get_featurizers(part)])

    def resolve_paths(self, base_directory: Path) -> Self:
        """Return a copy whose model and plug-in directories are resolved against `base_directory`."""
        return self._map_featurizers(lambda featurizer: featurizer.resolve_paths(base_directory))

    def apply_allowlist(self, allowlist: Allowlist) -> Self:
        """Return a saved run's config, or raise if it would import code or call a host outside `allowlist`."""
        return self._map_featurizers(lambda featurizer: featurizer.apply_allowlist(allowlist))

    def _map_featurizers(self, function: Callable[[Featurizer], Featurizer]) -> Self:
        parts = filter(self.get_featurizers, type(self).model_fields)
        return self.model_copy(update={part: tuple(map(function, self.get_featurizers(part))) for part in parts})


def deduplicate_featurizers(featurizers: Sequence[Featurizer]) -> list[Featurizer]:
    """Keep the first of equal `featurizers`. They are compared rather than hashed: plug-in settings can be lists."""
    return [featurizer for index, featurizer in enumerate(featurizers) if featurizer not in featurizers[:index]]


def describe_featurizers() -> dict[str, str]:
    """Return a one-line summary of each built-in and installed featurizer, by name."""
    summaries = {name: (load_featurizer_class(name).__doc__ or "").partition("\n")[0] for name in BUILT_IN_FEATURIZERS}
    return summaries | {
        name: f"Plug-in: {import_path}"
        for name, import_path in list_installed_plugins().items()
        if name not in summaries
    }
