"""The steps of a job, as plain functions. Only the training steps import torch."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from nodelore.featurizers.export import export_features
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.execution import run_step
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.knn_edges import add_knn_edges
from nodelore.pipeline.leaks import find_leaking_columns
from nodelore.pipeline.read import read_graph
from nodelore.pipeline.storage import remove_path
from nodelore.pipeline.templates import find_feature_columns
from nodelore.runs.config import RunConfig
from nodelore.runs.featurizing import Features, build_featurizers, compute_features, count_texts
from nodelore.runs.fine_tuning import exclude_seen_examples, get_lineage, load_start_run
from nodelore.runs.lineage import Lineage
from nodelore.runs.run import Run
from nodelore.runs.store import open_store, write_json

if TYPE_CHECKING:
    from nodelore.gnn.training.job import TrainingResult

logger = logging.getLogger(__name__)

_MAX_CHECKED_FEATURES = 64
"""`train` does not check each column of a wider feature matrix for leaks, as `inspect` does."""

type EpochCallback = Callable[[dict[str, Any]], None]
"""Receives each epoch's row of the history, and may raise an exception to stop training."""


def read_graphs(config: RunConfig) -> dict[str, TextGraph]:
    """Read and validate each graph."""
    graphs = {name: run_step(f"read {name}", read_graph, graph) for name, graph in config.graphs.items()}
    for name, graph in graphs.items():
        logger.info("Read %s: %s nodes, %s edges", name, f"{graph.num_nodes:,}", f"{graph.num_edges:,}")
        if graph.config.text:  # Shows an unintended column in the descriptions before they are encoded.
            logger.info("Describing its nodes as %r", shorten(graph.config.text, 200))
    return graphs


def check_featurizing(config: RunConfig, graphs: Mapping[str, TextGraph]) -> None:
    """Check that the features in `config` can be computed for `graphs`, and that its output can be written."""
    run_directory, cache_directory = config.run_directory.resolve(), config.cache_directory.resolve()
    open_store(run_directory).check_writable()
    if run_directory in (cache_directory, *cache_directory.parents):
        raise ConfigError(f"The cache {cache_directory} is inside the run directory. Set `cache` to a path outside it.")
    if not config.start_from:
        build_featurizers(config).validate_graphs(graphs)
    elif config.start_from.resolve() == run_directory:
        raise ConfigError(f"{run_directory} is the run in start_from, and would be replaced. Choose another `output`.")


def check_model(config: RunConfig, graphs: Mapping[str, TextGraph]) -> None:
    """Check that the model and task in `config` can be trained on `graphs` on this machine."""
    from nodelore.gnn.training.checks import validate_training_job

    if config.task.spec.predicts_pairs and any(graph.config.nearest for graph in graphs.values()):
        raise ConfigError(f"The {config.task.type} task needs real edges, but `nearest` generates them. Set `edges`.")
    validate_training_job(graphs, config.model, config.task, config.train)


def check_training(config: RunConfig, graphs: Mapping[str, TextGraph]) -> None:
    """Check `config` and `graphs` for errors that would otherwise appear only after featurization."""
    check_model(config, graphs)
    check_featurizing(config, graphs)


def precompile_kernels(config: RunConfig) -> AbstractContextManager[None]:
    """Compile the training kernels in the background while the block runs."""
    from nodelore.gnn.devices import choose_device
    from nodelore.gnn.kernels import compile_in_background

    return compile_in_background(config.train.kernels, choose_device(config.train.device))


def featurize_graphs(
    config: RunConfig, graphs: Mapping[str, TextGraph], *, start: Run | None = None
) -> dict[str, Features]:
    """Describe the nodes and edges, and encode the descriptions that are not cached.

    Args:
        config: The run's settings.
        graphs: The graphs by name.
        start: The run whose fitted featurizers are applied. By default that of `config.start_from`, if set.
    """
    start = start or load_start_run(config)
    if start and not config.task.spec.label_table:  # Descriptions depend on which links are held out.
        exclude_columns = config.task.spec.exclude_leaking_columns
        graphs = {name: exclude_seen_examples(name, exclude_columns(graph), start) for name, graph in graphs.items()}
    return compute_features(config, graphs, start.featurizers if start else None)


def featurize_for_training(
    config: RunConfig, graphs: Mapping[str, TextGraph], *, start: Run | None = None
) -> dict[str, Features]:
    """Call `featurize_graphs` with `config`, `graphs` and `start`. Under torchrun, rank 0 fills the cache first."""
    from nodelore.gnn.scale.distributed import ProcessGroup

    with ProcessGroup.from_environment().run_main_process_first():
        return featurize_graphs(config, graphs, start=start)


def save_features(config: RunConfig, features: Mapping[str, Features]) -> None:
    """Write each graph's `features` as Parquet to the output of `config`, preserving any model there."""
    with open_store(config.run_directory).stage_save() as staging_directory:
        for name, feature_set in features.items():
            export_features(feature_set.graph, feature_set, staging_directory / "features" / f"{name}.parquet")
        write_json(count_texts(features), staging_directory / "features.json")


def fit_model(
    config: RunConfig,
    features: Mapping[str, Features],
    *,
    epoch_callback: EpochCallback | None = None,
    start: Run | None = None,
    checkpoints: Path | None = None,
) -> "TrainingResult":
    """Train one network per seed and split.

    Args:
        config: The run's settings.
        features: Each graph's features, by name.
        epoch_callback: Called after each epoch.
        start: The run to fine-tune. By default that of `config.start_from`, if set.
        checkpoints: A directory in which training saves its state, and from which it resumes.
    """
    from nodelore.gnn.training.job import fit

    start = start or load_start_run(config)
    return fit(
        {name: add_knn_edges(feature_set.graph, feature_set) for name, feature_set in features.items()},
        features,
        config.model,
        config.task,
        config.train,
        epoch_callback=epoch_callback,
        pretrained=start.predictor if start else None,
        checkpoint_directory=checkpoints,
    )


def train_model(
    config: RunConfig,
    features: Mapping[str, Features],
    *,
    epoch_callback: EpochCallback | None = None,
    start: Run | None = None,
    checkpoints: Path | None = None,
) -> Run:
    """Train one network per seed and split, and return the run with its predictions.

    `config`, `features`, `epoch_callback`, `start` and `checkpoints` are as in `fit_model`.
    """
    if start := start or load_start_run(config):
        features = {
            name: replace(feature_set, graph=exclude_seen_examples(name, feature_set.graph, start))
            for name, feature_set in features.items()
        }
    graphs = {name: feature_set.graph for name, feature_set in features.items()}
    for name, graph in graphs.items():
        if config.task.spec.get_labels(graph) and len(find_feature_columns(graph.nodes)) <= _MAX_CHECKED_FEATURES:
            for finding in find_leaking_columns(graph):
                logger.warning('Graph "%s": %s. Remove it unless it is known at prediction time.', name, finding)
    featurizers = next(iter(features.values())).featurizers
    if all(graph.config.holdout for graph in graphs.values()):
        logger.info("Predicting from the class descriptions, with no training")
    else:
        logger.info("%s %s on the %s task", "Fine-tuning" if start else "Training", config.model.type, config.task.type)
    result = fit_model(config, features, epoch_callback=epoch_callback, start=start, checkpoints=checkpoints)
    resolved_sections = {
        "graphs": {name: graph.config.resolve_paths(Path.cwd()) for name, graph in graphs.items()},
        "features": featurizers.config,
        "model": result.model,
        "train": result.train,
    }
    return Run(
        config=config.model_copy(update=resolved_sections),
        metrics=result.metrics,
        history=result.history,
        predictions=result.predictions,
        text_counts=count_texts(features),
        featurizers=featurizers,
        predictor=result.predictor,
        graphs=graphs,
        features=features,
        lineage=Lineage.from_graphs(graphs, config.task.spec, get_lineage(start) if start else None),
    )


def is_main_process() -> bool:
    """Whether this process writes the results. Under torchrun, only rank 0 does."""
    from nodelore.gnn.scale.distributed import ProcessGroup

    return ProcessGroup.from_environment().rank == 0


def save_run(run: Run) -> None:
    """Write the run directory, and delete the run's checkpoints."""
    if is_main_process():
        store = open_store(run.save())
        with suppress(OSError):  # Training has already warned if the checkpoint directory is unusable.
            remove_path(store.checkpoint_directory)
