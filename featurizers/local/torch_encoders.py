"""Any sentence-transformers or transformers model as an encoder, on any device."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.utils import logging as transformers_logging

from nodelore.featurizers.batching import TextChunk
from nodelore.featurizers.local.encoder_spec import (
    EncoderOptions,
    get_position_offset,
    read_encoder_spec,
    select_default_prompt,
)
from nodelore.featurizers.local.model import (
    ForwardFunction,
    LocalModel,
    compute_pooling_weights,
    pad_batch,
    resolve_max_tokens,
)
from nodelore.pipeline.progress import console

_FALLBACK_MAX_TOKENS = 8192
disable_cudnn_attention = partial(
    sdpa_kernel, [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
)
"""cuDNN builds a plan for each new shape, and batches that are sorted by length nearly all differ in shape."""


@contextmanager
def hide_noninteractive_progress() -> Iterator[None]:
    """Disable the progress bars of transformers, except on a terminal or in Jupyter."""
    with ExitStack() as stack:
        if transformers_logging.is_progress_bar_enabled() and not (console.is_terminal or console.is_jupyter):
            transformers_logging.disable_progress_bar()
            stack.callback(transformers_logging.enable_progress_bar)
        yield


@hide_noninteractive_progress()
def load_sentence_transformer(options: EncoderOptions) -> LocalModel:
    """Load a model with sentence-transformers."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling
    from transformers import PreTrainedModel

    model = SentenceTransformer(
        options.source.model,
        revision=options.source.revision,
        device=options.device,
        trust_remote_code=options.trust_remote_code,
        model_kwargs={"dtype": options.precision},
    )
    # transformers has applied the precision, and keeps layers that would overflow, such as T5's `wo`, in float32.
    if not any(isinstance(module, PreTrainedModel) for module in model.modules()):
        model.to(getattr(torch, options.precision))
    for module in model.modules():
        if options.pooling and isinstance(module, Pooling):
            module.pooling_mode = "lasttoken" if options.pooling == "last" else options.pooling
    default_tokens = min(model.max_seq_length or _FALLBACK_MAX_TOKENS, 2**20)
    max_tokens = resolve_max_tokens(
        options.source.model, options.max_tokens, default_tokens, count_positions(model.config)
    )
    if options.max_tokens:
        model.max_seq_length = max_tokens
    prompt = (
        select_default_prompt(model.prompts, model.default_prompt_name) if options.prompt is None else options.prompt
    )

    @disable_cudnn_attention()
    def encode_texts(batch: list[TextChunk]) -> np.ndarray:
        return model.encode(
            [chunk.text for chunk in batch], prompt=prompt, batch_size=len(batch), show_progress_bar=False
        )

    tokenizer: Any = getattr(model, "tokenizer", None)
    if getattr(tokenizer, "pad_token", "") is None:
        tokenizer.pad_token = tokenizer.eos_token
    forward: ForwardFunction = encode_texts
    spec = read_encoder_spec(options.source)
    if spec and getattr(tokenizer, "is_fast", False) and not options.trust_remote_code:
        # `encode` would tokenize a second time while the device idles.
        forward = _build_token_encoder(
            model[0].auto_model, options.device, options.pooling or spec.pooling, spec.normalize
        )
    return _build_local_model(options, tokenizer, forward, max_tokens, prompt)


@hide_noninteractive_progress()
def load_transformer(options: EncoderOptions) -> LocalModel:
    """Load a model with transformers. Of an encoder-decoder model, only the encoder is used."""
    from transformers import AutoModel, AutoTokenizer

    keywords: dict[str, Any] = {"revision": options.source.revision, "trust_remote_code": options.trust_remote_code}
    tokenizer = AutoTokenizer.from_pretrained(options.source.model, **keywords)
    model = AutoModel.from_pretrained(options.source.model, dtype=options.precision, **keywords)
    default_tokens = min(tokenizer.model_max_length, _FALLBACK_MAX_TOKENS)
    max_tokens = resolve_max_tokens(
        options.source.model, options.max_tokens, default_tokens, count_positions(model.config)
    )
    model = (model.get_encoder() if model.config.is_encoder_decoder else model).to(options.device)
    forward = _build_token_encoder(model, options.device, options.pooling or "mean", normalize=False)
    return _build_local_model(options, tokenizer.backend_tokenizer, forward, max_tokens, options.prompt or "")


def _build_local_model(
    options: EncoderOptions, tokenizer: Any, forward: ForwardFunction, max_tokens: int, prompt: str
) -> LocalModel:
    batch_tokens = 768 if options.device == "cpu" else 32_768
    return LocalModel(options.source.model, copy_tokenizer(tokenizer), forward, max_tokens, batch_tokens, prompt)


def _build_token_encoder(model: Any, device: str, pooling: str, normalize: bool) -> ForwardFunction:
    """Return a function that encodes a batch's token ids. It pools in float32, whatever the model's precision."""
    model.eval().config.use_cache = False

    @torch.inference_mode()
    @disable_cudnn_attention()
    def encode_tokens(batch: list[TextChunk]) -> np.ndarray:
        token_ids, lengths = pad_batch(batch)
        arrays = token_ids, np.arange(token_ids.shape[1]) < lengths[:, None], compute_pooling_weights(pooling, lengths)
        input_ids, mask, weights = (torch.as_tensor(array, device=device) for array in arrays)
        hidden = model(input_ids=input_ids.long(), attention_mask=mask.long()).last_hidden_state
        vectors = (weights @ hidden.float())[:, 0]
        return (torch.nn.functional.normalize(vectors) if normalize else vectors).cpu().numpy()

    return encode_tokens


def copy_tokenizer(tokenizer: Any) -> Tokenizer:
    """Copy the fast backend of `tokenizer`, without truncation or padding. Without one, words approximate tokens."""
    if isinstance(backend := getattr(tokenizer, "backend_tokenizer", tokenizer), Tokenizer):
        copy = Tokenizer.from_str(backend.to_str())
        copy.no_truncation()
        copy.no_padding()
        return copy
    word_tokenizer = Tokenizer(models.WordLevel({"word": 0}, unk_token="word"))
    word_tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return word_tokenizer


def count_positions(config: Any) -> float:
    """Return the number of usable position embeddings in `config`, or infinity if it states no limit."""
    position_count = getattr(config, "max_position_embeddings", None) or -1
    return position_count - get_position_offset(config.to_dict()) if position_count > 0 else math.inf
