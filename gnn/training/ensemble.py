"""Stage 4: let the task calibrate each trained network or fit its ensemble, then score and predict."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import torch

from nodelore.gnn.ensemble.member_cache import FittedMembers, current_members, get_split_members, member_cache_enabled
from nodelore.gnn.models.network import Network
from nodelore.gnn.objectives.base import Calibration, Objective
from nodelore.gnn.tasks.base import SplitOutputs, concatenate_outputs
from nodelore.gnn.training.evaluation import RunScores, score_outputs
from nodelore.gnn.training.loop import EpochRecord, TrainedSplit
from nodelore.gnn.training.plan import TrainingPlan
from nodelore.pipeline.execution import set_context
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.keys import compute_content_key


@dataclass(frozen=True)
class EnsembledSplit:
    """The result of one split. Only the first predicts, since a later split trains on the first one's test labels.

    Attributes:
        history: One record per seed and epoch.
        scores: The validation and test scores, per seed.
        networks: The networks to save. Empty after the first split.
        predictions: The rows of predictions.parquet. None after the first split.
    """

    history: list[EpochRecord]
    scores: list[RunScores]
    networks: list[Network]
    predictions: pa.Table | None


@torch.no_grad()
def fit_ensemble(plan: TrainingPlan, trained: TrainedSplit) -> EnsembledSplit:
    """Finalise and score the `trained` networks. For the first split, the task of `plan` stores what it fitted."""
    with set_context(current_members, _find_shared_members(plan, trained.split_index)):
        evaluator = plan.task.create_evaluator(trained.splits, trained.kernels)
    networks: list[Network | None] = [*trained.networks] or [None]  # Holdout graphs are predicted without a network.
    network_outputs = [evaluator.evaluate_network(network) for network in networks]
    calibration = _fit_calibration(plan.task.objective, network_outputs)
    scores = [score_outputs(plan.task.objective.apply_calibration(calibration), outputs) for outputs in network_outputs]
    extra_metrics = evaluator.compute_extra_metrics()
    scores = [run_scores.add_metrics(extra_metrics) for run_scores in scores]
    if trained.split_index:
        return EnsembledSplit(trained.history, scores, [], None)
    evaluator.store_state()
    plan.task.calibration = calibration
    predictions = _concatenate_predictions({name: evaluator.predict_graph(name) for name in plan.graphs})
    return EnsembledSplit(trained.history, scores, trained.networks, predictions)


def _find_shared_members(plan: TrainingPlan, split_index: int) -> FittedMembers | None:
    """Return the members that jobs with the inputs of `plan` fitted on `split_index`, or None if none are shared."""
    if not member_cache_enabled.get() or plan.pretrained:
        return None
    graph_options = [(graph.config.nearest, graph.config.holdout, graph.directed) for graph in plan.graphs.values()]
    train = plan.config.model_dump(include={"class_weights", "scale_features", "kernels"})
    inputs = plan.input_space.fingerprints, plan.input_space.wide_in_deep, plan.memory_plan.storage_device
    key = compute_content_key([plan.graphs, plan.features, graph_options, plan.task.config, train, inputs])
    return get_split_members(key).setdefault(split_index, {})


def _fit_calibration(objective: Objective, network_outputs: Sequence[SplitOutputs]) -> Calibration:
    """Calibrate `objective` on the validation examples of all graphs."""
    batches = [[batch for roles in outputs.values() for batch in roles[SplitRole.VAL]] for outputs in network_outputs]
    if not batches[0]:
        return objective.get_calibration()
    val_outputs, y_true = zip(*map(concatenate_outputs, batches), strict=True)
    return objective.get_calibration() | objective.fit_calibration(val_outputs, y_true[0])


def _concatenate_predictions(tables: Mapping[str, pa.Table]) -> pa.Table:
    """Stack the tables under a `graph` column. A column whose type differs between graphs is cast to string."""
    named_tables = [table.add_column(0, "graph", pa.repeat(name, len(table))) for name, table in tables.items()]
    fields = {field for table in named_tables for field in table.schema}
    type_counts = Counter(field.name for field in fields)
    unified = {field.name: field if type_counts[field.name] == 1 else field.with_type(pa.string()) for field in fields}
    cast_tables = [table.cast(pa.schema(map(unified.get, table.column_names))) for table in named_tables]
    return pa.concat_tables(cast_tables, promote_options="default")  # Only some graphs may have times or types.
