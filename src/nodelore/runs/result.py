"""RunResult: the immutable outcome of a training job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from nodelore.featurizers.bundle import FeaturizerBundle
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import TextGraph
from nodelore.runs.config import RunConfig
from nodelore.runs.lineage import Lineage

if TYPE_CHECKING:  # It imports torch.
    from nodelore.gnn.predictor import Predictor


@dataclass(frozen=True, eq=False, repr=False)
class RunResult:
    """The input of the report, of explanations and of an `InferenceSession`.

    Attributes:
        config: The settings, with every default and automatic choice resolved.
        metrics: The contents of metrics.json.
        history: One row per split, seed and epoch.
        predictions: The predictions for the training graphs.
        text_counts: The numbers of `encoded` and `cached` node texts.
        featurizers: The fitted featurizers.
        predictor: The trained weights and their input space.
        graphs: The training graphs by name. They are not saved: a loaded run reads their files again.
        features: The features of `graphs`, from which the report is computed.
        report_data: A loaded run's report.json, which replaces that computation.
        lineage: What this run and its ancestors trained on. None for a run that was saved without it.
    """

    config: RunConfig
    metrics: dict[str, Any]
    history: pa.Table
    predictions: pa.Table
    text_counts: dict[str, int]
    featurizers: FeaturizerBundle
    predictor: "Predictor"
    graphs: Mapping[str, TextGraph] = field(default_factory=dict)
    features: Mapping[str, FeatureSet] = field(default_factory=dict)
    report_data: dict[str, Any] | None = None
    lineage: Lineage | None = None
