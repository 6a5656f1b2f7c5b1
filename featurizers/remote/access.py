"""Endpoint settings: the URL, request limits and the source of the API key."""

import os
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from nodelore.featurizers.trust import Allowlist
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.settings import Settings

OPENAI_URL = "https://api.openai.com/v1"

secret_reader: ContextVar[Callable[[str], str]] = ContextVar("secret_reader")
"""Reads a Prefect Secret block by name. The flows set it, because only they can import Prefect."""


def _validate_base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"expected a URL such as {OPENAI_URL} or http://localhost:11434/v1.")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError(
            "the URL is saved with the run, so it must not contain a password or query. Use `api_key_env`."
        )
    return url.rstrip("/")


BaseUrl = Annotated[str, AfterValidator(_validate_base_url)]


class EndpointSettings(Settings):
    """How an endpoint is accessed. No field changes its responses."""

    api_key_env: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the key. By default OPENAI_API_KEY for OpenAI, and no key for others."""
    api_key_secret: str | None = Field(None, pattern=r"^[a-z0-9-]+$")
    """The Prefect Secret block that holds the key in a flow run."""
    concurrency: int = Field(8, ge=1, le=256)
    """The maximum number of concurrent requests."""
    timeout: PositiveFloat = 120
    """The request timeout in seconds."""
    retries: NonNegativeInt = 6
    """The number of retries after a rate limit, a server error or a timeout."""
    token_budget: PositiveInt = 10_000_000
    """The maximum number of tokens that one run may spend."""

    def check_endpoint_allowed(self, base_url: str, allowlist: Allowlist) -> None:
        """Raise a ConfigError unless `base_url` is in `allowlist`."""
        key_sources = "".join(f", with the key in {name}" for name in (self.api_key_env, self.api_key_secret) if name)
        allowlist.require_name(base_url, f"send your texts to {base_url}{key_sources}")

    def read_api_key(self, base_url: str) -> str | None:
        """Return the API key for `base_url`, or None if no key is configured."""
        if self.api_key_secret and (read_secret := secret_reader.get(None)):
            return _validate_api_key(read_secret(self.api_key_secret), f'The Prefect secret "{self.api_key_secret}"')
        if name := self.api_key_env or ("OPENAI_API_KEY" if base_url == OPENAI_URL else None):
            return _validate_api_key(os.environ.get(name, ""), f"The environment variable {name}")
        if self.api_key_secret:
            raise ConfigError("`api_key_secret` can be read only in a flow. Pass --prefect, or also set `api_key_env`.")
        return None


def _validate_api_key(api_key: str, source: str) -> str:
    """Reject a malformed key here, because the HTTP client would quote it in its error."""
    if not re.fullmatch(r"[!-~]+", api_key.strip()):
        raise ConfigError(f"{source} is missing, empty or malformed. Set it to the endpoint's API key.")
    return api_key.strip()
