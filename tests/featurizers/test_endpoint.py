import logging
import threading
import time
import traceback

import numpy as np
import pytest

import nodelore
from nodelore import NodeloreError
from nodelore.cli import run
from nodelore.featurizers.endpoint import EndpointEmbedder
from nodelore.featurizers.remote.access import OPENAI_URL, EndpointSettings
from nodelore.featurizers.serialization import save_bundle
from tests.featurizers.helpers import build_graph, compute_cosines, encode_texts
from tests.featurizers.server import compute_vector
from tests.projects import NODE_COUNT, read_directory_contents

TEXTS = [f"text number {row}" for row in range(20)]
API_KEY = "not-a-real-key"
SHORT_RETRY_HEADERS = {"retry-after-ms": "1"}


@pytest.fixture
def endpoint(server):
    return {"type": "endpoint", "model": "small", "base_url": server.url}


def compute_expected(texts):
    return np.array([compute_vector(text) for text in texts])


def test_batches_are_concurrent_and_matched_by_index(server, endpoint, empty_cache):
    barrier = threading.Barrier(4, timeout=30)
    server.response_overrides = [lambda response: (barrier.wait(), response)[1]] * 4
    settings = {**endpoint, "batch_size": 3, "concurrency": 4}
    np.testing.assert_array_equal(encode_texts(settings, TEXTS * 2, empty_cache), compute_expected(TEXTS * 2))
    assert sorted(len(request.body["input"]) for request in server.requests) == [2] + [3] * 6
    encode_texts(endpoint, TEXTS, empty_cache)
    assert len(server.requests) == 7


def test_requests_respect_api_limits(server, endpoint, caplog):
    texts = ["", *(f"{row} " + "图" * 4000 for row in range(50))]
    assert encode_texts({**endpoint, "batch_size": 2048, "dimensions": 3}, texts).shape == (51, 3)
    assert max(len(text.encode()) for text in server.inputs) <= 8000
    assert max(len("".join(request.body["input"]).encode()) for request in server.requests) <= 300_000
    assert "50 of 51 new texts were truncated to 8,000 bytes" in caplog.text


def test_chunks_preserve_all_characters_and_include_the_prompt(server, endpoint):
    text = "é图🙂 word " * 20
    vector = encode_texts({**endpoint, "model": "e5-small-v2", "max_bytes": 64, "long_texts": "chunk"}, [text])
    assert "".join(part.removeprefix("query: ") for part in server.inputs) == text
    assert all(part.startswith("query: ") and len(part.encode()) <= 64 for part in server.inputs)
    assert compute_cosines(vector, compute_expected(server.inputs).mean(axis=0, keepdims=True)) > 0.999


def test_retry_after_is_respected(server, endpoint):
    server.response_overrides = [lambda _: (429, {"Retry-After": "1"}, {}), lambda _: (503, SHORT_RETRY_HEADERS, {})]
    np.testing.assert_array_equal(encode_texts(endpoint, TEXTS), compute_expected(TEXTS))
    assert server.requests[1].time - server.requests[0].time >= 1
    server.default_override = lambda _: (429, {"Retry-After": "3600"}, {})
    with pytest.raises(NodeloreError, match="answered 429"):
        encode_texts(endpoint, TEXTS)
    assert len(server.requests) == 4


def test_timeout_is_retried_then_reported(server, endpoint):
    server.response_overrides = [lambda response: time.sleep(5)]
    np.testing.assert_array_equal(encode_texts({**endpoint, "timeout": 0.3}, TEXTS), compute_expected(TEXTS))
    server.default_override = lambda response: time.sleep(5)
    with pytest.raises(NodeloreError, match="timed out"):
        encode_texts({**endpoint, "timeout": 0.05, "retries": 0}, TEXTS)


def patch_first_item(**item):
    return lambda response: {"data": [response["data"][0] | item, *response["data"][1:]]}


MALFORMED_RESPONSES = {
    "short": lambda response: {"data": response["data"][1:]},
    "duplicate index": patch_first_item(index=0),
    "no index": patch_first_item(index=None),
    "ragged": patch_first_item(embedding=[1.0]),
    "null": patch_first_item(embedding=[None] * 8),
    "string": patch_first_item(embedding="none"),
    "truncated": lambda _: b'{"data": [',
    "html": lambda _: (200, {"Content-Type": "text/html"}, b"<html>"),
    "no data": lambda _: {"error": "busy"},
}


@pytest.mark.parametrize("override", MALFORMED_RESPONSES.values(), ids=MALFORMED_RESPONSES)
def test_malformed_response_is_retried_and_never_cached(server, endpoint, empty_cache, override):
    server.response_overrides = [override] * 4
    with pytest.raises(NodeloreError, match="returned 3 malformed responses"):
        encode_texts(endpoint, TEXTS, empty_cache)
    np.testing.assert_array_equal(encode_texts(endpoint, TEXTS, empty_cache), compute_expected(TEXTS))


def test_completed_batches_are_not_resent_after_a_failure(server, endpoint, empty_cache):
    settings = {**endpoint, "batch_size": 2, "concurrency": 3, "retries": 1}
    server.response_overrides = [lambda response: time.sleep(0.2) or response] * 2 + [
        lambda _: (400, {}, {"error": "not now"})
    ]
    with pytest.raises(NodeloreError, match=r"answered 400: .*not now"):
        encode_texts(settings, TEXTS, empty_cache)
    np.testing.assert_array_equal(encode_texts(settings, TEXTS, empty_cache), compute_expected(TEXTS))
    assert len(server.inputs) == len(TEXTS) + 2


def test_job_over_budget_sends_nothing(server, endpoint):
    with pytest.raises(NodeloreError, match=r"About 80 more tokens .* `token_budget` of 50"):
        encode_texts({**endpoint, "token_budget": 50}, TEXTS)
    assert not server.requests


def test_budget_stops_a_run_that_exceeds_its_estimate(server, endpoint, empty_cache, caplog):
    caplog.set_level(logging.INFO, "nodelore")
    server.default_override = lambda response: response | {"usage": {"total_tokens": 40}}
    with pytest.raises(NodeloreError, match="after 120 spent"):
        encode_texts({**endpoint, "token_budget": 100, "batch_size": 2, "concurrency": 1}, TEXTS, empty_cache)
    assert "Sending 20 texts, about 80 tokens" in caplog.text
    encode_texts(endpoint, TEXTS, empty_cache)
    assert sorted(server.inputs) == sorted(TEXTS)


def test_inspect_shows_cost_without_requests(server, project, capsys):
    assert run(["inspect", "run.yaml", f"features.deep={{type: endpoint, model: m, base_url: '{server.url}'}}"]) == 0
    assert f"{NODE_COUNT} texts, about" in capsys.readouterr().out
    assert not server.requests


def test_changed_dimension_under_the_same_model_name_is_detected(server, endpoint, empty_cache):
    encode_texts(endpoint, TEXTS[:2], empty_cache)
    server.width = 1
    with pytest.raises(NodeloreError, match="give it a new `revision`"):
        encode_texts(endpoint, TEXTS, empty_cache)
    assert encode_texts({**endpoint, "revision": "second"}, TEXTS, empty_cache).shape == (20, 1)


def test_api_key_is_sent_but_never_stored_or_logged(server, endpoint, project, empty_cache, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "nodelore")
    monkeypatch.setenv("MY_KEY", API_KEY + "\n")
    settings = {**endpoint, "api_key_env": "MY_KEY"}
    save_bundle(nodelore.featurize(build_graph(TEXTS), deep=settings).featurizers, project)
    assert server.requests[0].authorization == f"Bearer {API_KEY}"
    assert not any(
        API_KEY.encode() in content
        for content in (read_directory_contents(project) | read_directory_contents(empty_cache)).values()
    )

    server.default_override = lambda _: (401, {}, {"error": {"message": f"Incorrect key {API_KEY}"}})
    with pytest.raises(NodeloreError, match="api_key_env") as exception_info:
        encode_texts(settings, TEXTS)
    assert API_KEY not in "".join(traceback.format_exception(exception_info.value)) + caplog.text


def test_openai_key_is_sent_only_to_openai(server, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    encode_texts(endpoint, TEXTS)
    assert API_KEY not in server.requests[0].authorization
    assert EndpointSettings().read_api_key(EndpointEmbedder(model="m").base_url) == API_KEY
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(NodeloreError, match="OPENAI_API_KEY is missing"):
        EndpointSettings().read_api_key(OPENAI_URL)
    with pytest.raises(NodeloreError, match="only in a flow"):
        encode_texts({**endpoint, "api_key_secret": "my-key"}, TEXTS)


def test_settings_with_credentials_are_rejected_without_echoing_them(server, endpoint):
    url = server.url.replace("//", f"//me:{API_KEY}@")
    for setting in (
        {"api_key": API_KEY},
        {"api_key_env": API_KEY},
        {"base_url": url},
        {"base_url": f"{server.url}?k={API_KEY}"},
    ):
        with pytest.raises(NodeloreError, match="api_key_env") as exception_info:
            nodelore.featurize(build_graph(TEXTS), deep=endpoint | setting)
        assert API_KEY not in str(exception_info.value)


def test_wrong_path_and_dropped_connection_raise_specific_errors(server, endpoint):
    with pytest.raises(NodeloreError, match="usually ends in /v1"):
        encode_texts({**endpoint, "base_url": server.url.removesuffix("/v1")}, TEXTS)
    server.default_override = lambda _: 1 / 0  # The server closes the connection.
    with pytest.raises(NodeloreError, match="cannot be reached"):
        encode_texts({**endpoint, "retries": 0}, TEXTS)


def test_index_zero_may_be_omitted(server, endpoint):
    server.default_override = lambda response: {
        "data": [{key: value for key, value in item.items() if value != 0} for item in response["data"]]
    }
    np.testing.assert_array_equal(encode_texts(endpoint, TEXTS), compute_expected(TEXTS))


def test_openai_account_headers_are_not_sent_to_other_hosts(server, endpoint, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, API_KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway-Key: {API_KEY}\nauthorization: Bearer {API_KEY}")
    encode_texts(endpoint, TEXTS)
    assert API_KEY not in str(server.requests[0].headers)
