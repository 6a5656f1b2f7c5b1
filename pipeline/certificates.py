"""Recognition of TLS certificate failures, which HTTP clients wrap in their connection errors."""

from nodelore.pipeline.execution import iter_causes


def find_certificate_error(error: BaseException) -> str | None:
    """Return why a certificate was rejected, if that is the cause of `error`."""
    from ssl import SSLCertVerificationError

    causes = [cause for cause in iter_causes(error) if isinstance(cause, SSLCertVerificationError)]
    return getattr(causes[-1], "verify_message", None) or "verification failed" if causes else None
