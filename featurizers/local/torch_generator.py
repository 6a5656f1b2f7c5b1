"""Greedy decoding with a transformers language model."""

from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from nodelore.featurizers.batching import TextChunk
from nodelore.featurizers.local.model import LocalModel
from nodelore.featurizers.local.source import ModelSource
from nodelore.featurizers.local.torch_encoders import (
    copy_tokenizer,
    count_positions,
    disable_cudnn_attention,
    hide_noninteractive_progress,
)
from nodelore.featurizers.reasoning import END_TAG, START_TAG, strip_reasoning
from nodelore.pipeline.errors import ConfigError

_MESSAGE_PLACEHOLDER = "NODELORESLOT"


@hide_noninteractive_progress()
def load_generator(
    source: ModelSource, prompt_parts: list[str], *, max_tokens: int, max_reply_tokens: int, precision: str, device: str
) -> LocalModel:
    """Load a model that returns a reply for each text, or None if its output was truncated during reasoning.

    Args:
        source: The pinned causal or encoder-decoder model.
        prompt_parts: The prompt before and after the text.
        max_tokens: The maximum length of the text within the prompt.
        max_reply_tokens: The maximum length of a reply.
        precision: The name of a torch dtype.
        device: A torch device.
    """
    keywords: dict[str, Any] = {"revision": source.revision, "trust_remote_code": False}
    tokenizer = AutoTokenizer.from_pretrained(source.model, **keywords)
    config = AutoConfig.from_pretrained(source.model, **keywords)
    model_class: Any = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    model = model_class.from_pretrained(source.model, dtype=precision, **keywords).to(device)
    prefix_ids, suffix_ids = _get_template_tokens(tokenizer)
    literal_tokenizer = _build_literal_tokenizer(tokenizer)
    added_tokens = (
        len(prefix_ids) + len(literal_tokenizer.encode("".join(prompt_parts))) + len(suffix_ids) + max_reply_tokens
    )
    capacity = int(min(max_tokens, count_positions(config) - added_tokens - 2))
    if capacity < 1:
        raise ConfigError(
            f"The prompt and reply need {added_tokens:,} tokens, which leaves none for the text in the context of "
            f"{source.model}. Lower `max_reply_tokens`."
        )
    pad_id = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    starts_in_reasoning = str(tokenizer.decode(suffix_ids)).rstrip().endswith(START_TAG)

    @disable_cudnn_attention()
    def generate_batch(batch: list[TextChunk]) -> np.ndarray:
        messages = [
            prompt_parts[0] + _truncate_text(chunk, capacity, literal_tokenizer) + prompt_parts[1] for chunk in batch
        ]
        rows = [prefix_ids + encoding.ids + suffix_ids for encoding in literal_tokenizer.encode_batch_fast(messages)]
        lengths = torch.tensor([len(row) for row in rows])
        input_ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, pad_id, "left")
        mask = torch.arange(input_ids.shape[1], 0, -1) <= lengths[:, None]
        output_ids = model.generate(
            input_ids=input_ids.to(device),
            attention_mask=mask.long().to(device),
            max_new_tokens=max_reply_tokens,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,  # A penalty would count the padding, so a reply would depend on its batch.
            pad_token_id=pad_id,
        )
        reply_ids = output_ids if config.is_encoder_decoder else output_ids[:, input_ids.shape[1] :]
        return np.array([_decode_reply(row, tokenizer, starts_in_reasoning) for row in reply_ids.tolist()], object)

    batch_tokens = 4096 if device == "cpu" else 32_768
    return LocalModel(
        source.model,
        _build_literal_tokenizer(tokenizer),
        generate_batch,
        capacity,
        batch_tokens,
        added_tokens=added_tokens,
    )


def _decode_reply(token_ids: list[int], tokenizer: Any, starts_in_reasoning: bool) -> str | None:
    """Decode the reply after any reasoning. The tags may be special tokens, which decoding would drop."""
    tokens = tokenizer.convert_ids_to_tokens(token_ids)
    if END_TAG in tokens:
        token_ids, starts_in_reasoning = token_ids[tokens.index(END_TAG) + 1 :], False
    elif START_TAG in tokens:
        starts_in_reasoning = True
    output = tokenizer.decode(token_ids, skip_special_tokens=True)
    return strip_reasoning(output, starts_in_reasoning=starts_in_reasoning)


def _build_literal_tokenizer(tokenizer: Any) -> Tokenizer:
    """Return a tokenizer that adds no special tokens, and encodes "<|im_end|>" in user data as ordinary text."""
    literal_tokenizer = copy_tokenizer(tokenizer)
    literal_tokenizer.encode_special_tokens = True
    literal_tokenizer.post_processor = None
    return literal_tokenizer


def _get_template_tokens(tokenizer: Any) -> list[list[int]]:
    """Return the token ids that the model expects before and after a user message."""
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": _MESSAGE_PLACEHOLDER}]
        chat = tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return [tokenizer.encode(part, add_special_tokens=False) for part in chat.split(_MESSAGE_PLACEHOLDER)]
    encoding = tokenizer(_MESSAGE_PLACEHOLDER, return_special_tokens_mask=True)
    token_ids, special_mask = encoding["input_ids"], encoding["special_tokens_mask"]
    return [token_ids[: special_mask.index(0)], token_ids[len(token_ids) - special_mask[::-1].index(0) :]]


def _truncate_text(chunk: TextChunk, max_tokens: int, tokenizer: Tokenizer) -> str:
    """Truncate the text to `max_tokens` before it is inserted, so that the end of the prompt is never lost."""
    if chunk.size < max_tokens:
        return chunk.text
    offsets = tokenizer.encode(chunk.text[: max_tokens * 64]).offsets[:max_tokens]
    return chunk.text[: offsets[-1][1]] if offsets else ""
