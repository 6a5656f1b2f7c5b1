"""Feature fingerprints, fitted states and cache keys are stored, so they must equal those of release 0.1.0."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

import nodelore
from nodelore.featurizers.local.source import ModelSource
from nodelore.featurizers.registry import BUILT_IN_FEATURIZERS
from nodelore.pipeline.cache.store import compute_digest

MINILM = {"model": "sentence-transformers/all-MiniLM-L6-v2", "revision": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"}
SMOLLM = {
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "revision": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "max_reply_tokens": 2,
}
ENDPOINT = {"model": "small", "base_url": "http://mock.invalid/v1"}
PLUGIN_SOURCE = """
class Lengths:
    fingerprint = "1"
    def __init__(self, scale=1):
        self.scale = scale
    def fit(self, texts):
        return {"longest": max(map(len, texts))}
    def __call__(self, texts, state):
        return [[self.scale * len(text) / state["longest"]] for text in texts]

def count_spaces(texts):
    return [[text.count(" ")] for text in texts]
"""
CASES = {
    "bow": {"type": "bow"},
    "bow with bigrams": {"type": "bow", "ngrams": 2, "stop_words": ["an"], "binary": False},
    "tfidf": {"type": "tfidf"},
    "char-ngrams": {"type": "char-ngrams"},
    "hashing": {"type": "hashing"},
    "categorical": {"type": "categorical", "bins": 2},
    "cross": {"type": "cross", "columns": ["job"], "words": ["text"]},
    "sentence": {"type": "sentence", **MINILM},
    "sentence with options": {"type": "sentence", **MINILM, "prompt": "a ", "pooling": "cls", "long_texts": "chunk"},
    "transformers": {"type": "transformers", **MINILM},
    "endpoint": {"type": "endpoint", **ENDPOINT},
    "column": {"type": "column"},
    "numeric": {"type": "numeric"},
    "llm-keywords": {"type": "llm-keywords", **ENDPOINT},
    "llm-keywords with sampling": {"type": "llm-keywords", **ENDPOINT, "temperature": None},
    "llm-explain": {"type": "llm-explain", **SMOLLM, "embed_with": MINILM},
    "llm-explain guess": {"type": "llm-explain", **ENDPOINT, "write": "guess", "embed_with": MINILM},
    "random-binary": {"type": "random-binary"},
    "random-dense": {"type": "random-dense"},
    "one-hot": {"type": "one-hot"},
    "learnable": {"type": "learnable"},
    "plug-in class": {"type": "pinned_plugin:Lengths", "scale": 2},
    "plug-in function": {"type": "pinned_plugin:count_spaces"},
}
NODES = {
    "id": ["a", "b", "c", "d"],
    "text": ["red fox", "red hen", "an old café fox", "red fox 图"],
    "job": ["cook", "cook", "pilot", "pilot"],
    "age": [20, 30, 40, 50],
    "features": [[1.0, 0.0], [0.5, 2.0], [0.0, 3.0], [4.0, 1.0]],
    "topic": ["wild", "farm", "wild", "farm"],
}


def post_in_process(path, body, cast_to):
    if path == "/embeddings":
        return {"data": [{"index": index, "embedding": [len(text), 1]} for index, text in enumerate(body["input"])]}
    return {"choices": [{"message": {"content": body["messages"][0]["content"].split("\n")[0].replace(" ", ",")}}]}


@pytest.fixture
def graph(tmp_path, monkeypatch):
    # The URL is part of a fingerprint and the mock server's port varies, so the client is replaced instead.
    monkeypatch.setattr("openai.OpenAI", lambda **_: SimpleNamespace(post=post_in_process))
    (tmp_path / "pinned_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield nodelore.read(nodes=pa.table(NODES), label="topic", text="{text}")
    sys.modules.pop("pinned_plugin", None)


@pytest.mark.parametrize("name", CASES)
def test_digests_equal_the_released_ones(graph, empty_cache, name):
    features = nodelore.featurize(graph, wide=None, deep=CASES[name], device="cpu")
    actual = {
        "fingerprint": features.deep[0].fingerprint,
        "state": compute_digest(features.featurizers.states),
        "cache_entries": sorted(path.name for path in empty_cache.glob("features-v1/*")),
    }
    assert actual == json.loads(Path(__file__).with_name("released_digests.json").read_text())[name]


def test_every_released_featurizer_has_a_case():
    unreleased = {"numbers", "categories"}
    assert {settings["type"] for settings in CASES.values()} == BUILT_IN_FEATURIZERS.keys() - unreleased | {
        "pinned_plugin:Lengths",
        "pinned_plugin:count_spaces",
    }


def test_model_directory_version_equals_the_released_one(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_bytes(bytes(range(256)) * 5000)
    (tmp_path / ".hidden").write_text("ignored")
    assert ModelSource.resolve_version(str(tmp_path), None).version == "files:5a4a17cb11f99dda6b7763505e013570"
