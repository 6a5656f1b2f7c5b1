"""Classification of an endpoint's failures. Servers agree on neither status codes nor wording."""

import re
from enum import Enum

from nodelore.pipeline.errors import NodeloreError


class Rejection(Enum):
    """A cause for which resending the same request would fail again. Its value is the correction."""

    NO_QUOTA = "The account has no quota left. Check its plan and billing."
    CONTENT_FILTER = "The endpoint's content filter rejected a text."
    TOKEN_LIMIT_NAME = "Check that the model supports a limit on the reply's length."
    TEMPERATURE = "Set `temperature: null` for this model."
    INPUT_TOO_LONG = "Lower `max_bytes`, or for a chat model `max_tokens` or `max_reply_tokens`."
    REQUEST_TOO_LARGE = "Check the featurizer's settings, and lower `batch_size` or `max_bytes`."


class EndpointError(NodeloreError):
    """An endpoint rejected a request, or returned a malformed response. `rejection` is the cause, if it is known."""

    def __init__(self, message: str, rejection: Rejection | None = None) -> None:
        super().__init__(message)
        self.rejection = rejection


# The statuses and the body pattern of each cause. The first match applies.
_RULES = [
    (Rejection.NO_QUOTA, (429,), r"insufficient_quota"),
    (Rejection.CONTENT_FILTER, (400,), r'"code":\s*"content_filter"'),
    (Rejection.INPUT_TOO_LONG, (500,), r"input.{0,30} is too large to process|exceeds the context length"),  # llama.cpp
    (
        Rejection.INPUT_TOO_LONG,
        (400, 413, 422),
        r"context.(length|size|window)|(than|most|maximum of) \d+ tokens|(input|prompt|text).{0,30} too long"
        r"|(input|model|sequence|token).len",
    ),
    (Rejection.TOKEN_LIMIT_NAME, (400, 422), r"max_completion_tokens|(unsupported|unrecognized).{0,40}\bmax_tokens"),
    (Rejection.TEMPERATURE, (400, 422), r"\btemperature\b"),
    (Rejection.REQUEST_TOO_LARGE, (413, 422), r""),
    (Rejection.REQUEST_TOO_LARGE, (400,), r"batch|too (many|large|long)|at most|maximum|exceed|tokens.per.request"),
]


def classify_rejection(status: int, body: str) -> Rejection | None:
    """Return the cause of an error response with `status` and `body`, or None if it is not recognized."""
    matches = (cause for cause, statuses, pattern in _RULES if status in statuses and re.search(pattern, body, re.I))
    return next(matches, None)
