"""Detects a run in the default `output` that shares only its graph's name with the job that replaces it."""

import logging
from collections.abc import Mapping

from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.runs.config import RunConfig
from nodelore.runs.config_file import load_saved_config
from nodelore.runs.store import open_store

logger = logging.getLogger(__name__)


def describe_target(config: RunConfig, graphs: Mapping[str, GraphConfig]) -> str:
    """Describe what the task of `config` predicts on the resolved `graphs`. Equal texts mean comparable runs."""
    names = ("+".join(graph.label_columns) or graph.label for graph in graphs.values())
    labels = sorted({f'"{name}"' for name in names if name and config.task.spec.label_table})
    return f"the {config.task.type} task" + (f" with the label {', '.join(labels)}" if labels else "")


def check_default_output(config: RunConfig, graphs: Mapping[str, GraphConfig]) -> None:
    """Warn if `config` sets no `output`, and the run there has another target than its `graphs`."""
    if not config.has_default_output or not open_store(config.run_directory).has_model():
        return
    try:
        saved = load_saved_config(config.run_directory)
    except (ConfigError, DataError):  # Training is the remedy for a damaged run, which stays as a version.
        return
    if (saved_target := describe_target(saved, saved.graphs)) != (target := describe_target(config, graphs)):
        logger.warning(
            "The default output %s holds a run for %s, and this one is for %s. That run is kept as an earlier version, "
            "which `nodelore rollback` restores. Set `output` to keep both current.",
            *(config.run_directory, saved_target, target),
        )
