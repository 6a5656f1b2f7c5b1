"""`nodelore compare` and `nodelore tune`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING

from nodelore.cli.arguments import ConfigOptions, split_arguments
from nodelore.cli.prefect import Prefect, open_flow_module, uses_prefect

if TYPE_CHECKING:
    from nodelore.runs.studies.grid import Grid
    from nodelore.runs.studies.source import StudySource


def compare(*config: str, options: ConfigOptions = ConfigOptions(), prefect: Prefect = None) -> None:
    """Rank a grid of features, models or graphs on validation, beside a no-graph and a no-LLM baseline.

    Run it again to resume: cells that were trained on the same data and settings are not trained again.

    Args:
        config: A config file, then keys with the values to compare, such as model=gcn,gcniii features.deep=tfidf,auto.
        options: Shortcuts for the most common overrides.
        prefect: Run as a Prefect flow.
    """
    from nodelore.runs.studies.comparison import CellsFailedError, plan_cells

    source, grid = _parse_study_arguments(config, options)
    with _open_study_module(prefect, lambda: plan_cells(source, grid)) as studies:
        try:
            comparison = studies.compare(source, grid)
        except CellsFailedError as error:  # A flow raises it, so that its run is marked as failed.
            comparison = error.comparison
    print(f"{comparison}\n\nSaved the comparison in {comparison.report_path}")
    if comparison.failed:
        raise CellsFailedError(comparison)


def tune(
    *config: str,
    trials: int | None = None,
    timeout: str | None = None,
    only: bool = False,
    options: ConfigOptions = ConfigOptions(),
    prefect: Prefect = None,
) -> None:
    """Search for the best settings on validation, write them as best.yaml, and train with them.

    Settings that the config gives stay fixed. Run it again to resume, or to add trials.

    Args:
        config: A config file, then any values to search, such as features.deep=tfidf,auto or train.lr=0.001..0.1.
        trials: How many in all, those of earlier runs included. By default 30, or no limit with --timeout.
        timeout: The time budget, such as 90s, 10m or 2h.
        only: Search only the listed keys, and not the model's default search space too.
        options: Shortcuts for the most common overrides.
        prefect: Run as a Prefect flow.
    """
    from nodelore.runs.studies.limits import TuningLimits
    from nodelore.runs.studies.space import iter_listed_configs
    from nodelore.runs.studies.tuning import BEST_CONFIG_FILE

    source, space = _parse_study_arguments(config, options)
    limits = TuningLimits.from_arguments(trials, timeout)
    with _open_study_module(prefect, lambda: [source.build_config({}), *iter_listed_configs(source, space)]) as studies:
        tuning = studies.tune(source, space, trials=limits.trials, timeout=limits.timeout, only=only)
    print(f"{tuning}\n\nSaved {BEST_CONFIG_FILE}, and its model and predictions, in {tuning.run.config.run_directory}")


def _parse_study_arguments(arguments: tuple[str, ...], options: ConfigOptions) -> tuple[StudySource, Grid]:
    from nodelore.featurizers.plugins.secrets import reject_secrets
    from nodelore.runs.studies.grid import parse_grid, split_fixed_and_varied
    from nodelore.runs.studies.source import StudySource

    file, option_overrides, overrides = split_arguments(arguments, options)
    fixed, grid = split_fixed_and_varied(parse_grid(overrides))
    reject_secrets(fixed | grid)
    # With no file, the graph is named after its one source.
    source_keys = fixed.keys() & {"dataset", "path", "nodes", "edges"}
    source_overrides = [override for override in overrides if override.partition("=")[0] in source_keys]
    return StudySource.from_file(file, option_overrides + source_overrides).fix_settings(fixed), grid


def _open_study_module(prefect: bool | None, check: Callable[[], object]) -> AbstractContextManager[ModuleType]:
    """Open the module whose `compare` and `tune` to call: the plain functions, or the flows with a server ready."""
    from nodelore.runs.studies import api

    if not uses_prefect(prefect):
        return nullcontext(api)
    check()  # first, since Prefect stores the settings, and a refused one may hold a secret
    return open_flow_module("studies")
