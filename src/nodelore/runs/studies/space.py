"""The search space of `tune`: the values that the user lists, and each model's default hyperparameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from nodelore.pipeline.errors import ConfigError
from nodelore.runs.config import RunConfig
from nodelore.runs.studies.cells import Cell
from nodelore.runs.studies.grid import Changes, Grid, format_changes
from nodelore.runs.studies.source import StudySource
from nodelore.runs.studies.training import flatten_settings

_OPTIMIZER_SPACE: Grid = {
    "train.lr": [0.002, 0.005, 0.01, 0.02],
    "train.weight_decay": [0.0, 1e-5, 1e-4, 5e-4, 1e-3, 2e-3, 5e-3],
}
_NETWORK_SPACE: Grid = {
    "model.hidden": [32, 64, 128, 256],
    "model.dropout": [0.0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8],
    "model.input_dropout": [0.0, 0.2, 0.4, 0.6, 0.8],
}
_SHALLOW_SPACE: Grid = _NETWORK_SPACE | {"model.layers": [2, 3], "model.drop_edge": [0.0, 0.2, 0.5]}
_PROPAGATION_SPACE: Grid = _SHALLOW_SPACE | {
    "model.layers": [2, 4, 8, 16, 32],
    "model.alpha": [0.05, 0.1, 0.2, 0.3, 0.5],
}
_IDENTITY_MAPPING_SPACE: Grid = {
    "model.lambda": [0.1, 0.5, 1.0, 1.5],
    "train.layer_weight_decay": [0.0, 1e-3, 0.01, 0.05],
}
_SPACE_BY_MODEL: dict[str, Grid] = {
    "gcniii": _PROPAGATION_SPACE | _IDENTITY_MAPPING_SPACE,
    "gcnii": _PROPAGATION_SPACE | _IDENTITY_MAPPING_SPACE,
    "cen-dgcnn": _NETWORK_SPACE
    | _IDENTITY_MAPPING_SPACE
    | {"model.layers": [2, 4, 8, 16], "model.hidden": [32, 64, 128]},
    "appnp": _PROPAGATION_SPACE,
    "gcn": _SHALLOW_SPACE,
    "gcn-v": _SHALLOW_SPACE | {"model.layers": [2, 3, 4, 8]},
    "sage": _SHALLOW_SPACE,
    "gat": _SHALLOW_SPACE | {"model.heads": [1, 4, 8], "model.attention_dropout": [0.0, 0.3, 0.6]},
    "mlp": _NETWORK_SPACE | {"model.layers": [1, 2, 3]},
}
_PAPER_LAYER_KEYS = ("model.alpha", *_IDENTITY_MAPPING_SPACE)
_MODEL_KEYS = ("model", "model.type")

type ValueIndices = dict[str, int]
"""An index into each hyperparameter's values, by its name. A value itself may be a mapping or a function."""


@dataclass(frozen=True)
class Hyperparameter:
    name: str
    key: str
    values: list[Any]
    default_index: int | None
    """The index of the value that `key` has when it is not set."""

    @classmethod
    def from_values(cls, name: str, key: str, values: list[Any], default: Any) -> Self:
        """Define `name`, which sets `key` to one of `values`. These are sorted if numeric, and may lack `default`."""
        values = sorted(values) if all(map(_is_number, values)) else values
        return cls(name, key, values, values.index(default) if default in values else None)

    @property
    def is_ordinal(self) -> bool:
        return all(map(_is_number, self.values))


@dataclass(frozen=True)
class SearchSpace:
    source: StudySource
    user_grid: Grid
    user_grid_only: bool
    base_cell: Cell
    """The cell of trial 0, which holds the defaults as they were resolved on this data."""
    _cache: dict[str, list[Hyperparameter]] = field(default_factory=dict)

    @property
    def model_parameters(self) -> list[Hyperparameter]:
        """The choice of a model, if the user lists several. It is sampled first, since the others depend on it."""
        return [
            Hyperparameter.from_values(key, key, self.user_grid[key], self.base_cell.config.model.type)
            for key in _MODEL_KEYS
            if key in self.user_grid
        ]

    def list_conditional_parameters(self, indices: ValueIndices) -> list[Hyperparameter]:
        """Return the other hyperparameters, for the model that `indices` selects."""
        model_changes = _to_changes(self.model_parameters, indices)
        if repr(model_changes) not in self._cache:
            self._cache[repr(model_changes)] = self._build_parameters(model_changes)
        return self._cache[repr(model_changes)]

    def list_parameters(self, indices: ValueIndices) -> list[Hyperparameter]:
        return self.model_parameters + self.list_conditional_parameters(indices)

    def to_changes(self, indices: ValueIndices) -> Changes:
        return _to_changes(self.list_parameters(indices), indices)

    def _build_parameters(self, model_changes: Changes) -> list[Hyperparameter]:
        config = self.source.build_config(model_changes)
        defaults = flatten_settings(config.model, config.train) if model_changes else self.base_cell.result.chosen
        first_values = {key: values[0] for key, values in self.user_grid.items() if key not in _MODEL_KEYS}
        user_changes = self.source.select_applicable_changes(model_changes | first_values)
        parameters = [
            Hyperparameter.from_values(key, key, self.user_grid[key], defaults.get(key))
            for key in first_values
            if key in user_changes
        ]
        for key, values in self._build_default_grid(config).items():
            if not self.source.has_explicit_value(key, user_changes):
                # Good values transfer poorly between models, so each model samples under separate names.
                name = f"{format_changes(model_changes)}: {key}" if model_changes else key
                candidates = values if defaults[key] in values else [defaults[key], *values]
                parameters.append(Hyperparameter.from_values(name, key, candidates, defaults[key]))
        return parameters

    def _build_default_grid(self, config: RunConfig) -> Grid:
        if self.user_grid_only:
            return {}
        if config.start_from:  # The pretrained weights fix the network and its features.
            return _OPTIMIZER_SPACE | {"train.lr": [3e-4, 1e-3, 3e-3, 0.01]}
        model, (wide, deep) = config.model, map(self.base_cell.config.features.get_featurizers, ("wide", "deep"))
        grid = _OPTIMIZER_SPACE | _SPACE_BY_MODEL.get(model.type, {})
        if self.base_cell.result.chosen.get("model.layer_type") == "normalized" and hasattr(model, "paper_settings"):
            grid = {key: values for key, values in grid.items() if key not in _PAPER_LAYER_KEYS}
        spec = config.task.spec  # An ensemble fits the weight of Wide itself.
        if model.gamma and not (model.uses_wide_ensemble and (spec.has_ensemble or spec.batches_graphs)):
            grid["model.gamma"] = [0.0, 0.02, 0.05, 0.1, 0.2, 0.5]
        if model.type in _SPACE_BY_MODEL and deep and any(featurizer not in deep for featurizer in wide):
            grid["model.wide_in_deep"] = [False, True]
        if self.base_cell.result.chosen["train.consistency"]:  # It slows each epoch, and helps only with few labels.
            grid["train.consistency"] = [0.0, 0.5, 1.0, 2.0, 4.0]
        return grid


def _to_changes(parameters: list[Hyperparameter], indices: ValueIndices) -> Changes:
    """Omit each key at its default, so that it is still resolved from the settings that it depends on."""
    return {
        parameter.key: parameter.values[indices[parameter.name]]
        for parameter in parameters
        if indices.get(parameter.name, parameter.default_index) != parameter.default_index
    }


def iter_listed_configs(source: StudySource, user_grid: Grid) -> Iterator[tuple[Changes, RunConfig]]:
    """Yield one config of `source` per value in `user_grid`. Raise `ConfigError` for a value that no trial can use."""
    models = [{key: value} for key in _MODEL_KEYS for value in user_grid.get(key, [])] or [{}]
    for key, values in user_grid.items():
        matches = (model for model in models if key in source.select_applicable_changes(model | {key: values[0]}))
        if (model := next(matches, None)) is None:
            raise ConfigError(f"None of the models has the setting {key}. Remove it.")
        yield from (({key: value}, source.build_config(model | {key: value})) for value in values)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
