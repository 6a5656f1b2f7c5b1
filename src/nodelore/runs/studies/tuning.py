"""`tune`: search on one seed, re-evaluate the best trials on more, and only then train the best with the test data."""

import json
import logging
import math
import time
from bisect import insort
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

from nodelore.pipeline.errors import ConfigError, NodeloreError
from nodelore.pipeline.execution import current_observer, run_step
from nodelore.pipeline.keys import compute_content_key
from nodelore.pipeline.storage import read_bytes
from nodelore.runs import steps
from nodelore.runs.cluster import use_cluster
from nodelore.runs.config_file import write_config
from nodelore.runs.report.formatting import format_count
from nodelore.runs.run import Run
from nodelore.runs.scores import format_score_rows
from nodelore.runs.store import write_json
from nodelore.runs.studies.cells import TRIALS_DIRECTORY, CellOutcome, TrainingRequest, run_cells
from nodelore.runs.studies.grid import Changes, Grid, format_changes
from nodelore.runs.studies.held_out import compute_examples_key
from nodelore.runs.studies.limits import TuningLimits
from nodelore.runs.studies.source import StudySource
from nodelore.runs.studies.space import SearchSpace, iter_listed_configs
from nodelore.runs.studies.tables import format_table
from nodelore.runs.studies.trials import Trial, iter_trial_requests, replace_seeds, require_cell, train_base_cell

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
BEST_CONFIG_FILE = "best.yaml"
_DEFAULT_SEEDS = (0, 1, 2)
_MAX_CANDIDATES = 2
_SCORE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class TrialSummary:
    """A trial's validation loss and score, as means over the seeds, or of one seed if nothing was re-evaluated.

    The field names are keys of tuning.json.
    """

    trial: int
    name: str
    loss: float
    score: float


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of `tune`."""

    run: Run
    """The best trial's config, trained on all the seeds and saved."""
    changes: Changes
    """The settings in which it differs from the input config."""
    trials: list[Trial]
    best_trials: list[TrialSummary]
    """Trial 0 and the trials that improved on its loss, best first. `finalists` in tuning.json."""

    def build_table_rows(self) -> list[dict[str, str]]:
        """Return one table row for each of `best_trials`."""
        return [
            {
                "trial": str(row.trial),
                "val loss": f"{row.loss:.4f}",
                "val": f"{100 * row.score:.1f}",
                "changes": row.name,
            }
            for row in self.best_trials
        ]

    def __repr__(self) -> str:
        best, state_counts = self.best_trials[0], Counter(trial.state for trial in self.trials)
        states = ", ".join(f"{count} {state}" for state, count in state_counts.items())
        return "\n\n".join(
            [
                f"{format_count(len(self.trials), 'trial')}: {states}",
                format_table(self.build_table_rows()),
                f"Trial {best.trial} is best: {best.name}" if best.trial else "No trial beat the config.",
                format_table(format_score_rows(self.run.metrics)),
            ]
        )


def run_tuning(source: StudySource, user_grid: Grid, limits: TuningLimits, user_grid_only: bool = False) -> Tuning:
    """Search for the best config, train it and save it.

    Args:
        source: The base config.
        user_grid: The values that the user listed.
        limits: The trial count and the time budget.
        user_grid_only: Do not add the model's default hyperparameters to the search space.
    """
    deadline, config = time.time() + (limits.timeout or math.inf), source.build_config({})
    seeds = config.train.seeds if "seeds" in config.train.model_fields_set else _DEFAULT_SEEDS
    if user_grid_only and not user_grid:
        raise ConfigError("Only the listed keys may change, and none is listed: there is nothing to tune. Add key=a,b.")
    with use_cluster(config.cluster, config.train.device):
        data_keys = run_step("check the space", check_space, source, user_grid)
        logger.info("Trial 0: the config as it is")
        base_cell = train_base_cell(source, replace_seeds(config, seeds[:1]))
        space = SearchSpace(source, user_grid, user_grid_only, base_cell)
        if not space.list_parameters({}):
            raise ConfigError("Every setting is fixed, so there is nothing to tune. Remove some, or list key=a,b.")

        # `cluster` is not part of the key, so that a search can resume on other workers.
        settings = [{key: part[key] for key in part if key != "cluster"} for part in (source.settings, source.fixed)]
        search_key = compute_content_key([base_cell.directory.name, *settings, user_grid, user_grid_only, data_keys])
        # Time is reserved for the re-evaluation and the final training.
        reserved_seconds = base_cell.result.seconds * ((_MAX_CANDIDATES + 1) * (len(seeds) - 1) + len(seeds))
        search_deadline = deadline - min(reserved_seconds, (limits.timeout or 0) / 2)
        journal_path = config.run_directory / TRIALS_DIRECTORY / f"{search_key}.json"
        trials = _run_trials(space, journal_path, limits.max_trials, search_deadline)
        best_trials = _rank_best_trials(space, trials, seeds, deadline)

    changes = space.to_changes(next(trial.picks for trial in trials if trial.number == best_trials[0].trial))
    best = replace_seeds(source.build_config(changes), seeds)
    write_config(best.model_copy(update={"output": Path()}), best.run_directory / BEST_CONFIG_FILE)
    run = run_step("train", steps.train_model, best, source.compute_features(best), start=source.load_start_run(best))
    tuning = Tuning(run, changes, trials, best_trials)
    run_step("save", save_tuning, tuning)
    return tuning


def check_space(source: StudySource, user_grid: Grid) -> list[str]:
    """Reject the values in `user_grid` that cannot be tried on `source`, and compute the features that they list.

    Returns:
        The content keys of the data behind those values, so that trials are not resumed after it has changed.
    """
    base, listed = source.build_config({}), list(iter_listed_configs(source, user_grid))
    examples_key, data_keys = compute_examples_key(source.read_graphs(base), base.task), []
    steps.check_training(base, source.read_graphs(base))
    source.preload_start_runs([base, *(config for _, config in listed)])
    for changes, config in listed:
        if compute_examples_key(source.read_graphs(config), config.task) != examples_key:
            raise ConfigError(
                f"{format_changes(changes)} changes the validation or test data, so its trials could not be ranked "
                "with the others. Tune each value in a separate output, or use `compare`."
            )
        if (config.graphs, config.features, config.start_from) != (base.graphs, base.features, base.start_from):
            data_keys.append(source.compute_cell_key(config, source.compute_features(config, hide_test_data=True)))
    return data_keys


def _run_trials(space: SearchSpace, journal_path: Path, max_trials: float, deadline: float) -> list[Trial]:
    defaults = {item.name: item.default_index for item in space.list_parameters({}) if item.default_index is not None}
    trials = _read_journal(journal_path) or [Trial.from_cell(space, 0, defaults, space.base_cell)]
    if len(trials) > 1:
        logger.info("Resuming after %d trials", len(trials))

    def record_trial(trial: Trial) -> None:
        insort(trials, trial, key=lambda other: other.number)
        write_json(list(map(Trial.to_json, trials)), journal_path)
        outcome = f"val {100 * trial.score:.1f}, loss {trial.loss:.4f}" if trial.state == "complete" else trial.state
        logger.info("Trial %d: %s: %s", trial.number, trial.name, ": ".join(filter(None, [outcome, trial.error])))
        if math.isfinite(max_trials):
            current_observer.get().report_progress("study", "Trials", len(trials), int(max_trials))

    run_cells(space.source, iter_trial_requests(space, trials, max_trials, deadline, record_trial))
    return trials


def _read_journal(path: Path) -> list[Trial]:
    try:
        return [Trial(**fields) for fields in json.loads(read_bytes(path))]
    except (FileNotFoundError, ValueError, TypeError):
        return []


def _rank_best_trials(
    space: SearchSpace, trials: list[Trial], seeds: Sequence[int], deadline: float
) -> list[TrialSummary]:
    """Rank by loss over all `seeds`, since the best of many trials is biased. A lower score than trial 0 ranks last."""
    candidates = sorted((trial for trial in trials if trial.loss < trials[0].loss), key=lambda trial: trial.loss)
    summaries = (
        _reevaluate_trials(space, [trials[0], *candidates[:_MAX_CANDIDATES]], seeds, deadline)
        if candidates and seeds[1:]
        else [TrialSummary(trial.number, trial.name, trial.loss, trial.score) for trial in (trials[0], *candidates)]
    )
    return sorted(summaries, key=lambda summary: (summary.score < summaries[0].score - _SCORE_TOLERANCE, summary.loss))


def _reevaluate_trials(
    space: SearchSpace, trials: list[Trial], seeds: Sequence[int], deadline: float
) -> list[TrialSummary]:
    """Train `trials` on the remaining `seeds`. Trial 0 and one candidate are trained even after `deadline`."""
    summaries: dict[int, TrialSummary] = {}

    def record_outcome(trial: Trial, outcome: CellOutcome) -> None:
        if trial.number and isinstance(outcome, NodeloreError):
            return logger.warning("Trial %d failed on another seed: %s", trial.number, outcome)
        result = require_cell(outcome).result
        loss, score = fmean([trial.loss, *result.losses]), fmean([trial.score, *result.metrics["val"]["runs"]])
        summaries[trial.number] = TrialSummary(trial.number, trial.name, loss, score)

    def iter_requests() -> Iterator[TrainingRequest]:
        for trial in trials:
            if len(summaries) > 1 and time.time() + trial.seconds * (2 * len(seeds) - 1) > deadline:
                return
            logger.info("Replaying trial %d on the other seeds", trial.number)
            config = replace_seeds(space.source.build_config(space.to_changes(trial.picks)), seeds[1:])
            yield TrainingRequest(
                f"replay trial {trial.number}", config, partial(record_outcome, trial), hide_test_data=True
            )

    run_cells(space.source, iter_requests())
    return [summaries[trial.number] for trial in trials if trial.number in summaries]


def save_tuning(tuning: Tuning) -> None:
    """Save the final run, and the record of the search in its tuning.json."""
    data = {
        "format": FORMAT_VERSION,
        "finalists": list(map(asdict, tuning.best_trials)),
        "trials": list(map(Trial.to_json, tuning.trials)),
    }
    write_json(data, tuning.run.save() / "tuning.json")
