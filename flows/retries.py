"""Which errors a task is retried for. Invalid input, an invalid setting and insufficient memory would fail again."""

import errno
import socket
from typing import Any

from nodelore.pipeline.certificates import find_certificate_error
from nodelore.pipeline.errors import TransientError
from nodelore.pipeline.execution import iter_causes

RETRY_DELAYS_SECONDS = [5, 30]

# s3fs reports throttling as EBUSY.
_TRANSIENT_ERRNOS = {errno.EBUSY, errno.ESTALE, errno.ENETUNREACH, errno.EHOSTUNREACH, socket.EAI_AGAIN}


def is_retryable(error: BaseException) -> bool:
    """Return whether `error`, or an exception chained to it, is transient."""
    from huggingface_hub.errors import OfflineModeIsEnabled

    # Clients report both of these settings as connection errors.
    if find_certificate_error(error) or any(isinstance(cause, OfflineModeIsEnabled) for cause in iter_causes(error)):
        return False
    return any(
        isinstance(cause, TransientError | ConnectionError | TimeoutError)
        or (isinstance(cause, OSError) and cause.errno in _TRANSIENT_ERRNOS)
        or _has_retryable_status(cause)
        for cause in iter_causes(error)
    )


def _has_retryable_status(error: Any) -> bool:
    """The clients of the model hub, S3 and Google Cloud Storage each store the HTTP status in a different attribute."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(response, "status_code", getattr(error, "code", None))
    return isinstance(status, int) and (status == 429 or 500 <= status < 600)
