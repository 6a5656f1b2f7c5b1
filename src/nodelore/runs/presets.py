"""Merging a config's settings over those of a preset, or of the run in `start_from`."""

from typing import Any

from nodelore.gnn.config import AnyModel, ModelConfig
from nodelore.gnn.presets import load_preset
from nodelore.pipeline.settings import Settings, parse_settings

NON_INHERITED_KEYS = {
    "dropout",
    "input_dropout",
    "hidden_dropout",
    "attention_dropout",
    "drop_edge",
    "class_prior",
    "similar_nodes",
    "boosted_trees",
    "label_propagation",
    "transfer",
}
"""Model settings that no weight depends on. Like the `train` section, they are resolved again for fine-tuning."""


def expand_shorthand(section: Any) -> Any:
    """Expand a component's name to `{type: name}`. Any other value is returned unchanged."""
    return {"type": section} if isinstance(section, str) else section


def merge_preset(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return `settings` merged over its preset, and the preset's defaults for each graph."""
    preset = load_preset(str(settings["preset"]))
    graph_defaults = {"split": preset.pop("split")} if "split" in preset else {}
    model = expand_shorthand(settings.get("model"))
    if isinstance(model, dict) and "type" in model:
        # A different model type keeps the preset's settings that it also has.
        default_model: AnyModel = parse_settings(ModelConfig, model["type"], "model")
        keys = default_model.model_dump(by_alias=True)
        shared_settings = {key: value for key, value in expand_shorthand(preset["model"]).items() if key in keys}
        preset["model"] = shared_settings | {"type": model["type"]}
    return _merge_sections(preset, settings), graph_defaults


def merge_saved_run(settings: dict[str, Any], model: Settings, task: Settings) -> dict[str, Any]:
    """Return `settings` merged over a saved run's `model` and `task`."""
    base = {"model": model.model_dump(by_alias=True, exclude=NON_INHERITED_KEYS), "task": task.model_dump()}
    return _merge_sections(
        base, {key: value for key, value in settings.items() if value is not None or key not in base}
    )


def _merge_sections(base: Any, override: Any) -> Any:
    """Merge recursively, except that a component of a different type inherits nothing from `base`."""
    base_mapping, override_mapping = expand_shorthand(base), expand_shorthand(override)
    if (
        not (isinstance(base_mapping, dict) and isinstance(override_mapping, dict))
        or base == override
        or override_mapping.get("type", base_mapping.get("type")) != base_mapping.get("type")
    ):
        return override
    return base_mapping | {
        key: _merge_sections(base_mapping.get(key), value) for key, value in override_mapping.items()
    }
