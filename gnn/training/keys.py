"""The digest of a training job, which keys its checkpoints and a study's results. Nothing here imports torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from nodelore.gnn.config import AnyModel, AnyTask, TrainConfig
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.keys import compute_code_key, compute_content_key

if TYPE_CHECKING:
    from nodelore.gnn.predictor import Predictor


def compute_training_key(
    graphs: Mapping[str, TextGraph],
    features: Mapping[str, FeatureSet],
    model: AnyModel,
    task: AnyTask,
    train: TrainConfig,
    pretrained: "Predictor | None",
) -> str:
    """Hash everything that determines the result: `graphs`, `features`, `model`, `task`, `train` and `pretrained`.

    The source of `nodelore.gnn` is included, since another version may have other defaults.
    """
    graph_options = [(graph.config.nearest, graph.config.holdout) for graph in graphs.values()]
    settings = model, task, train.model_dump(exclude={"memory"})
    states = [*pretrained.weights, pretrained.task.state] if pretrained else []
    weights = [{name: tensor.numpy(force=True) for name, tensor in state.items()} for state in states]
    return compute_content_key([graphs, features, graph_options, settings, weights, compute_code_key("nodelore.gnn")])
