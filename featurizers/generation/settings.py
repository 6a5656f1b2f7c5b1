"""The settings for prompting a language model, shared by the local and the remote generator."""

from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PositiveInt, field_validator, model_validator

from nodelore.featurizers.base import Featurizer, State
from nodelore.featurizers.local.source import resolve_model_path, resolve_precision
from nodelore.featurizers.remote.access import BaseUrl, EndpointSettings
from nodelore.featurizers.remote.client import estimate_tokens
from nodelore.featurizers.trust import Allowlist

TRUNCATION_HINT = "Raise `max_tokens` to pass more of each text to the model."


class PromptSettings(Featurizer, EndpointSettings):
    """A language model, its prompt and its decoding limits."""

    model: str = Field("HuggingFaceTB/SmolLM2-360M-Instruct", min_length=1)
    """A transformers model's name or directory, or with `base_url` the model's name at the endpoint."""
    base_url: BaseUrl | None = None
    """An OpenAI-compatible chat endpoint. Without one, the model runs locally."""
    revision: str | None = None
    """A branch, tag or commit on the hub. For an endpoint, any label for the model's version."""
    prompt: str | None = None
    """The prompt template. {text} is replaced with the description."""
    max_tokens: int = Field(512, ge=8)
    """The maximum length of a description in the prompt."""
    max_reply_tokens: PositiveInt = 64
    """The maximum length of a reply. A reasoning model needs more."""
    temperature: Literal[0] | None = 0
    """0 requests greedy decoding. null uses the endpoint's default, which OpenAI's reasoning models require."""
    precision: Literal["auto", "float32", "float16", "bfloat16"] = "auto"
    """The precision of a local model. `auto` is float32 on a CPU and bfloat16 on a GPU."""

    # The request and the cache key contain the resolved values of the first four.
    operational_fields: ClassVar[frozenset[str]] = frozenset(
        {"model", "revision", "temperature", "precision", *EndpointSettings.model_fields}
    )

    @field_validator("prompt")
    @classmethod
    def _require_text_field(cls, prompt: str | None) -> str | None:
        if prompt is not None and prompt.count("{text}") != 1:
            raise ValueError("the template must contain {text} exactly once. It is replaced with the description.")
        return prompt

    @model_validator(mode="after")
    def _require_greedy_local_decoding(self) -> Self:
        if self.temperature is None and not self.base_url:
            raise ValueError("`temperature: null` applies only to endpoints. Set `base_url`, or remove `temperature`.")
        return self

    def resolve_paths(self, base_directory: Path) -> Self:
        return (
            self if self.base_url else self.model_copy(update={"model": resolve_model_path(self.model, base_directory)})
        )

    def apply_allowlist(self, allowlist: Allowlist) -> Self:
        if self.base_url:
            self.check_endpoint_allowed(self.base_url, allowlist)
        return self

    def resolve_precision(self, device: str) -> str:
        """Return the precision on `device`. For an endpoint, `auto` stays unresolved."""
        return self.precision if self.base_url else resolve_precision(self.precision, device, "bfloat16")

    def estimate_cost(self, texts: pa.Array, request: State) -> tuple[np.ndarray, str]:
        """Estimate the tokens of each of `texts` with the prompt in `request` and a reply, and summarize the total."""
        text_tokens = np.minimum(estimate_tokens(pc.binary_length(texts).to_numpy()), self.max_tokens)
        token_counts = text_tokens + estimate_tokens(len("".join(request["around"]).encode())) + self.max_reply_tokens
        return token_counts, (
            f"{len(texts):,} prompts, about {token_counts.sum():,} tokens with replies, "
            f"to {self.model} at {self.base_url or 'this machine'}"
        )
