"""The `model`, `task` and `train` sections of a config. Nothing here imports torch."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, ByteSize, Field, NonNegativeFloat, field_validator, model_validator

from nodelore.gnn.models import config as models
from nodelore.gnn.specs import EdgeTaskSpec, GraphTaskSpec, LinkTaskSpec, NodeTaskSpec, TaskSpec
from nodelore.pipeline.errors import suggest_choice
from nodelore.pipeline.settings import Settings
from nodelore.pipeline.splitters.link import LinkSplitter

MIN_BATCH_NODES = 64

BatchNodes = Annotated[int, Field(ge=MIN_BATCH_NODES)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class NodeTaskConfig(Settings):
    """Predict a class or a number for each node."""

    type: Literal["node"] = "node"
    spec: ClassVar[TaskSpec] = NodeTaskSpec()


class EdgeTaskConfig(Settings):
    """Predict a class or a number for each edge, from a label column of the edge table."""

    type: Literal["edge"] = "edge"
    spec: ClassVar[TaskSpec] = EdgeTaskSpec()


class GraphTaskConfig(Settings):
    """Predict a class or a number for each of many separate graphs, from a label column of `graph_table`."""

    type: Literal["graph"] = "graph"
    batch_size: Annotated[int, Field(ge=2)] | None = None
    """The graphs in one training step. By default 64, and up to 256 for a large collection."""
    spec: ClassVar[TaskSpec] = GraphTaskSpec()


class LinkTaskConfig(Settings):
    """Predict which pairs of nodes are linked. A split column in the edge table overrides the drawn splits."""

    type: Literal["link"] = "link"
    val: Fraction = 0.05
    """Fraction of the linked pairs held out for validation."""
    test: Fraction = 0.10
    """Fraction of the linked pairs held out for testing."""
    splits: Annotated[int, Field(ge=1, le=100)] = 1
    """Number of splits to draw and train on."""
    seed: Seed = 0
    """Seed of the splits."""
    hits: Annotated[int, Field(ge=1)] = 100
    """The K of Hits@K."""
    recommender: bool | Literal["auto"] = "auto"
    """Train a two-stage recommender. `auto` does if the edges join two kinds of node, or have times and no types."""
    relation: str | None = None
    """The type of the edges to recommend. Default: all edges between the two kinds of node that most edges join."""
    repeats: bool | Literal["auto"] = "auto"
    """Whether the recommender may list an existing link. `auto`: if 5% of the edges repeat one at a later time."""

    @property
    def spec(self) -> LinkTaskSpec:
        """The task's spec, with the splitter that these settings define."""
        return LinkTaskSpec(LinkSplitter(self.val, self.test, self.seed, self.splits))

    @model_validator(mode="after")
    def _check_fractions(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError(f"val and test must add up to less than 1, got {self.val} and {self.test}")
        return self


class ThresholdTarget(Settings):
    """A decision threshold that is selected on validation data. Set one of the keys."""

    precision: Annotated[float, Field(gt=0, le=1)] | None = None
    """The threshold with the highest recall at this precision or more."""
    recall: Annotated[float, Field(gt=0, le=1)] | None = None
    """The highest threshold with this recall or more."""

    @model_validator(mode="after")
    def _check_one_key(self) -> Self:
        if (self.precision is None) == (self.recall is None):
            raise ValueError("give either precision or recall")
        return self


class TrainConfig(Settings):
    """How the model is trained."""

    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] = (0,)
    """One model is trained per seed and split. Predictions average those of the first split."""
    epochs: Annotated[int, Field(ge=1)] = 1000
    """The maximum number of epochs."""
    patience: Annotated[int, Field(ge=1)] | Literal["auto"] | None = "auto"
    """Stop after this many epochs with no validation gain, and restore the best. null: keep the last epoch.
    `auto` is 100, or fewer with mini-batches."""
    least_gain: NonNegativeFloat | None = None
    """The smallest gain that restarts `patience`. By default 0, or 0.001 in score with a large validation set."""
    stop_on: Literal["loss", "score", "macro_f1"] | None = None
    """What a gain is measured in. `score` is the task's own metric. By default it is chosen from the data."""
    class_weights: Literal["none", "balanced"] = "none"
    """`balanced` makes each class count the same in the loss, however rare it is."""
    threshold: Fraction | ThresholdTarget | None = None
    """With a binary label, the `probability` from which the positive class is predicted: a number, or
    `{precision: 0.9}` or `{recall: 0.8}` to select it on validation data. By default 0.5."""
    consistency: NonNegativeFloat | None = None
    """Weight of a loss that keeps every node's class steady under dropout. By default it is on when labels are few."""
    lr: Annotated[float, Field(gt=0)] = 0.01
    """Adam's learning rate."""
    weight_decay: NonNegativeFloat | None = None
    """L2 penalty. By default it is chosen from the task and the number of labels."""
    layer_weight_decay: NonNegativeFloat | None = None
    """L2 penalty on the identity-mapped layer matrices of GCNIII, GCNII and CEN-DGCNN. Chosen likewise."""
    scale_features: bool = True
    """Bring every feature block to one scale, so that featurizers swap without retuning."""
    batch_nodes: BatchNodes | Literal["auto", "all"] = "auto"
    """The nodes of one training step. `auto` is `all` unless that would not fit in memory, or would be slow."""
    final_batch_nodes: BatchNodes | Literal["auto", "all"] | None = "auto"
    """Where mini-batches keep under half of the edges, training ends in batches of this size. `auto` is the largest
    that fits if `batch_nodes` is `auto` too, and else null, for no larger ones."""
    memory: ByteSize | None = None
    """The maximum host memory to plan for, such as `8GB`. By default all that is free."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """`auto` is `cuda` where there is a GPU, else `cpu`."""
    kernels: Literal["auto", "numba", "torch", "triton", "dgl"] = "auto"
    """`auto` is `numba` on a CPU, `triton` on a GPU that passes a self-check, and else `torch`."""
    cuda_graphs: bool | Literal["auto"] = "auto"
    """On a GPU, record each step's kernels once and replay them. The result is the same. `auto` does so wherever
    that is possible, on a GPU that passes a self-check."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """What the factors of the layers' dense products are rounded to while training. Weights stay in float32."""
    deterministic: bool = True
    """On a GPU, keep to operations that repeat exactly. Off, torch may use faster atomic sums."""

    @field_validator("seeds", mode="before")
    @classmethod
    def _parse_seeds(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int) else value.split(",") if isinstance(value, str) else value


def _map_config_types(union: Any) -> dict[str, type[Settings]]:
    return {config_type.model_fields["type"].default: config_type for config_type in get_args(union)}


def _build_type_validator(union: Any, section_name: str) -> BeforeValidator:
    """Accept a type name, or a mapping whose `type` defaults to the first member of `union`."""
    config_types = _map_config_types(union)

    def parse_section(value: Any) -> Any:
        if isinstance(value, str):
            value = {"type": value}
        if not isinstance(value, dict):
            return value
        name = str(value.get("type", next(iter(config_types)))).lower()
        if name not in config_types:
            raise ValueError(f'unknown {section_name} "{name}". {suggest_choice(name, config_types)}')
        return config_types[name].model_validate({**value, "type": name})

    return BeforeValidator(parse_section, json_schema_input_type=Literal[tuple(config_types)] | union)


AnyModel = (
    models.GcniiiConfig
    | models.CenDgcnnConfig
    | models.GcniiConfig
    | models.AppnpConfig
    | models.GcnConfig
    | models.GcnVConfig
    | models.GatConfig
    | models.SageConfig
    | models.MlpConfig
    | models.LinearConfig
    | models.ImLinearConfig
)
AnyTask = NodeTaskConfig | LinkTaskConfig | EdgeTaskConfig | GraphTaskConfig
ModelConfig = Annotated[AnyModel, Field(discriminator="type"), _build_type_validator(AnyModel, "model")]
TaskConfig = Annotated[AnyTask, Field(discriminator="type"), _build_type_validator(AnyTask, "task")]


def describe_models() -> dict[str, str]:
    """Return the one-line description of each model, by name."""
    return {name: config_type.__doc__ or "" for name, config_type in _map_config_types(AnyModel).items()}
