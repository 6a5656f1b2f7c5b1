"""Prints reference.md from the config classes. `make schema` runs it."""

import json
from collections.abc import Iterable, Iterator
from inspect import cleandoc
from typing import Any, get_args

from nodelore.featurizers.config import FeaturesConfig
from nodelore.featurizers.plugins.featurizer import PluginFeaturizer
from nodelore.featurizers.registry import BUILT_IN_FEATURIZERS, load_featurizer_class
from nodelore.gnn.config import AnyModel, AnyTask, TrainConfig
from nodelore.pipeline.graph_config import EdgeKind, FewShotSplit, FractionSplit, GraphConfig, NodeKind
from nodelore.pipeline.settings import Settings
from nodelore.pipeline.sql_config import SqlQuery
from nodelore.runs.config import RunConfig

SettingsClass = type[Settings]
Schema = dict[str, Any]

_HEADER = """\
# Config reference

<!-- Written by `make schema` from the config classes. Edit their docstrings, not this page. -->

Every key of a config file. [Configuration](configuration.md) shows the file as a whole, and how to override its keys. A
key with no default is unset, or is settled as its meaning says. A run's `config.yaml` records what was used.

[graphs](#graphs) · [features](#features) · [model](#model) · [task](#task) · [train](#train)"""

_TYPES = {"string": "text", "boolean": "`true`, `false`", "array": "list", "object": "mapping"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_INTEGER_LIMIT = 2**31
"""Bounds from this value up only restrict an integer's width, and are omitted."""


def render_reference() -> str:
    parts = {
        "Drawn split": FractionSplit,
        "Few-shot split": FewShotSplit,
        "Named node table": NodeKind,
        "Named edge table": EdgeKind,
        "SQL query": SqlQuery,
    }
    sections = [
        _HEADER,
        *_render_section("## Top level", RunConfig),
        *_render_section("## graphs", GraphConfig, "data"),
        *(text for title, settings_class in parts.items() for text in _render_section(f"### {title}", settings_class)),
        *_render_section("## features", FeaturesConfig, "featurizers"),
        *_render_choices(map(load_featurizer_class, BUILT_IN_FEATURIZERS)),
        *_render_section("### Plug-in", PluginFeaturizer),
        "## model",
        "A name below, or a mapping with that `type` and its keys. See [models](models.md).",
        *_render_choices(get_args(AnyModel)),
        "## task",
        "A name below, or a mapping with that `type` and its keys. See [tasks](tasks.md).",
        *_render_choices(get_args(AnyTask)),
        *_render_section("## train", TrainConfig, "models"),
    ]
    return "\n\n".join(filter(None, sections))


def _render_section(heading: str, settings_class: SettingsClass, page: str = "") -> list[str]:
    return [
        heading,
        _get_summary(settings_class) + (page and f" See [{page}]({page}.md)."),
        _render_table(_render_rows(settings_class).values()),
    ]


def _render_choices(settings_classes: Iterable[SettingsClass]) -> Iterator[str]:
    """List each row under the first class that has it, and link to it from the others."""
    first_with: dict[str, str] = {}
    for settings_class in settings_classes:
        name, new_rows, shared = settings_class.model_fields["type"].default, [], {}
        for key, row in _render_rows(settings_class).items():
            if key == "type":
                continue
            if (first := first_with.setdefault(row, name)) == name:
                new_rows.append(row)
            else:
                shared.setdefault(first, []).append(f"`{key}`")
        yield from (f"### {name}", _get_summary(settings_class), _render_table(new_rows))
        yield " ".join(f"As in [{first}](#{first}): {', '.join(keys)}." for first, keys in shared.items())


def _get_summary(settings_class: SettingsClass) -> str:
    return cleandoc(settings_class.__doc__ or "").partition("\n\n")[0]


def _render_table(rows: Iterable[str]) -> str:
    body = "\n".join(rows)
    return body and f"| Key | Takes | Default | Meaning |\n|---|---|---|---|\n{body}"


def _render_rows(settings_class: SettingsClass) -> dict[str, str]:
    schema, rows = settings_class.model_json_schema(), {}
    for name, field in settings_class.model_fields.items():
        key = field.alias or name
        value_forms = ", ".join(dict.fromkeys(_list_value_forms(schema["properties"][key])))
        chosen = getattr(field.get_default(call_default_factory=True), "type", None)  # a model, task or featurizer
        default = (
            "Required" if field.is_required() else _format_value(chosen or schema["properties"][key].get("default"))
        )
        cells = f"`{key}`", value_forms, default, _get_description(settings_class, name)
        rows[key] = "| " + " | ".join(" ".join(cell.replace("|", "\\|").split()) for cell in cells) + " |"
    return rows


def _get_description(settings_class: SettingsClass, name: str) -> str:
    """A class that only changes a default leaves the docstring to its base."""
    fields = (getattr(base, "model_fields", {}).get(name) for base in settings_class.__mro__)
    return next((field.description for field in fields if field and field.description), "")


def _list_value_forms(schema: Schema) -> list[str]:
    if options := schema.get("anyOf", schema.get("oneOf")):
        return [form for option in options for form in _list_value_forms(option)]
    if "enum" in schema or "const" in schema:
        return [_format_value(value) for value in schema.get("enum", [schema.get("const")])]
    if (json_type := schema.get("type", "object")) == "null":
        return []
    bounds = [
        f"{sign} {round(schema[key], 3)}"
        for key, sign in _BOUNDS.items()
        if schema.get(key, _INTEGER_LIMIT) < _INTEGER_LIMIT
    ]
    return [f"{_TYPES.get(json_type, json_type)} {' and '.join(bounds)}".strip()]


def _format_value(value: Any) -> str:
    if value is None or value == "" or value == []:
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


if __name__ == "__main__":
    print(render_reference())
