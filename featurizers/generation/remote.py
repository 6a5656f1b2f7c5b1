"""Reply generation at an OpenAI-compatible chat endpoint."""

import logging
import re
import threading
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.featurizers.base import Corpus, State
from nodelore.featurizers.batching import map_concurrently, warn_truncation
from nodelore.featurizers.generation.settings import TRUNCATION_HINT, PromptSettings
from nodelore.featurizers.reasoning import END_TAG, START_TAG, build_truncation_error, strip_reasoning
from nodelore.featurizers.remote.access import OPENAI_URL
from nodelore.featurizers.remote.client import EndpointClient
from nodelore.featurizers.remote.failures import EndpointError, Rejection
from nodelore.pipeline.cache.rows import RowBatches

logger = logging.getLogger(__name__)

_PROBE_TOKENS = 2048
_REASONING_MODEL_PATTERN = re.compile(r"(?<![a-z0-9])(r1|qwq|thinking)(?![a-z])", re.IGNORECASE)


class _Completion(NamedTuple):
    content: str
    finish_reason: str | None
    has_separate_reasoning: bool = False


def generate_remote_replies(settings: PromptSettings, texts: pa.Array, request: State, corpus: Corpus) -> RowBatches:
    """Yield the replies to `texts` under `settings` and `request`. All calls for one `corpus` share a token budget."""
    sender = corpus.get_resource(settings, lambda: _ChatSender(settings))
    token_counts, summary = settings.estimate_cost(texts, request)
    sender.client.start_job(int(token_counts.sum()), summary)
    (prefix, suffix), max_bytes = request["around"], 4 * settings.max_tokens

    def send_prompt(index: int) -> str | None:
        text = texts[index].as_py().encode()[:max_bytes].decode(errors="ignore")
        return sender.generate_reply(prefix + text + suffix, int(token_counts[index]))

    filtered_indices = []
    try:
        for index, reply in map_concurrently(send_prompt, range(len(texts)), settings.concurrency):
            filtered_indices += [index] if reply is None else []
            yield np.array([index]), np.array([reply or ""], object)
    finally:  # The empty replies are cached even if the job fails, so a rerun would not warn of them.
        if filtered_indices:
            logger.warning(
                "The content filter of %s rejected %s of %s new texts, which get empty replies. The first is %s.",
                settings.base_url,
                f"{len(filtered_indices):,}",
                f"{len(texts):,}",
                _locate_text(texts[min(filtered_indices)], corpus),
            )
    truncated_count = int(np.count_nonzero(pc.binary_length(texts).to_numpy() > max_bytes))
    warn_truncation(
        truncated_count, len(texts), f"about {settings.max_tokens:,} tokens for {settings.model}", TRUNCATION_HINT
    )


class _ChatSender:
    """Sends prompts from any thread, and learns from the responses how the model differs from the default."""

    def __init__(self, settings: PromptSettings) -> None:
        self.client, self._settings = EndpointClient(str(settings.base_url), settings), settings
        # OpenAI's reasoning models reject `max_tokens`, which is the only name that some other servers accept.
        self._limit_name = "max_completion_tokens" if settings.base_url == OPENAI_URL else "max_tokens"
        self._probe_lock = threading.Lock()
        self._starts_in_reasoning: bool | None = None

    def generate_reply(self, prompt: str, token_count: int) -> str | None:
        """Return the reply to `prompt`, or None if it was filtered. `token_count` is the estimated cost."""
        completion = self._send_prompt(prompt, self._settings.max_reply_tokens, token_count)
        is_truncated = completion.finish_reason == "length"
        is_ambiguous = is_truncated and not completion.has_separate_reasoning and not _has_tag(completion.content)
        starts_in_reasoning = is_ambiguous and bool(completion.content) and self._probe_reasoning(prompt)
        reply = strip_reasoning(completion.content, starts_in_reasoning=starts_in_reasoning)
        if is_truncated and not reply:
            raise build_truncation_error(self._settings.model, self._settings.max_reply_tokens)
        return reply or (None if completion.finish_reason == "content_filter" else "")

    def _probe_reasoning(self, prompt: str) -> bool:
        """Return whether the model reasons without a start tag. One longer completion of `prompt` shows the end tag."""
        with self._probe_lock:
            if self._starts_in_reasoning is None:
                probe = _Completion("", "length")
                with suppress(EndpointError):  # The longer limit may exceed the model's context.
                    probe = self._send_prompt(prompt, max(_PROBE_TOKENS, 2 * self._settings.max_reply_tokens), 0)
                self._starts_in_reasoning = END_TAG in probe.content or (
                    probe.finish_reason == "length" and bool(_REASONING_MODEL_PATTERN.search(self._settings.model))
                )
            return self._starts_in_reasoning

    def _send_prompt(self, prompt: str, max_reply_tokens: int, token_count: int) -> _Completion:
        limit_name = self._limit_name
        body = {"model": self._settings.model, "messages": [{"role": "user", "content": prompt}]}
        decoding = {limit_name: max_reply_tokens} | ({"temperature": 0} if self._settings.temperature == 0 else {})
        try:
            return self.client.post_json("/chat/completions", {**body, **decoding}, token_count, _parse_completion)
        except EndpointError as error:
            if error.rejection is Rejection.CONTENT_FILTER:
                return _Completion("", "content_filter")
            if error.rejection is not Rejection.TOKEN_LIMIT_NAME or limit_name != "max_tokens":
                raise
        self._limit_name = "max_completion_tokens"
        return self._send_prompt(prompt, max_reply_tokens, token_count)


def _has_tag(content: str) -> bool:
    return END_TAG in content or content.startswith(START_TAG)


def _parse_completion(response: Any) -> _Completion:
    choice = response["choices"][0]
    message, finish_reason = choice["message"], choice.get("finish_reason")
    content = (message.get("content") or "").strip()
    if not content and finish_reason not in ("stop", "length", "content_filter"):
        raise ValueError("the reply is empty")
    has_separate_reasoning = bool(message.get("reasoning_content") or message.get("reasoning"))
    # JSON can contain an unpaired surrogate.
    return _Completion(content.encode(errors="replace").decode(), finish_reason, has_separate_reasoning)


def _locate_text(text: pa.Scalar, corpus: Corpus) -> str:
    """Describe the first row of `corpus` that has `text`, without quoting it."""
    index = pc.index(corpus.texts, text).as_py()
    for name, graph in corpus.graphs.items():
        if index < len(graph.ids):
            return f'row {index + 1:,} of graph "{name}" (node "{graph.ids[index]}")'
        index -= len(graph.ids)
    return f"row {index + 1:,}"
