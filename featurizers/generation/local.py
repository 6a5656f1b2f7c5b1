"""Reply generation with a local language model. Only the process that runs the model imports torch."""

from functools import partial

import numpy as np
import pyarrow as pa

from nodelore.featurizers.base import Corpus, State
from nodelore.featurizers.generation.settings import TRUNCATION_HINT, PromptSettings
from nodelore.featurizers.local.model import LocalModel
from nodelore.featurizers.local.source import ModelSource, resolve_device, translate_load_errors
from nodelore.featurizers.reasoning import build_truncation_error
from nodelore.pipeline.cache.rows import RowBatches


def generate_local_replies(settings: PromptSettings, texts: pa.Array, request: State, corpus: Corpus) -> RowBatches:
    """Yield the replies to `texts` under `settings` and `request`, computed on the device of `corpus`."""
    # A worker could resolve `auto` to a precision that differs from the cache key's.
    pinned = settings.model_copy(update={"precision": settings.resolve_precision(corpus.device)})
    return corpus.dispatch_model(partial(_generate_shard, pinned), texts, request)


def _generate_shard(settings: PromptSettings, texts: pa.Array, request: State, corpus: Corpus) -> RowBatches:
    model = corpus.get_resource((settings, *request["around"]), lambda: _load_model(settings, request, corpus.device))
    for batch, replies in model.run_batches(texts, split_long_texts=False, hint=TRUNCATION_HINT):
        if any(reply is None for reply in replies):
            raise build_truncation_error(settings.model, settings.max_reply_tokens)
        yield np.array([chunk.text_index for chunk in batch]), replies


def _load_model(settings: PromptSettings, request: State, device: str) -> LocalModel:
    from nodelore.featurizers.local.torch_generator import load_generator

    source = ModelSource(settings.model, request["version"]).verify_files()
    with translate_load_errors(settings.model, source.revision):
        return load_generator(
            source,
            request["around"],
            max_tokens=settings.max_tokens,
            max_reply_tokens=settings.max_reply_tokens,
            precision=settings.precision,
            device=resolve_device(device),
        )
