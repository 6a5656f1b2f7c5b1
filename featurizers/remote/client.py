"""Requests to one endpoint within a token budget. The `openai` client implements backoff and Retry-After."""

import logging
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from nodelore.featurizers.remote.access import OPENAI_URL, EndpointSettings
from nodelore.featurizers.remote.failures import EndpointError, classify_rejection
from nodelore.pipeline.errors import ConfigError, TransientError

logger = logging.getLogger(__name__)

_MAX_PARSE_ATTEMPTS = 3
_RESUME_HINT = "Completed rows are cached, so a rerun resumes from them."
_STATUS_HINTS = {
    400: "Check that the endpoint supports the featurizer's settings.",
    401: "Check the key, and name it in `api_key_env` or `api_key_secret`.",
    403: "Check the key, and name it in `api_key_env` or `api_key_secret`.",
    404: "Check `base_url`, which usually ends in /v1, and `model`.",
    429: "Check your quota, lower `concurrency` or raise `retries`.",
}


def estimate_tokens(byte_count: Any) -> Any:
    """Estimate the tokens in `byte_count` (an int or array) as in English. Endpoints do not publish tokenizers."""
    return byte_count // 4 + 1


def _list_openai_headers() -> list[str]:
    """Return the headers that the client fills from OPENAI_* variables, regardless of the host."""
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    return [name for name in ("OpenAI-Organization", "OpenAI-Project", *custom) if name.lower() != "authorization"]


class EndpointClient:
    """A thread-safe client for one endpoint, which counts tokens and keeps the API key out of errors."""

    def __init__(self, base_url: str, settings: EndpointSettings) -> None:
        self._api_key = settings.read_api_key(base_url)
        from openai import Omit, OpenAI

        from nodelore.featurizers.remote.transport import HttpClient

        self._base_url, self._token_budget = base_url, settings.token_budget
        omitted_headers: dict[str, Any] = (
            {} if base_url == OPENAI_URL else dict.fromkeys(_list_openai_headers(), Omit())
        )
        self._openai = OpenAI(
            base_url=base_url,
            api_key=self._api_key or "none",
            timeout=settings.timeout,
            max_retries=settings.retries,
            default_headers=omitted_headers | {"Authorization": f"Bearer {self._api_key or 'none'}"},
            http_client=(http_client := HttpClient()),
        )
        weakref.finalize(self, http_client.close)
        self._lock = threading.Lock()
        self._spent_tokens = 0
        """The tokens that the endpoint has reported, plus the estimates for requests in flight."""

    def start_job(self, token_count: int, summary: str) -> None:
        """Check that a job's estimated `token_count` is within the budget, and log its `summary`."""
        self._check_token_budget(token_count)
        logger.info("Sending %s", summary)

    def post_json[Result](
        self, path: str, body: dict[str, Any], token_count: int, parse: Callable[[Any], Result]
    ) -> Result:
        """Send a request and parse its response. A malformed response is retried.

        Args:
            path: Appended to the base URL.
            body: The JSON request.
            token_count: The estimated cost, which counts against the budget until the endpoint reports its usage.
            parse: Converts the JSON response, and raises if it is malformed.
        """
        for _ in range(_MAX_PARSE_ATTEMPTS):
            with self._lock:
                self._check_token_budget(token_count)
                self._spent_tokens += token_count
            try:
                response = self._send_request(path, body)
                usage = (response.get("usage") or {}).get("total_tokens")
                with self._lock:
                    self._spent_tokens += usage - token_count if isinstance(usage, int) and usage > 0 else 0
                return parse(response)
            except EndpointError:
                with self._lock:
                    self._spent_tokens -= token_count  # A rejected request is not billed.
                raise
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                cause = self._redact_message(f"{type(error).__name__}: {error}")
        raise EndpointError(
            f"{self._base_url}{path} returned {_MAX_PARSE_ATTEMPTS} malformed responses ({cause}). "
            f"Check `base_url`. {_RESUME_HINT}"
        )

    def _check_token_budget(self, token_count: int) -> None:
        if self._spent_tokens + token_count > self._token_budget:
            raise ConfigError(
                f"About {token_count:,} more tokens for {self._base_url}, after {self._spent_tokens:,} spent, would "
                f"exceed the `token_budget` of {self._token_budget:,}. Raise it to continue. {_RESUME_HINT}"
            )

    def _send_request(self, path: str, body: dict[str, Any]) -> Any:
        import openai

        from nodelore.featurizers.remote.transport import CertificateError

        is_retryable, rejection = True, None
        try:
            return self._openai.post(path, body=body, cast_to=object)
        except openai.APIStatusError as error:
            status = error.status_code
            rejection = classify_rejection(status, error.response.text)
            is_retryable = not rejection and (status in (408, 409, 429) or status >= 500)
            default_hint = "Try again later." if is_retryable else _STATUS_HINTS[400]
            hint = rejection.value if rejection else _STATUS_HINTS.get(status, default_hint)
            cause = f"answered {status}: {self._redact_message(error.response.text)}\n{hint}"
        except CertificateError as error:
            is_retryable = False
            cause = (
                f"has a TLS certificate that is not trusted ({error}). Check `base_url`, or set SSL_CERT_FILE to the "
                "certificate of its authority."
            )
        except openai.APITimeoutError:
            cause = "timed out. Raise `timeout`, or lower `concurrency`."
        except openai.APIConnectionError:
            cause = "cannot be reached. Check `base_url`, and that the server is running."
        # Raised outside the handlers, so that no traceback chains the client's error, which may quote the key.
        message = f"{self._base_url}{path} {cause} {_RESUME_HINT}"
        raise TransientError(message) if is_retryable else EndpointError(message, rejection)

    def _redact_message(self, message: str) -> str:
        return " ".join((message.replace(self._api_key, "[key]") if self._api_key else message).split())[:300]
