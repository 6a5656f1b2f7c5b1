"""A BERT-family encoder as an ONNX graph, built directly from its weights.

Exporting a graph needs torch and transformers, whose import takes longer than encoding most datasets.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from nodelore.featurizers.local.encoder_spec import get_position_offset

_CONTRIB_DOMAIN = "com.microsoft"
_INLINE_CONSTANTS: dict[str, np.ndarray] = {
    "first_axis": np.array([0], np.int64),
    "last_axis": np.array([-1], np.int64),
    "scale": np.array(1 / 127, np.float32),
    "zero_point": np.array(128, np.uint8),
    "epsilon": np.array(1e-12, np.float32),
    "gelu_negative_bound": np.array(0.17, np.float32),
}
_BERT_ATTENTION_MODULES = ("self.query", "self.key", "self.value", "output.dense", "output.LayerNorm")
_MPNET_ATTENTION_MODULES = ("attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm")


class BertGraph:
    """Maps int32 `ids` [texts, tokens] and `positions` [tokens] to float32 `hidden` [texts, tokens, width].

    There is no attention mask, so the texts of a batch must have equal lengths. The `_add_*` methods append nodes, and
    take and return the names of tensors.
    """

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        self.constants: dict[str, np.ndarray] = {}
        self._nodes: list[Any] = []
        self._output_names: dict[str, str] = {}
        self._config, self._weights = config, weights
        self._is_mpnet = config["model_type"] == "mpnet"
        self._attention_bias = self._add_relative_bias() if self._is_mpnet else ""
        hidden = self._add_embeddings()
        for layer in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
            hidden = self._add_feed_forward(self._add_attention(hidden, layer), layer)
        self._nodes[-1].output[0] = "hidden"

    def serialize_model(self) -> bytes:
        """Serialize the graph without the values of `constants`, which the runtime takes as external initializers."""
        initializers = [
            TensorProto(
                name=name,
                dims=value.shape,
                data_type=helper.np_dtype_to_tensor_dtype(value.dtype),
                data_location=TensorProto.EXTERNAL,
                external_data=[{"key": "location", "value": "memory"}],
            )
            for name, value in self.constants.items()
        ]
        initializers += [numpy_helper.from_array(value, name) for name, value in _INLINE_CONSTANTS.items()]
        shapes = {"ids": ["texts", "tokens"], "positions": ["tokens"]}
        inputs = [helper.make_tensor_value_info(name, TensorProto.INT32, shape) for name, shape in shapes.items()]
        output = helper.make_tensor_value_info("hidden", TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "bert", inputs, [output], initializers)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()

    def _add_embeddings(self) -> str:
        word_table, position_table = (
            self._weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position")
        )
        if not self._is_mpnet:
            position_table = position_table + self._weights["embeddings.token_type_embeddings.weight"][0]
        positions = self._add_node("Gather", position_table[get_position_offset(self._config) :], "positions")
        return self._add_residual_norm(self._add_node("Gather", word_table, "ids"), positions, "embeddings.LayerNorm")

    def _add_relative_bias(self) -> str:
        """Add MPNet's attention bias [1, heads, tokens, tokens]: a bucket per distance to 8, then per half octave."""
        positions = np.arange(self._config["max_position_embeddings"])
        offsets = positions[None, :] - positions[:, None]
        table = np.searchsorted([*range(1, 9), 12, 16, 23, 32, 46, 64, 91], np.abs(offsets), "right") + 16 * (
            offsets > 0
        )
        buckets = self._add_node("Gather", self._add_node("Gather", table, "positions"), "positions", axis=1)
        return self._add_node(
            "Gather", self._weights["encoder.relative_attention_bias.weight"].T[None], buckets, axis=2
        )

    def _add_attention(self, hidden: str, layer: str) -> str:
        names = _MPNET_ATTENTION_MODULES if self._is_mpnet else _BERT_ATTENTION_MODULES
        *input_modules, output_module, norm_module = (f"{layer}.attention.{name}" for name in names)
        inputs, head_count = self._to_linear_layout(hidden), self._config["num_attention_heads"]
        query, key, value = (self._from_linear_layout(self._add_linear(inputs, module)) for module in input_modules)
        context = self._add_node(
            "Attention", query, key, value, self._attention_bias, q_num_heads=head_count, kv_num_heads=head_count
        )
        output = self._from_linear_layout(self._add_linear(self._to_linear_layout(context), output_module))
        return self._add_residual_norm(output, hidden, norm_module)

    def _add_feed_forward(self, hidden: str, layer: str) -> str:
        inner = self._add_node("Gelu", self._add_linear(self._to_linear_layout(hidden), f"{layer}.intermediate.dense"))
        output = self._from_linear_layout(self._add_linear(inner, f"{layer}.output.dense", after_gelu=True))
        return self._add_residual_norm(output, hidden, f"{layer}.output.LayerNorm")

    def _add_residual_norm(self, inputs: str, residual: str, module: str) -> str:
        total, epsilon = self._add_node("Add", inputs, residual), self._config.get("layer_norm_eps", 1e-12)
        return self._add_node("LayerNormalization", total, *self._get_parameters(module), epsilon=epsilon)

    def _to_linear_layout(self, hidden: str) -> str:
        """Transpose to [1, width, texts, tokens]. The runtime's 1x1 convolutions are faster than its matmul."""
        return self._add_node("Transpose", self._add_node("Unsqueeze", hidden, "first_axis"), perm=[0, 3, 1, 2])

    def _from_linear_layout(self, hidden: str) -> str:
        return self._add_node("Squeeze", self._add_node("Transpose", hidden, perm=[0, 2, 3, 1]), "first_axis")

    def _add_linear(self, inputs: str, module: str, *, after_gelu: bool = False) -> str:
        weight, bias = self._get_parameters(module)
        return self._add_node("Conv", inputs, weight[:, :, None, None], bias)

    def _get_parameters(self, module: str) -> tuple[np.ndarray, np.ndarray]:
        return self._weights[f"{module}.weight"], self._weights[f"{module}.bias"]

    def _add_node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Append a node and return the name of its output. An identical existing node is reused."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        if (signature := f"{operator}{names}{attributes}") not in self._output_names:
            self._output_names[signature] = f"value{len(self._nodes)}"
            self._nodes.append(helper.make_node(operator, names, [self._output_names[signature]], **attributes))
        return self._output_names[signature]

    def _add_constant(self, value: np.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.asarray(value, order="C")
        return name


class Int8BertGraph(BertGraph):
    """A `BertGraph` with int8 linear layers. Each token has its own scale, so results do not depend on the batch."""

    def _to_linear_layout(self, hidden: str) -> str:
        return hidden

    def _from_linear_layout(self, hidden: str) -> str:
        return hidden

    def _add_linear(self, inputs: str, module: str, *, after_gelu: bool = False) -> str:
        weight, bias = self._get_parameters(module)
        # Weights use 7 bits: without VNNI, x86 adds pairs of products in 16 bits, and 8 would overflow.
        weight_scales = np.maximum(np.abs(weight).max(axis=1), 1e-12) / 64
        quantized_weight = np.rint(weight.T / weight_scales).astype(np.int8)
        maximum = self._add_node("ReduceMax", inputs if after_gelu else self._add_node("Abs", inputs), "last_axis")
        maximum = self._add_node("Max", maximum, "gelu_negative_bound" if after_gelu else "epsilon")
        quantized = self._add_node("QuantizeLinear", self._add_node("Div", inputs, maximum), "scale", "zero_point")
        product = self._add_node(
            "MatMulIntegerToFloat",
            quantized,
            quantized_weight,
            "scale",
            weight_scales,
            "zero_point",
            domain=_CONTRIB_DOMAIN,
        )
        return self._add_node("Add", self._add_node("Mul", product, maximum), bias)
