"""The small files of a run directory, which are all that rendering needs."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from nodelore.gnn.config import TaskConfig
from nodelore.gnn.specs import TaskSpec
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.settings import parse_settings
from nodelore.runs.report.history import TrainingHistory, split_history
from nodelore.runs.store import read_json
from nodelore.runs.yaml_files import read_yaml

JSON_FILES = ("metrics.json", "features.json", "report.json")

_SECRET_KEY = re.compile(r"(key|token|secret|password|credentials?|auth|authorization)$", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(r"://[^/\s]*@")


@dataclass(frozen=True, eq=False)
class SavedRun:
    name: str
    config: dict[str, Any]
    """As written in config.yaml. It is not validated, because validation would import plug-ins."""
    metrics: dict[str, Any]
    text_counts: dict[str, int]
    report_data: dict[str, Any]
    histories: list[TrainingHistory]

    @classmethod
    def from_directory(cls, directory: Path, name: str = "") -> Self:
        """Read the run in the local `directory`. `name` distinguishes it on a page with several runs."""
        if not (directory / "model").is_dir():
            raise DataError(f"{directory} holds no trained model. Run `nodelore train` first.")
        try:
            history = pq.ParquetFile(directory / "history.parquet").read()
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"{directory} is incomplete or damaged: {error}. Restore it, or train again.") from None
        metrics, text_counts, report_data = (read_json(directory / file_name) for file_name in JSON_FILES)
        config = read_yaml(directory / "config.yaml")
        config["features"] = _redact_secrets(config["features"])
        return cls(name, config, metrics, text_counts, report_data, split_history(history))

    @cached_property
    def task_spec(self) -> TaskSpec:
        return parse_settings(TaskConfig, self.config["task"]["type"], "task").spec

    @property
    def model_type(self) -> str:
        return self.config["model"]["type"] if self.histories else "zero-shot"

    @property
    def display_config(self) -> dict[str, Any]:
        """The config without the keys that a graph leaves unset."""
        graphs = {
            name: {key: value for key, value in graph.items() if value not in (None, [], {})}
            for name, graph in self.config["graphs"].items()
        }
        return self.config | {"graphs": graphs}

    @cached_property
    def flat_settings(self) -> dict[str, str]:
        """Each setting by its dotted path."""
        graphs = self.display_config["graphs"]
        # A single graph's name is omitted, because it would make all its keys differ from another run's.
        graph_settings = graphs if len(graphs) > 1 else next(iter(graphs.values()))
        return dict(_flatten_settings(self.config | {"graphs": graph_settings}))

    @property
    def comparison_key(self) -> tuple[str, ...]:
        """Equal for runs whose validation scores are comparable."""
        checksums = sorted(data["validation_checksum"] for data in self.report_data["graphs"].values())
        return self.task_spec.name, self.metrics["metric"], *checksums


def find_differing_settings(runs: Sequence[SavedRun]) -> dict[str, list[str | None]]:
    """Return each run's value for every dotted key on which `runs` disagree."""
    values_by_key = {key: [other.flat_settings.get(key) for other in runs] for run in runs for key in run.flat_settings}
    return {key: values for key, values in values_by_key.items() if len(set(values)) > 1}


def _redact_secrets(setting: Any, key: str = "") -> Any:
    """Hide likely secrets. Built-in featurizers hold none, but a plug-in's settings are arbitrary."""
    if isinstance(setting, dict):
        return {name: _redact_secrets(value, str(name)) for name, value in setting.items()}
    if isinstance(setting, list):
        return [_redact_secrets(value, key) for value in setting]
    if isinstance(setting, str):
        return "(hidden)" if _SECRET_KEY.search(key) else _URL_CREDENTIALS.sub("://(hidden)@", setting)
    return setting


def _flatten_settings(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
