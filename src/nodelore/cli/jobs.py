"""`nodelore featurize`, `train` and `refresh`."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from nodelore.cli.arguments import ConfigOptions, load_arguments
from nodelore.cli.prefect import Prefect, open_flow_module, uses_prefect

if TYPE_CHECKING:
    from nodelore.runs.config import RunConfig


def featurize(*config: str, options: ConfigOptions = ConfigOptions(), prefect: Prefect = None) -> None:
    """Describe and encode the nodes, and export their features.

    Args:
        config: A config file, then any key=value overrides, such as features.wide=bow.
        options: Shortcuts for the most common overrides.
        prefect: Run as a Prefect flow.
    """
    from nodelore.runs import steps

    settings = load_arguments(config, options)
    with _open_job_module(settings, prefect, steps.check_featurizing) as jobs:
        features = jobs.featurize(settings)
    for name, feature_set in features.items():
        path = settings.run_directory / "features" / f"{name}.parquet"
        print(f"Saved the features of {len(feature_set.texts):,} nodes in {path}")


def train(*config: str, options: ConfigOptions = ConfigOptions(), prefect: Prefect = None) -> None:
    """Featurize, train a model, and save it with its predictions.

    Args:
        config: A config file, then any key=value overrides, such as model.layers=8 or train.seeds=[0,1,2].
        options: Shortcuts for the most common overrides.
        prefect: Run as a Prefect flow.
    """
    from nodelore.runs import steps
    from nodelore.runs.scores import print_scores

    settings = load_arguments(config, options)
    with _open_job_module(settings, prefect, steps.check_training) as jobs:
        run = jobs.train(settings)
    print_scores(run.metrics)
    print(f"Saved the model, its predictions and report.html in {settings.run_directory}")


def refresh(
    *config: str,
    retrain: Annotated[bool, Parameter(negative=())] = False,
    recommend: int = 10,
    options: ConfigOptions = ConfigOptions(),
    prefect: Prefect = None,
) -> None:
    """Encode the texts that have changed, and predict with the run in the config's output.

    Args:
        config: A config file, then any key=value overrides, such as nodes=today.csv.
        retrain: Train first, and publish the new model only if it is not worse.
        recommend: How many new links a link run lists for each node.
        options: Shortcuts for the most common overrides.
        prefect: Run as a Prefect flow.
    """
    from nodelore.runs import refreshing
    from nodelore.runs.scores import print_scores

    settings = load_arguments(config, options)
    if uses_prefect(prefect):
        with open_flow_module("jobs") as flows:
            result = flows.refresh(settings, retrain=retrain, recommend=recommend)
    else:
        result = refreshing.refresh_predictions(settings, retrain, recommend)
    if result.trained:
        print_scores(result.run.metrics)
    for file, row_count in result.row_counts.items():
        print(f"Saved {row_count:,} rows in {file}")


def _open_job_module(
    config: RunConfig, prefect: bool | None, check: Callable[..., None]
) -> AbstractContextManager[ModuleType]:
    """Open the module whose `featurize` and `train` to call: the plain functions, or the flows with a server ready."""
    from nodelore.runs import jobs, steps

    def validate_job() -> None:
        logging.disable(logging.WARNING)  # the flow reads and checks again, and logs the warnings then
        try:
            check(config, steps.read_graphs(config))
        finally:
            logging.disable(logging.NOTSET)

    return open_flow_module("jobs", validate_job) if uses_prefect(prefect) else nullcontext(jobs)
