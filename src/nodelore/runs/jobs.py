"""The order of the steps. Each is a plain call, which a Prefect flow runs as a task."""

from nodelore.pipeline.execution import run_step
from nodelore.runs import steps
from nodelore.runs.config import RunConfig
from nodelore.runs.default_output import check_default_output
from nodelore.runs.featurizing import Features
from nodelore.runs.fine_tuning import load_start_run
from nodelore.runs.run import Run
from nodelore.runs.store import open_store


def featurize(config: RunConfig) -> dict[str, Features]:
    """Read and featurize the config's graphs, and save the features in its `output`."""
    graphs = steps.read_graphs(config)
    run_step("check", steps.check_featurizing, config, graphs)
    features = steps.featurize_graphs(config, graphs)
    run_step("save", steps.save_features, config, features)
    return features


def train(config: RunConfig) -> Run:
    """Read and featurize the config's graphs, train, and save the run in its `output`."""
    run = train_candidate(config)
    run_step("save", steps.save_run, run)
    return run


def train_candidate(config: RunConfig) -> Run:
    """Run the steps of `train` for `config`, except the save."""
    graphs = steps.read_graphs(config)
    check_default_output(config, {name: graph.config for name, graph in graphs.items()})
    run_step("check", steps.check_training, config, graphs)
    start = run_step("load start_from", load_start_run, config) if config.start_from else None
    with steps.precompile_kernels(config):
        features = steps.featurize_for_training(config, graphs, start=start)
    checkpoints = open_store(config.run_directory).checkpoint_directory
    return run_step("train", steps.train_model, config, features, start=start, checkpoints=checkpoints)
