"""BERT-family encoders on the CPU, through ONNX Runtime."""

import os
import re
from typing import Any

import numpy as np
from joblib import cpu_count
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer

from nodelore.featurizers.batching import TextChunk
from nodelore.featurizers.local.bert_graph import BertGraph, Int8BertGraph
from nodelore.featurizers.local.encoder_spec import EncoderOptions, EncoderSpec, get_position_offset
from nodelore.featurizers.local.model import LocalModel, compute_pooling_weights, pad_batch, resolve_max_tokens
from nodelore.featurizers.local.source import ModelSource

# The graph class and batch tokens of each precision. A batch is about the size of one core's cache.
_GRAPHS_BY_PRECISION = {"float32": (BertGraph, 512), "int8": (Int8BertGraph, 384)}


def load_bert(options: EncoderOptions, spec: EncoderSpec) -> LocalModel:
    """Load an encoder for which `is_bert_like` holds. `options` override the defaults in `spec`.

    The caller must already have imported onnxruntime with its telemetry disabled.
    """
    source, config = options.source, options.source.read_json("config.json")
    limit = config["max_position_embeddings"] - get_position_offset(config)
    tokenizer_config = source.read_json("tokenizer_config.json")
    default_tokens = spec.max_tokens or tokenizer_config.get("model_max_length", limit)
    max_tokens = resolve_max_tokens(source.model, options.max_tokens, default_tokens, limit)
    graph_class, batch_tokens = _GRAPHS_BY_PRECISION[options.precision]
    session = _create_session(graph_class(config, _load_weights(source)))

    def encode_batch(batch: list[TextChunk]) -> np.ndarray:
        token_ids, lengths = pad_batch(batch)
        [hidden] = session.run(None, {"ids": token_ids, "positions": np.arange(token_ids.shape[1], dtype=np.int32)})
        vectors = np.einsum("bit,btw->bw", compute_pooling_weights(options.pooling or spec.pooling, lengths), hidden)
        if spec.normalize:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    tokenizer = Tokenizer.from_file(str(source.fetch_file("tokenizer.json")))
    if isinstance(tokenizer.normalizer, BertNormalizer):  # In transformers, tokenizer_config.json takes precedence.
        tokenizer.normalizer.lowercase = tokenizer_config.get("do_lower_case", tokenizer.normalizer.lowercase)
    return LocalModel(
        source.model,
        tokenizer,
        encode_batch,
        max_tokens,
        batch_tokens,
        spec.prompt if options.prompt is None else options.prompt,
        worker_count=_count_cores(),
        requires_equal_lengths=True,
    )


def _load_weights(source: ModelSource) -> dict[str, np.ndarray]:
    """Return float32 weights under a bare encoder's names, without a task prefix or the legacy gamma and beta."""
    weights = {}
    for name, tensor in load_file(str(source.fetch_file("model.safetensors"))).items():
        name = re.sub(r"^\w+\.(?=embeddings\.|encoder\.)", "", name)
        weights[name.replace(".gamma", ".weight").replace(".beta", ".bias")] = tensor.astype(np.float32, copy=False)
    return weights


def _create_session(graph: BertGraph) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Each core runs whole batches, so cores never synchronize.
    options.enable_mem_pattern = False  # It would store a memory plan for every batch shape.
    options.log_severity_level = 4
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(value) for value in graph.constants.values()]
    options.add_external_initializers(list(graph.constants), values)
    slow_fusions = ["SkipLayerNormFusion", "BiasGeluFusion", "MatMulAddFusion"]  # Slower than the unfused operators.
    return onnxruntime.InferenceSession(
        graph.serialize_model(), options, ["CPUExecutionProvider"], disabled_optimizers=slow_fusions
    )


def _count_cores() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return (requested.isdigit() and int(requested)) or cpu_count(only_physical_cores=True)
