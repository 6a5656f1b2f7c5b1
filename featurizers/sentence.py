"""Dense embeddings from a local model."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal, Self

import pyarrow as pa
from pydantic import Field, PositiveInt

from nodelore.featurizers.base import Corpus, Embedder, State
from nodelore.featurizers.batching import average_chunks
from nodelore.featurizers.local.encoder_spec import EncoderOptions, EncoderSpec, is_bert_like, read_encoder_spec
from nodelore.featurizers.local.model import LocalModel
from nodelore.featurizers.local.source import (
    ModelSource,
    resolve_device,
    resolve_model_path,
    resolve_precision,
    translate_load_errors,
)
from nodelore.featurizers.prefixes import resolve_prompt
from nodelore.featurizers.trust import Allowlist
from nodelore.pipeline.cache.rows import RowBatches
from nodelore.pipeline.cache.store import CacheEntry
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.optional import import_optional

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

# These architectures overflow or lose accuracy in float16.
_BFLOAT16_MODEL_TYPES = re.compile(r"gemma|glm4|plamo|t5$")


class SentenceEmbedder(Embedder):
    """Dense: any sentence-transformers model, by its name on the hub or its directory."""

    type: Literal["sentence"] = "sentence"
    model: str = Field(DEFAULT_MODEL, min_length=1)
    """The model's name on the hub, or its directory."""
    revision: str | None = None
    """A branch, tag or commit on the hub."""
    prompt: str | None = None
    """A prefix for each text. By default, the model's prompt."""
    pooling: Literal["mean", "cls", "last"] | None = None
    """How token vectors are pooled. By default, the model's method, or else the mean."""
    max_tokens: int | None = Field(None, ge=8)
    """The maximum input length. By default, the model's limit."""
    long_texts: Literal["truncate", "chunk"] = "truncate"
    """Truncate a longer text, or average the vectors of its chunks."""
    precision: Literal["auto", "float32", "float16", "bfloat16", "int8"] = "auto"
    """`auto` is float32 on a CPU and float16 or bfloat16 on a GPU. int8 runs on the CPU, and needs onnxruntime."""
    batch_tokens: PositiveInt | None = None
    """The number of tokens in a batch. The default depends on the device."""
    trust_remote_code: bool = False
    """Run the Python code that is distributed with the model."""

    # The state and the cache key contain the resolved values of the first three.
    operational_fields: ClassVar[frozenset[str]] = frozenset(
        {"model", "revision", "precision", "batch_tokens", "trust_remote_code"}
    )

    @property
    def display_name(self) -> str:
        return self.model

    def resolve_paths(self, base_directory: Path) -> Self:
        return self.model_copy(update={"model": resolve_model_path(self.model, base_directory)})

    def apply_allowlist(self, allowlist: Allowlist) -> Self:
        if self.trust_remote_code:
            allowlist.require_name(self.model, f"run the code that is distributed with the model {self.model}")
        return self

    def validate_corpus(self, corpus: Corpus) -> None:
        self.fit(corpus)

    def fit(self, corpus: Corpus) -> State:
        source = ModelSource.resolve_version(self.model, self.revision)
        return {"version": source.version, "prompt": resolve_prompt(self.model, self.prompt)}

    def open_cache_entry(self, corpus: Corpus, state: State) -> CacheEntry | None:
        """Open the entry for `state` and the precision on the device of `corpus`. All runtimes share it."""
        precision = self._resolve_precision(state, corpus.device)
        return corpus.open_cache_entry(
            self.get_identity(state) | {"precision": precision}, f"{self.model} ({precision})"
        )

    def embed_texts(self, texts: pa.Array, state: State, corpus: Corpus) -> RowBatches:
        """Embed `texts` with the model version in `state`, on the device of `corpus`."""
        if state["prompt"]:
            logger.info('Each text for %s has the prefix "%s". Set `prompt` to change it.', self.model, state["prompt"])
        # A worker could resolve `auto` to a precision that differs from the cache key's.
        pinned = self.model_copy(update={"precision": self._resolve_precision(state, corpus.device)})
        return corpus.dispatch_model(pinned._embed_shard, texts, state)

    def _resolve_precision(self, state: State, device: str) -> str:
        precision = resolve_precision(self.precision, device)
        if (self.precision, precision) != ("auto", "float16"):
            return precision
        source = ModelSource(self.model, state["version"])
        with translate_load_errors(self.model, source.revision):
            model_type = source.read_json("config.json").get("model_type", "")
        return "bfloat16" if _BFLOAT16_MODEL_TYPES.search(model_type) else precision

    def _embed_shard(self, texts: pa.Array, state: State, corpus: Corpus) -> RowBatches:
        model = corpus.get_resource(self, lambda: self.load_model(state, corpus.device))
        hint = "To encode the whole text, set `long_texts: chunk`."
        yield from average_chunks(model.run_batches(texts, split_long_texts=self.long_texts == "chunk", hint=hint))

    def load_model(self, state: State, device: str) -> LocalModel:
        """Load the version in `state` on `device`, with ONNX Runtime where possible and otherwise with torch."""
        source = ModelSource(self.model, state["version"]).verify_files()
        precision = self._resolve_precision(state, device)
        device = "cpu" if precision == "int8" else resolve_device(device)
        options = EncoderOptions(
            source, state["prompt"], self.pooling, self.max_tokens, precision, device, self.trust_remote_code
        )
        with translate_load_errors(self.model, source.revision):
            model = self._load_onnx_model(options) or self._load_torch_model(options)
        return replace(model, batch_tokens=self.batch_tokens or model.batch_tokens)

    def _load_onnx_model(self, options: EncoderOptions) -> LocalModel | None:
        """Return None if torch must run the model instead. Only ONNX Runtime runs int8."""
        is_supported = options.device == "cpu" and options.precision in ("float32", "int8")
        spec = self._read_spec(options.source) if is_supported else None
        if spec and is_bert_like(options.source) and _try_import_onnx_runtime(is_required=options.precision == "int8"):
            from nodelore.featurizers.local.onnx_encoder import load_bert

            return load_bert(options, spec)
        if options.precision == "int8":
            raise ConfigError(
                f"{self.model} cannot run in int8, which supports BERT, RoBERTa and MPNet encoders with safetensors "
                "weights, at most 1,024 tokens and no layer after pooling. Set `precision: auto`."
            )
        return None

    def _read_spec(self, source: ModelSource) -> EncoderSpec | None:
        return read_encoder_spec(source)

    def _load_torch_model(self, options: EncoderOptions) -> LocalModel:
        from nodelore.featurizers.local.torch_encoders import load_sentence_transformer

        return load_sentence_transformer(options)


class TransformerEmbedder(SentenceEmbedder):
    """Dense: the pooled last layer of any transformers encoder or decoder-only model."""

    type: Literal["transformers"] = "transformers"  # type: ignore[assignment]
    model: str = Field(min_length=1)

    def _read_spec(self, source: ModelSource) -> EncoderSpec:
        return EncoderSpec()

    def _load_torch_model(self, options: EncoderOptions) -> LocalModel:
        from nodelore.featurizers.local.torch_encoders import load_transformer

        return load_transformer(options)


def _try_import_onnx_runtime(*, is_required: bool) -> bool:
    """Return whether onnxruntime can be imported. If it cannot and `is_required` is set, raise a ConfigError."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Telemetry is on by default, and starts at import.
    try:
        return bool(import_optional("onnxruntime", "onnxruntime", "`precision: int8`"))
    except ConfigError:
        if is_required:
            raise
        return False
