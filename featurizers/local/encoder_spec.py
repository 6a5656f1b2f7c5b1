"""An encoder's pooling, normalization and prompt, read from its config files without importing a model library."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nodelore.featurizers.local.source import ModelSource

_OFFSET_POSITION_TYPES = ("roberta", "xlm-roberta", "camembert", "mpnet")
"""The model types whose position ids start after the padding token's id."""
_SUPPORTED_POSITION_COUNTS = range(1, 1027)
"""Each core holds a full attention matrix, which would take gigabytes for longer inputs."""
_POOLING_MODES = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls", "lasttoken": "last"}
_DEFAULT_TRANSFORMER_CONFIG = {
    "do_lower_case": False,
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}


@dataclass(frozen=True)
class EncoderOptions:
    """The user's settings for an encoder. None selects the model's default."""

    source: ModelSource
    prompt: str | None
    pooling: str | None
    max_tokens: int | None
    precision: str
    device: str
    trust_remote_code: bool


@dataclass(frozen=True)
class EncoderSpec:
    """A transformer, followed by pooling and optional L2 normalization."""

    pooling: str = "mean"
    normalize: bool = False
    max_tokens: int | None = None
    prompt: str = ""


def read_encoder_spec(source: ModelSource) -> EncoderSpec | None:
    """Read the spec of a sentence-transformers model. Returns None if an `EncoderSpec` cannot express the model."""
    modules = source.read_json("modules.json")
    module_types = [module["type"].rpartition(".")[2] for module in modules]
    if module_types not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        return None
    if modules[0]["path"] or not all(module["type"].startswith("sentence_transformers.") for module in modules):
        return None
    model_config = source.read_json("config_sentence_transformers.json")
    transformer_config = source.read_json("sentence_bert_config.json")
    pooling = _parse_pooling(source.read_json(f"{modules[1]['path']}/config.json"))
    has_defaults = all(
        value == _DEFAULT_TRANSFORMER_CONFIG.get(key)
        for key, value in transformer_config.items()
        if key != "max_seq_length"
    )
    if not (transformer_config and has_defaults and pooling) or model_config.get("truncate_dim"):
        return None
    prompt = select_default_prompt(model_config.get("prompts") or {}, model_config.get("default_prompt_name"))
    return EncoderSpec(pooling, "Normalize" in module_types, transformer_config.get("max_seq_length"), prompt)


def _parse_pooling(config: Mapping[str, Any]) -> str | None:
    modes = [key.removeprefix("pooling_mode_") for key, value in config.items() if "pooling_mode_" in key and value]
    pooling = _POOLING_MODES.get(str(config.get("pooling_mode") or "+".join(modes)))
    return pooling if config.get("include_prompt", True) else None


def select_default_prompt(prompts: Mapping[str, str | None], default_name: str | None) -> str:
    """Return the entry of `prompts` for `default_name`, or else the one for documents."""
    names = (default_name, "document", "passage")
    return next((prompt for name in names if name and (prompt := prompts.get(name))), "")


def is_bert_like(source: ModelSource) -> bool:
    """Return whether `BertGraph` can run the model."""
    config = source.read_json("config.json")
    return bool(
        config.get("model_type") in ("bert", *_OFFSET_POSITION_TYPES)
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and config.get("max_position_embeddings", 0) in _SUPPORTED_POSITION_COUNTS
        and config.get("dtype", config.get("torch_dtype")) != "bfloat16"
        and not (config.get("is_decoder") or config.get("auto_map") or config.get("quantization_config"))
        and source.fetch_file("tokenizer.json")
        and source.fetch_file("model.safetensors")
    )


def get_position_offset(config: Mapping[str, Any]) -> int:
    """Return the position id of the first token for the transformers `config`."""
    return config.get("pad_token_id", 1) + 1 if config["model_type"] in _OFFSET_POSITION_TYPES else 0
