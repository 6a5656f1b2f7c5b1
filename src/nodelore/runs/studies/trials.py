"""The trials of `tune`. Optuna samples each from the earlier ones alone, and may prune it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import accumulate, count
from random import Random
from typing import Any, Literal, Self

import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from nodelore.pipeline.errors import ConfigError
from nodelore.runs.config import RunConfig
from nodelore.runs.studies.cells import Cell, CellOutcome, TrainingRequest, format_error, run_cells
from nodelore.runs.studies.grid import format_changes
from nodelore.runs.studies.source import StudySource
from nodelore.runs.studies.space import Hyperparameter, SearchSpace, ValueIndices
from nodelore.runs.studies.training import StopTraining

_RANDOM_TRIAL_COUNT = 6
_MAX_TPE_ATTEMPTS, _MAX_ATTEMPTS = 10, 300
_PRUNING_STEP_COUNT = 10
"""The number of pruning checks within the epoch count of trial 0."""
_FIRST_PRUNING_STEP, _LAST_PRUNING_STEP = 4, 50
_PRUNING_PERCENTILE = 75


@dataclass(frozen=True)
class Trial:
    """The field names are keys of tuning.json and of the journal, so they cannot change."""

    number: int
    name: str
    picks: ValueIndices
    state: Literal["complete", "pruned", "failed"]
    seconds: float
    checks: list[float] = field(default_factory=list)
    """The best validation score so far, at each pruning step."""
    loss: float = math.inf
    """The calibrated validation loss, which the search minimises."""
    score: float = 0.0
    error: str | None = None

    @classmethod
    def from_cell(cls, space: SearchSpace, number: int, indices: ValueIndices, cell: Cell) -> Self:
        """Record trial `number`, with `indices` into `space`, which completed as `cell`."""
        result, name = cell.result, format_changes(space.to_changes(indices))
        checks, score = _compute_intermediate_scores(space, result.curve), result.metrics["val"]["mean"]
        return cls(number, name, indices, "complete", result.seconds, checks, result.losses[0], score)

    def to_json(self) -> dict[str, Any]:
        """Omit the loss and score of a trial that did not complete."""
        omitted_keys = () if self.state == "complete" else ("loss", "score")
        return {key: value for key, value in asdict(self).items() if key not in omitted_keys}


@dataclass(frozen=True)
class _PruningCallback:
    """The epoch callback of a trial. It runs on the worker that trains it."""

    optuna_trial: optuna.Trial
    epochs_per_step: int
    deadline: float
    val_scores: list[float] = field(default_factory=list)

    def __call__(self, record: dict[str, Any]) -> None:
        if time.time() > self.deadline:
            raise StopTraining
        self.val_scores.append(record["val_score"])
        step, remainder = divmod(len(self.val_scores), self.epochs_per_step)
        if not remainder:
            self.optuna_trial.report(-max(self.val_scores), step)
            if self.optuna_trial.should_prune():
                raise StopTraining(*self.val_scores)


def train_base_cell(source: StudySource, config: RunConfig) -> Cell:
    """Train the unchanged `config` of `source` as trial 0, without the test data."""
    outcomes: list[CellOutcome] = []
    run_cells(source, [TrainingRequest("trial 0", config, outcomes.append, hide_test_data=True)])
    return require_cell(outcomes[0])


def require_cell(outcome: CellOutcome) -> Cell:
    """Return the cell of a training that had no epoch callback, or raise its error."""
    if isinstance(outcome, Exception):
        raise outcome
    assert isinstance(outcome, Cell)
    return outcome


def replace_seeds(config: RunConfig, seeds: Sequence[int]) -> RunConfig:
    """Return `config` with `seeds` as train.seeds."""
    return config.model_copy(update={"train": config.train.model_copy(update={"seeds": tuple(seeds)})})


def iter_trial_requests(
    space: SearchSpace,
    finished: Sequence[Trial],
    max_trials: float,
    deadline: float,
    record_trial: Callable[[Trial], None],
) -> Iterator[TrainingRequest]:
    """Yield trials whose settings have not been tried.

    Args:
        space: The search space.
        finished: The trials so far, on which each new one is conditioned.
        max_trials: The limit on all trials, including `finished`.
        deadline: The `time.time()` after which no trial starts or continues.
        record_trial: Receives each trial as it ends, and must add it to `finished`.
    """

    def finish_trial(number: int, indices: ValueIndices, start_time: float, outcome: CellOutcome) -> None:
        name = format_changes(space.to_changes(indices))
        if isinstance(outcome, Cell):
            record_trial(Trial.from_cell(space, number, indices, outcome))
        elif isinstance(outcome, Exception):
            record_trial(Trial(number, name, indices, "failed", time.time() - start_time, error=format_error(outcome)))
        elif outcome.val_scores:  # A trial that was stopped by the deadline has none, and is discarded.
            checks = _compute_intermediate_scores(space, outcome.val_scores)
            record_trial(Trial(number, name, indices, "pruned", outcome.seconds, checks))

    started = [trial.picks for trial in finished]
    for number in count(max(trial.number for trial in finished) + 1):
        if len(started) >= max_trials or time.time() >= deadline:
            return
        study = _rebuild_study(space, finished)
        if (indices := _sample_untried_indices(space, study, number, finished, started)) is None:
            return
        started.append(indices)
        outcome_callback = partial(finish_trial, number, indices, time.time())
        try:
            config = space.source.build_config(space.to_changes(indices))
        except ConfigError as error:
            outcome_callback(error)
        else:
            yield TrainingRequest(
                f"trial {number}",
                replace_seeds(config, space.base_cell.config.train.seeds),
                outcome_callback,
                hide_test_data=True,
                epoch_callback=_PruningCallback(study.ask(), _count_epochs_per_step(space), deadline),
            )


def _count_epochs_per_step(space: SearchSpace) -> int:
    return max(1, len(space.base_cell.result.curve) // _PRUNING_STEP_COUNT)


def _compute_intermediate_scores(space: SearchSpace, val_scores: list[float]) -> list[float]:
    interval = _count_epochs_per_step(space)
    return list(accumulate(val_scores, max))[interval - 1 :: interval]


def _rebuild_study(space: SearchSpace, finished: Sequence[Trial]) -> optuna.Study:
    """Build an in-memory study. Trials are stored as JSON, so resuming needs no database and no pickle."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pruner = optuna.pruners.PercentilePruner(
        _PRUNING_PERCENTILE, n_startup_trials=4, n_warmup_steps=_FIRST_PRUNING_STEP
    )
    study = optuna.create_study(pruner=pruner)
    optuna.logging.set_verbosity(verbosity)
    study.add_trials(_to_optuna_trial(space, trial) for trial in finished)
    return study


def _to_optuna_trial(space: SearchSpace, trial: Trial) -> FrozenTrial:
    """Convert a failed trial as pruned at step 0, so that the sampler avoids similar settings."""
    is_complete = trial.state == "complete"
    # The last score is repeated, so that a trial that stopped early still sets the threshold for longer ones.
    checks = trial.checks + trial.checks[-1:] * (_LAST_PRUNING_STEP - len(trial.checks)) * is_complete
    return create_trial(
        state=TrialState.COMPLETE if is_complete else TrialState.PRUNED,
        value=trial.loss if is_complete else None,
        params=trial.picks,
        distributions={
            parameter.name: IntDistribution(0, len(parameter.values) - 1)
            if parameter.is_ordinal
            else CategoricalDistribution(range(len(parameter.values)))
            for parameter in space.list_parameters(trial.picks)
            if parameter.name in trial.picks
        },
        intermediate_values={step: -score for step, score in enumerate(checks, 1)},
    )


def _sample_untried_indices(
    space: SearchSpace, study: optuna.Study, number: int, finished: Sequence[Trial], started: list[ValueIndices]
) -> ValueIndices | None:
    """Resample a few keys of the best trial. With tens of trials, resampling every key usually loses its good values.

    Each categorical value that the user listed, such as a model or a featurizer, is first tried with no other change.
    """
    best_indices = min(finished, key=lambda trial: trial.loss).picks
    tried = {item for indices in started for item in indices.items()}
    untried = [
        (parameter.name, index)
        for parameter in space.list_parameters(best_indices)
        if parameter.name in space.user_grid and not parameter.is_ordinal
        for index in range(len(parameter.values))
        if (parameter.name, index) not in tried
    ]
    for attempt in range(_MAX_ATTEMPTS):
        rng = Random(f"{number} {attempt}")
        use_tpe, seed = attempt < _MAX_TPE_ATTEMPTS and len(finished) >= _RANDOM_TRIAL_COUNT, rng.getrandbits(32)
        study.sampler = (
            TPESampler(seed=seed, n_startup_trials=0, multivariate=False) if use_tpe else RandomSampler(seed)
        )
        probability = 0 if untried else min(1, 0.25 + attempt / _MAX_TPE_ATTEMPTS / 4)
        indices = _resample_indices(space, study.ask(), best_indices | dict(untried[:1]), probability, rng)
        if indices not in started:
            return indices
    return None


def _resample_indices(
    space: SearchSpace, optuna_trial: optuna.Trial, base_indices: ValueIndices, probability: float, rng: Random
) -> ValueIndices:
    """Return `base_indices`, with each replaced by the sampler's suggestion with `probability`."""

    def sample_index(parameter: Hyperparameter) -> int:
        index = base_indices.get(parameter.name, parameter.default_index)
        if index is not None and rng.random() >= probability:
            return index
        if parameter.is_ordinal:
            return optuna_trial.suggest_int(parameter.name, 0, len(parameter.values) - 1)
        return optuna_trial.suggest_categorical(parameter.name, range(len(parameter.values)))

    indices = {parameter.name: sample_index(parameter) for parameter in space.model_parameters}
    return indices | {
        parameter.name: sample_index(parameter) for parameter in space.list_conditional_parameters(indices)
    }
