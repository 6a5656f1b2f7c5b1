"""`start_from`: fine-tuning a saved run's network in that run's feature space."""

import logging

import numpy as np

from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.graph import TextGraph
from nodelore.runs.config import RunConfig
from nodelore.runs.lineage import Lineage
from nodelore.runs.presets import NON_INHERITED_KEYS
from nodelore.runs.run import Run

logger = logging.getLogger(__name__)


def load_start_run(config: RunConfig) -> Run | None:
    """Load the run in `start_from`, if set. It may use only the plug-ins and endpoints in `allow`."""
    if config.start_from is None:
        return None
    start = Run.load(config.start_from, device=config.train.device, cache=config.cache_directory, allow=config.allow)
    check_start_run(config, start)
    return start


def check_start_run(config: RunConfig, start: Run) -> None:
    """Raise ConfigError if `config` is incompatible with the weights of `start`."""
    if not start.predictor.weights:
        raise ConfigError("The run in start_from has only holdout graphs, so it trained nothing. Remove start_from.")
    if all(graph.holdout for graph in config.graphs.values()):
        raise ConfigError(
            "Every graph is a holdout, so there is nothing to fine-tune the run in start_from on. "
            "To apply that run to a graph, use `nodelore predict`."
        )
    saved_features = start.config.features.model_dump(mode="json")
    for key, value in config.features.model_dump(mode="json").items():
        if value not in ("auto", saved_features[key]):
            raise ConfigError(
                f"features.{key} differs from that of the run in start_from, whose weights require its own features. "
                f"Remove features.{key}, or train without start_from."
            )
    saved_settings = _get_inherited_settings(start.config)
    for key, value in _get_inherited_settings(config).items():
        if value != saved_settings.get(key):
            raise ConfigError(
                f"{key} is {value}, but the run in start_from has {saved_settings.get(key)}. "
                "Set it to that, or train without start_from."
            )


def get_lineage(run: Run) -> Lineage:
    """Return what `run` trained on. A run that was saved without a lineage falls back on its predictions."""
    return run.lineage or Lineage.from_predictions(run.predictions, run.config.task.spec)


def exclude_seen_examples(name: str, graph: TextGraph, start: Run, *, warn: bool = True) -> TextGraph:
    """Remove the nodes, edges or links that a run or its ancestors trained on from the validation and test splits.

    Args:
        name: The graph's name, for the warning.
        graph: The graph to fine-tune on.
        start: The saved run.
        warn: Whether to log the number of excluded examples.
    """
    spec = start.config.task.spec
    is_seen = get_lineage(start).find_trained_examples(graph, spec)
    is_held_out = spec.select_held_out_examples(graph)
    seen_count = np.count_nonzero(is_seen & is_held_out)
    if warn and seen_count:
        logger.warning(
            'The run in start_from or an ancestor trained on %d of the %d validation and test %ss of "%s", '
            "so they are excluded from the scores.",
            *(seen_count, np.count_nonzero(is_held_out), spec.example_name, name),
        )
    # `start` does not know the new link split, so the mask is attached even if its own split has no overlap.
    is_needed = seen_count or (not spec.label_table and is_seen.any())
    return spec.exclude_examples(graph, is_seen) if is_needed else graph


def _get_inherited_settings(config: RunConfig) -> dict[str, object]:
    model = config.model.model_dump(by_alias=True, exclude=NON_INHERITED_KEYS)
    return {"task": config.task.type} | {f"model.{key}": value for key, value in model.items()}
