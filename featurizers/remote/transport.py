"""The HTTP client under `openai`, which prevents its retries of failures that are permanent."""

from typing import Any

from openai import DefaultHttpxClient, OpenAIError

from nodelore.featurizers.remote.failures import classify_rejection
from nodelore.pipeline.certificates import find_certificate_error


class CertificateError(OpenAIError):
    """The server's TLS certificate is not trusted. `openai` does not retry an OpenAIError."""


class HttpClient(DefaultHttpxClient):
    """Marks recognized rejections as not retryable, and raises CertificateError for an untrusted certificate."""

    def send(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            response = super().send(*arguments, **keywords)
        except Exception as error:
            if cause := find_certificate_error(error):
                raise CertificateError(cause) from None
            raise
        if response.is_error and classify_rejection(response.status_code, response.read().decode(errors="replace")):
            response.headers["x-should-retry"] = "false"
        return response
