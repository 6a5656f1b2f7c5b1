"""The limits and error responses of real endpoints, enforced by a mock server."""

import logging
import pickle
import ssl
import subprocess
import threading

import numpy as np
import pyarrow as pa
import pytest

from nodelore import NodeloreError
from nodelore.featurizers.base import Corpus
from nodelore.featurizers.endpoint import EndpointEmbedder
from nodelore.featurizers.generative import LlmExplain
from nodelore.featurizers.remote.failures import EndpointError
from tests.featurizers.helpers import build_graph, encode_texts, list_active_features
from tests.featurizers.server import MockServer, compute_vector

TEXTS = [f"text number {row}" for row in range(300)]
REASONING = "Okay, hmm, let me think about it " * 20


@pytest.fixture
def endpoint(server):
    return {"type": "endpoint", "model": "small", "base_url": server.url}


def reject_requests(server, is_invalid, status, **error):
    """Answer `status` and `error` to each request whose body satisfies `is_invalid`. Return the accepted bodies."""
    build_response, accepted = server.build_response, []

    def validate_request(path, body):
        if is_invalid(body):
            return status, {}, {"error": error}
        accepted.append(body)
        return build_response(path, body)

    server.build_response = validate_request
    return accepted


def generate_replies(server, texts, cache=None, **settings):
    featurizer = LlmExplain(**{"model": "chat", "base_url": server.url, "prompt": "{text}"} | settings)
    corpus = Corpus(pa.array(texts), cache=cache)
    return featurizer.generate_replies(corpus, featurizer.build_request(corpus)).texts.to_pylist()


@pytest.mark.parametrize(
    ("limit", "status", "message"),
    [
        (32, 413, "batch size 128 > maximum allowed batch size 32"),
        (32, 422, "batch size 128 > maximum allowed batch size 32"),
        (100, 400, "BatchEmbedContentsRequest.requests: at most 100 requests can be in one batch"),
        (10, 400, "batch size is invalid, it should not be larger than 10"),
    ],
)
def test_rejected_batch_is_split_and_the_smaller_size_is_kept(server, endpoint, limit, status, message):
    accepted = reject_requests(server, lambda body: len(body["input"]) > limit, status, message=message)
    vectors = encode_texts(endpoint | {"concurrency": 1, "token_budget": 1300}, TEXTS)
    np.testing.assert_array_equal(vectors, [compute_vector(text) for text in TEXTS])
    assert len(server.requests) - len(accepted) <= 4


@pytest.mark.parametrize("long_texts", ["truncate", "chunk"])
@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "This model's maximum context length is 512 tokens. However, you requested 1451 tokens"),
        (400, "the input length exceeds the context length"),
        (413, "Input validation error: `inputs` must have less than 512 tokens. Given: 1451"),
        (500, "input is too large to process. increase the physical batch size"),
    ],
)
def test_input_over_the_model_limit_is_shortened(server, endpoint, caplog, status, message, long_texts):
    accepted = reject_requests(server, lambda body: max(map(len, body["input"])) > 512, status, message=message)
    settings, long_text = endpoint | {"long_texts": long_texts, "prompt": "p: "}, "图 é word " * 300
    vectors = encode_texts(settings, [*TEXTS[:5], long_text])
    np.testing.assert_array_equal(vectors[:5], [compute_vector(f"p: {text}") for text in TEXTS[:5]])
    sent = "".join(text.removeprefix("p: ") for body in accepted for text in body["input"] if "word" in text)
    assert sent == long_text if long_texts == "chunk" else long_text.startswith(sent) and len(sent) > 512 * 0.7
    assert ("1 of 6 new texts were truncated to the input limit" in caplog.text) == (long_texts == "truncate")
    np.testing.assert_array_equal(encode_texts(settings, [long_text])[0], vectors[5])


@pytest.mark.parametrize("long_texts", ["truncate", "chunk"])
@pytest.mark.parametrize(("message", "hint"), [("too large", "`batch_size`"), ("context length", "`max_bytes`")])
def test_rejection_of_every_request_fails_quickly(server, endpoint, message, hint, long_texts):
    reject_requests(server, lambda _: True, 413, message=message)
    with pytest.raises(EndpointError, match=hint) as error:
        encode_texts(endpoint | {"concurrency": 1, "long_texts": long_texts}, [text * 20 for text in TEXTS])
    assert len(server.requests) < 25
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


def test_filtered_prompt_gets_an_empty_reply(server, caplog):
    reject_requests(server, lambda body: "gun" in str(body), 400, code="content_filter", param="prompt")
    settings = {"type": "llm-keywords", "model": "chat", "base_url": server.url}
    assert list_active_features(build_graph(["fox", "fox", "glue gun"]), settings) == [{"fox"}, {"fox"}, set()]
    assert "rejected 1 of 2 new texts" in caplog.text and "row 3" in caplog.text and 'node "n2"' in caplog.text


def test_reasoning_model_on_azure_gets_its_parameters(server):
    reject_requests(server, lambda body: "temperature" in body, 400, message="Unsupported value: 'temperature'")
    message = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
    reject_requests(server, lambda body: "max_tokens" in body, 400, message=message)
    with pytest.raises(NodeloreError, match="`temperature: null`"):
        generate_replies(server, ["a"])
    server.requests.clear()
    assert generate_replies(server, ["a", "b"], temperature=None, concurrency=1) == ["a", "b"]
    assert [request.body.get("max_completion_tokens") for request in server.requests] == [None, 64, 64]


def serve_truncated_output(server, output):
    """Reply with `output`, truncated to the request's limit at one token per word."""

    def build_response(path, body):
        words, limit = output.split(" "), body["max_tokens"]
        finish_reason = "length" if len(words) > limit else "stop"
        return {"choices": [{"message": {"content": " ".join(words[:limit])}, "finish_reason": finish_reason}]}

    server.build_response = build_response


@pytest.mark.parametrize("start_tag", ["<think>", ""])
def test_reasoning_is_removed_and_its_truncation_is_reported(server, empty_cache, start_tag):
    serve_truncated_output(server, f"{start_tag}{REASONING}</think>\n\nfox")
    assert generate_replies(server, ["a"], max_reply_tokens=500) == ["fox"]
    with pytest.raises(NodeloreError, match=r"truncated at 64 tokens during its reasoning.*`max_reply_tokens`"):
        generate_replies(server, ["a"], empty_cache)
    assert not list(empty_cache.rglob("*.parquet"))


def test_truncated_reply_without_reasoning_is_kept_after_one_probe(server):
    serve_truncated_output(server, "one two three")
    assert generate_replies(server, ["a", "b", "c"], max_reply_tokens=2) == ["one two"] * 3
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("model", "prefix"),
    [
        ("e5-small-v2:latest", "query: "),
        ("jeffh/intfloat-multilingual-e5-large:f16", "query: "),
        ("intfloat/multilingual-e5-large-instruct", ""),
        ("nomic-embed-text:v1.5", "classification: "),
        ("text-embedding-nomic-embed-text-v1.5", "classification: "),
        ("google/embeddinggemma-300m", "task: classification | query: "),
        ("text-embedding-3-small", ""),
    ],
)
def test_prefix_is_chosen_by_model_family(server, endpoint, caplog, model, prefix):
    caplog.set_level(logging.INFO, "nodelore")
    encode_texts(endpoint | {"model": model}, ["a"])
    encode_texts(endpoint | {"model": model, "prompt": ""}, ["b"])
    EndpointEmbedder(**endpoint | {"model": model}).transform(Corpus(pa.array(["c"])), {"prompt": ""})  # A saved state.
    assert server.inputs == [f"{prefix}a", "b", "c"]
    assert (f'prefix "{prefix}"' in caplog.text) == bool(prefix)


def test_exhausted_quota_is_not_retried(server, endpoint):
    reject_requests(server, lambda _: True, 429, code="insufficient_quota")
    with pytest.raises(EndpointError, match="billing"):
        encode_texts(endpoint, ["a"])
    assert len(server.requests) == 1


def test_untrusted_certificate_is_not_retried(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    handshakes = []
    with MockServer() as server:
        listener = server.socket = context.wrap_socket(server.socket, server_side=True)
        server.get_request = lambda: handshakes.append(1) or listener.accept()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings = {"type": "endpoint", "model": "small", "base_url": server.url.replace("http", "https")}
        try:
            with pytest.raises(EndpointError, match=r"certificate that is not trusted \(self.signed.*SSL_CERT_FILE"):
                encode_texts(settings, ["a"])
            assert len(handshakes) == 1
            monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
            assert encode_texts(settings, ["a"]).shape == (1, 8)
        finally:
            server.shutdown()
