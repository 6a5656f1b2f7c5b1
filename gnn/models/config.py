"""Each model's settings. They are separate from the models so that validating a config does not import torch."""

import math
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import ConfigDict, Field

from nodelore.pipeline.settings import Settings

Fraction = Annotated[float, Field(ge=0, le=1)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]
LayerCount = Annotated[int, Field(ge=1, le=1024)]
HiddenSize = Annotated[int, Field(ge=1, le=16384)]
LayerType = Literal["paper", "normalized"]


class MemoryCost(NamedTuple):
    """A model's coefficients in the memory estimate. A row is `hidden` floats for one node."""

    saved_rows: float = 4
    """Rows per node and layer that are saved for the backward pass."""
    saved_per_edge: float = 0
    """Floats per edge and layer that are saved for the backward pass."""
    temporary_rows: float = 5
    """Peak rows per node in a pass without gradients."""
    structure_per_edge: float = 24
    """Size of the indices and weights per edge, in floats."""
    matrix_count: int = 1
    """Weight matrices per layer, each `hidden` by `hidden`."""


class ModelSettings(Settings):
    """Settings common to all models: dropout and the Wide component."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    encoder: ClassVar[str]
    """The `Encoder` that these settings build, as `module:Class` in this package."""

    type: str
    hidden: HiddenSize | None = None
    """Width of the hidden layers. By default 64, or more for over 32 classes."""
    dropout: DropoutRate | None = None
    """Dropout on each layer's input. By default it is chosen from the task and the number of labels."""
    input_dropout: DropoutRate | None = None
    """Dropout on the features. Default: `dropout`."""
    drop_edge: DropoutRate = 0.0
    """Fraction of the linked pairs that each training step drops."""
    gamma: Fraction | Literal["auto"] = 0.0
    """The Wide component's weight in the output. 0 disables it. `auto` fits a multi-hop Wide separately from the
    network, and fits their ensemble weights on validation data. In link and edge tasks, `auto` means 0.02."""
    wide_in_deep: bool | None = None
    """Add the Wide features to the network's input. By default on with `gamma: auto`."""
    similar_nodes: Annotated[int, Field(ge=0, le=1000)] | None = None
    """Add a k-nearest-neighbour classifier with this k to the ensemble. By default 20 with `gamma: auto` and many
    labels."""
    boosted_trees: bool | None = None
    """Add LightGBM to a node ensemble, on the typed columns, their neighbourhood aggregates and the training labels
    nearby. By default on with `gamma: auto` and 100 labels, for typed columns or numeric labels. For edges and links,
    the trees read columns, direction, recency and other edges' labels, and are on with `gamma: auto`."""
    label_propagation: bool | None = None
    """Add the propagated training labels to a node ensemble. By default on where `boosted_trees` is."""
    class_prior: bool | None = None
    """Add each node's similarity to the class descriptions to the ensemble. By default on with `gamma: auto` and few
    labels."""
    class_embeddings: bool | None = None
    """Score nodes against embedded class descriptions. By default on for graphs with different sets of classes."""
    transfer: Fraction = 0.0
    """The trained network's weight in a zero-shot prediction. The similarity to the class descriptions has the rest."""
    batch_norm: bool = True
    """Batch normalisation of Wide's output, over all nodes."""
    batch_norm_affine: bool = False
    """Train that normalisation's scale and shift."""
    intersect_memory: bool = True
    """Propagate Wide's output one step over the graph."""

    @property
    def encoder_name(self) -> str:
        """`encoder`, or the variant of it that the settings select."""
        return self.encoder

    @property
    def hidden_size(self) -> int:
        return self.hidden or 64

    @property
    def uses_wide_ensemble(self) -> bool:
        return self.gamma == "auto"

    @property
    def joint_gamma(self) -> float:
        """The weight of the Wide component that is trained jointly with the network."""
        return 0.0 if self.gamma == "auto" else self.gamma

    @property
    def hop_count(self) -> int | None:
        """The radius of the receptive field. None if an output can depend on every node."""
        return None

    def estimate_memory_cost(self, fused: bool) -> MemoryCost:
        """Return the memory coefficients, with `fused` kernels or with the torch reference."""
        return MemoryCost()


class LinearConfig(ModelSettings):
    """A linear model on all the features: the Wide component alone."""

    encoder = "wide:Linear"
    type: Literal["linear"] = "linear"
    batch_norm: bool = False
    intersect_memory: bool = False


class ImLinearConfig(LinearConfig):
    """The linear model with Intersect memory."""

    type: Literal["imlinear"] = "imlinear"  # type: ignore[assignment]
    intersect_memory: bool = True


class LayeredSettings(ModelSettings):
    layers: LayerCount = 2
    """Number of layers."""

    @property
    def hop_count(self) -> int | None:
        return self.layers


class GcnConfig(LayeredSettings):
    """Graph convolutional network (Kipf and Welling 2017)."""

    encoder = "message_passing:Gcn"
    type: Literal["gcn"] = "gcn"
    hidden_norm: bool = False
    """Batch normalisation of each hidden layer, over all nodes."""

    @property
    def hop_count(self) -> int | None:
        return None if self.hidden_norm else self.layers


class MlpConfig(GcnConfig):
    """A multi-layer perceptron, which ignores the edges."""

    encoder = "message_passing:Mlp"
    type: Literal["mlp"] = "mlp"  # type: ignore[assignment]

    @property
    def hop_count(self) -> int | None:
        return None if self.hidden_norm else int(self.joint_gamma > 0)


class GcnVConfig(LayeredSettings):
    """GCN without layer weights between its first and last layers."""

    encoder = "decoupled:GcnV"
    type: Literal["gcn-v"] = "gcn-v"
    layers: Annotated[LayerCount, Field(ge=2)] = 2


class SageConfig(LayeredSettings):
    """GraphSAGE with mean aggregation (Hamilton et al. 2017)."""

    encoder = "message_passing:Sage"
    type: Literal["sage"] = "sage"


class GatConfig(LayeredSettings):
    """Graph attention network (Velickovic et al. 2018)."""

    encoder = "message_passing:Gat"
    type: Literal["gat"] = "gat"
    heads: Annotated[int, Field(ge=1, le=64)] = 8
    """Heads of each hidden layer. They share `hidden`, rounded up to a multiple of them. The last layer has one."""
    attention_dropout: DropoutRate = 0.0
    """Dropout on the attention weights."""

    def estimate_memory_cost(self, fused: bool) -> MemoryCost:
        return MemoryCost(saved_per_edge=(1.5 if fused else 6) * self.heads, structure_per_edge=24 + 5 * self.heads)


class AppnpConfig(LayeredSettings):
    """A two-layer MLP whose output is propagated by personalised PageRank (Gasteiger et al. 2019)."""

    encoder = "decoupled:Appnp"
    type: Literal["appnp"] = "appnp"
    layers: LayerCount = 8
    """Propagation steps."""
    alpha: Fraction = 0.1
    """Teleport probability: the weight of the MLP's output in each step."""


class GcniiConfig(LayeredSettings):
    """GCNII (Chen et al. 2020): GCNIII without the Wide component."""

    encoder = "gcniii:ResidualGcn"
    type: Literal["gcnii"] = "gcnii"
    layers: LayerCount = 8
    initial_residual: bool = True
    """Mix the embedded features into every layer."""
    alpha: Fraction = 0.1
    """The weight of the initial residual."""
    identity_mapping: bool = True
    """Give each layer a weight matrix that stays near the identity. Off: the layers have no weights."""
    lambda_: Annotated[float, Field(ge=0, alias="lambda")] = 0.5
    """Identity mapping: layer l's matrix has the weight ln(lambda / l + 1), and the identity has the rest."""
    embedding_activation: bool = True
    """ReLU after the feature embedding."""
    layer_activation: bool = True
    """ReLU after each layer."""
    skip: bool = False
    """Add each layer's input to its output, before the ReLU."""

    def estimate_memory_cost(self, fused: bool) -> MemoryCost:
        return MemoryCost(saved_rows=1.1 if fused else 4)


class GcniiiConfig(GcniiConfig):
    """GCNIII: a deep residual GCN and a linear Wide component."""

    type: Literal["gcniii"] = "gcniii"  # type: ignore[assignment]
    gamma: Fraction | Literal["auto"] = "auto"
    layers: LayerCount | None = None  # type: ignore[assignment]
    """Number of layers. By default it is chosen from the number of labels and the graph's homophily."""
    alpha: Fraction | None = None  # type: ignore[assignment]
    """The weight of the initial residual. Chosen likewise."""
    layer_type: LayerType | None = None
    """`normalized` layers have batch normalisation, a skip connection, and separate weights for a node and its
    neighbours. By default validation chooses for typed columns or numeric labels, and it is `paper` otherwise."""

    paper_settings: ClassVar[tuple[str, ...]] = (
        *("alpha", "lambda_", "initial_residual", "identity_mapping"),
        *("embedding_activation", "layer_activation", "skip"),
    )
    """The fields that only `paper` layers read."""

    @property
    def encoder_name(self) -> str:
        return "normalized:NormalizedGcn" if self.layer_type == "normalized" else self.encoder

    @property
    def hop_count(self) -> int | None:
        return None if self.layer_type == "normalized" else self.layers

    def estimate_memory_cost(self, fused: bool) -> MemoryCost:
        if self.layer_type == "normalized":
            return MemoryCost(saved_rows=6, temporary_rows=8, matrix_count=3)
        return super().estimate_memory_cost(fused)


class CenDgcnnConfig(ModelSettings):
    """CEN-DGCNN: a deep network that learns edge weights in several channels, and so can use direction."""

    encoder = "cen_dgcnn:CenDgcnn"
    type: Literal["cen-dgcnn"] = "cen-dgcnn"
    layers: LayerCount | None = None
    """Number of layers. By default 8 `paper` layers, or as many `normalized` ones as validation chooses."""
    layer_type: LayerType | None = None
    """As for GCNIII."""
    encoding: Literal["directed3", "directed2", "out", "in", "undirected"] = "directed3"
    """The direction channels: symmetric, out and in; out and in; or only one."""
    framework: Literal["cen", "mpnn"] = "cen"
    """`mpnn` drops the residuals and the identity mapping."""
    norm: Literal["mixed", "ds", "row"] = "mixed"
    """The filter: doubly stochastic, row-normalised, or the first on the symmetric channel and the second elsewhere."""
    attention: bool = True
    """Update the edge weights in every layer."""
    lambda_: Annotated[float, Field(gt=0, le=math.e - 1, alias="lambda")] = 0.5
    """Identity mapping: layer l's matrix has the weight ln(lambda / l + 1), and the identity has the rest."""
    hidden_dropout: DropoutRate | None = None
    """Dropout between the layers. Default: `dropout`."""
    edge_channels: Annotated[int, Field(ge=0, le=16)] = 2
    """Learned weightings of edge types and edge descriptions, where the graph has them. Each adds two channels."""

    paper_settings: ClassVar[tuple[str, ...]] = ("framework", "lambda_", "hidden_dropout")
    """The fields that only `paper` layers read."""

    @property
    def encoder_name(self) -> str:
        return "normalized:NormalizedCenDgcnn" if self.layer_type == "normalized" else self.encoder

    def estimate_memory_cost(self, fused: bool) -> MemoryCost:
        saved_rows = 3 if fused and self.layer_type != "normalized" else 10
        return MemoryCost(saved_rows, 8 if fused else 24, 8 if fused else 12, structure_per_edge=45, matrix_count=3)
