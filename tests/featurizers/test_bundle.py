"""FeaturizerBundle: incremental encoding, serialization and export."""

import os
import subprocess
import sys
from contextlib import suppress
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nodelore
from nodelore import NodeloreError
from nodelore.cli import run
from nodelore.featurizers.bundle import FeaturizerBundle
from nodelore.featurizers.config import FeaturesConfig
from nodelore.featurizers.export import to_dense
from nodelore.featurizers.local.model import LocalModel
from nodelore.featurizers.serialization import load_bundle, save_bundle
from nodelore.pipeline.cache import maintenance
from tests.featurizers.helpers import build_graph, encode_texts, requires_onnx_runtime
from tests.projects import NODE_COUNT

TEXTS = ["red fox", "red hen", "an old grey fox", "red fox"]


def test_only_added_and_edited_texts_are_encoded(bert):
    first = nodelore.featurize(build_graph(TEXTS), deep=bert)
    second = nodelore.featurize(build_graph(["a new node", *TEXTS[:2], "edited", TEXTS[3]]), deep=bert)
    assert [(features.encoded_count, features.cached_count) for features in (first, second)] == [(3, 1), (2, 3)]


def test_changing_learning_rate_label_or_batch_size_encodes_nothing(bert, project):
    def count_encoded_texts(*overrides):
        assert run(["train", "run.yaml", f"features.deep={{model: {bert}}}", "train.epochs=1", *overrides]) == 0
        return nodelore.load("run").text_counts["encoded"]

    pd.read_csv("nodes.csv", dtype=str).assign(side=["l", "r"] * (NODE_COUNT // 2)).to_csv("nodes.csv", index=False)
    changes = ["train.lr=0.5", "graphs.nature.label=side", "features.deep.batch_tokens=9"]
    assert [count_encoded_texts(), *map(count_encoded_texts, changes)] == [NODE_COUNT, 0, 0, 0]


@pytest.mark.parametrize(
    "change",
    [
        {"pooling": "cls"},
        {"max_tokens": 8},
        {"prompt": "a "},
        pytest.param({"precision": "int8"}, marks=requires_onnx_runtime),
        {"long_texts": "chunk"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_changed_setting_never_returns_stale_vectors(bert, empty_cache, change):
    texts = [*TEXTS, "long " * 20]
    before, after = (encode_texts({"model": bert, **extra}, texts, empty_cache) for extra in ({}, change))
    np.testing.assert_array_equal(after, encode_texts({"model": bert, **change}, texts))
    assert not np.array_equal(after, before)


def test_local_model_is_identified_by_file_contents(bert_factory, tmp_path):
    fitted = nodelore.featurize(build_graph(TEXTS), deep=str(bert_factory(seed=0)))
    assert nodelore.featurize(build_graph(TEXTS), deep=str(bert_factory(seed=0, name="copy"))).encoded_count == 0
    assert nodelore.featurize(build_graph(TEXTS), deep=str(bert_factory(seed=1))).encoded_count == 3
    with pytest.raises(NodeloreError, match="has changed since it was used"):
        fitted.featurizers.transform(build_graph(["new", "words"]))


class SimulatedKill(BaseException):
    pass


WORDS = st.lists(st.sampled_from(["red", "fox", "hen", "grey" * 9]), min_size=1, max_size=3).map(" ".join)
STEPS = st.one_of(
    st.tuples(st.just("edit"), st.tuples(st.integers(0, 7), WORDS)),
    st.tuples(st.just("template"), st.sampled_from(["{text}", "On {text}", "{text}; {degree}"])),
    st.tuples(st.just("weights"), st.integers(0, 1)),
    st.tuples(st.just("deep"), st.sampled_from([{"pooling": "cls"}, {"max_tokens": 9}, {"long_texts": "chunk"}, {}])),
    st.tuples(st.just("wide"), st.sampled_from(["bow", "tfidf", {"type": "tfidf", "min_df": 1}])),
    st.tuples(st.sampled_from(["kill", "damage", "rotate", "prune"]), st.integers(0, 3)),
)


@settings(max_examples=12)
@given(st.lists(STEPS, min_size=3, max_size=8))
def test_cached_features_equal_uncached_after_any_operations(bert_factory, tmp_path_factory, monkeypatch, steps):
    cache, texts = tmp_path_factory.mktemp("cache"), list(TEXTS)
    current = {"template": "{text}", "weights": 0, "deep": {}, "wide": "tfidf"}

    def compute_features(cache):
        deep = {"model": str(bert_factory(current["weights"])), "batch_tokens": 1, **current["deep"]}
        bundle = FeaturizerBundle(FeaturesConfig(wide=current["wide"], deep=deep), cache=cache)
        features = bundle.fit_transform({"g": build_graph(texts, text=current["template"])})["g"]
        return np.hstack([to_dense(block.matrix) for block in features.wide + features.deep])

    def run_until_killed(*arguments, **options):
        yield from islice(run_batches(*arguments, **options), value)
        raise SimulatedKill

    run_batches = LocalModel.run_batches
    compute_features(cache)
    for step, value in steps:
        if step == "edit":
            texts[value[0] : value[0] + 1] = [value[1]]
        elif step == "rotate":
            texts = texts[value:] + texts[:value]
        elif step == "prune":
            maintenance.prune_cache(cache, max_bytes=3000 * value)
        elif step == "damage":
            for shard in sorted(cache.rglob("*.parquet"))[value::2]:
                shard.write_bytes(shard.read_bytes()[:200] + b"?" + shard.read_bytes()[201:])
        elif step == "kill":
            texts = [f"{text} {len(text)}" for text in texts]
            with monkeypatch.context() as patch, suppress(SimulatedKill):
                patch.setattr(LocalModel, "run_batches", run_until_killed)
                compute_features(cache)
        else:
            current[step] = value
        np.testing.assert_allclose(compute_features(cache), compute_features(None), atol=1e-6)


@requires_onnx_runtime
def test_default_encoder_avoids_torch_and_telemetry_and_cache_hit_loads_no_model(project):
    def list_imported_modules():
        script = "import os, sys; from nodelore.cli import run; assert run(sys.argv[1:]) == 0"
        script += "; print(os.environ.get('ORT_DISABLE_TELEMETRY'), *sys.modules)"
        command = [sys.executable, "-c", script, "featurize", "run.yaml", "features.deep=auto"]
        environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
        return set(subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout.split())

    heavy_modules = {"torch", "transformers", "sentence_transformers", "onnxruntime", "tokenizers", "sklearn", "openai"}
    first = list_imported_modules()
    assert first & heavy_modules == {"onnxruntime", "tokenizers"}
    assert "1" in first
    assert not list_imported_modules() & heavy_modules


def test_missing_values_give_finite_vectors_and_no_nan_in_descriptions(bert):
    graph = build_graph(title=["Cats", None, "", "  ", "7"], year=[1.5, float("nan"), None, 3.0, None])
    features = nodelore.featurize(graph, deep=bert)
    assert features.texts.to_pylist() == ["title: Cats; year: 1.5", "", "", "year: 3", "title: 7"]
    assert all(np.isfinite(to_dense(block.matrix)).all() for block in features.wide + features.deep)


def test_classes_and_edges_share_the_node_feature_space(bert, server):
    edges = {"source": ["n0", "n1", "n2"], "target": ["n1", "n2", "n3"], "kind": ["eats", "sees", "eats"]}
    graph = build_graph(
        TEXTS, edges, topic=["Red_Fox", "b"] * 2, label="topic", classes={"b": "red hen"}, edge_text="{kind}"
    )
    keywords = {"type": "llm-keywords", "model": "m", "base_url": server.url}
    features = nodelore.featurize(graph, wide=["tfidf", keywords], deep=[bert, "random-dense"])
    assert features.class_values.to_pylist() == ["Red_Fox", "b"]
    for classes, nodes in zip(features.classes, (features.deep[0], features.wide[0]), strict=True):
        assert classes.fingerprint == nodes.fingerprint
        np.testing.assert_allclose(to_dense(classes.matrix), to_dense(nodes.matrix)[:2], atol=1e-6)
    np.testing.assert_allclose(
        features.edge.matrix[features.edge_row_indices], encode_texts(bert, edges["kind"]), atol=1e-6
    )
    assert (features.encoded_count, features.cached_count) == (3, 1)
    assert features.featurizers.get_feature_names("wide") == [["fox", "red"]] * 2
    assert features.featurizers.get_feature_names("deep") == [None, None]


def test_loaded_bundle_reproduces_features(bert, tmp_path):
    graph = build_graph(TEXTS, size=[1, 2, 3, 4])
    features = nodelore.featurize(
        graph, wide=["tfidf", "hashing", "categorical"], deep=[bert, "numeric", "char-ngrams"]
    )
    save_bundle(features.featurizers, tmp_path)
    reloaded = load_bundle(tmp_path, cache=None).transform(graph)
    for first, second in zip(features.wide + features.deep, reloaded.wide + reloaded.deep, strict=True):
        assert first.fingerprint == second.fingerprint
        np.testing.assert_allclose(to_dense(first.matrix), to_dense(second.matrix), atol=1e-6)
    (tmp_path / "featurizers.json").write_text("{")
    with pytest.raises(NodeloreError, match="missing or damaged"):
        load_bundle(tmp_path, cache=None)


def test_exported_features_load_in_pandas_and_datasets(bert, project, tmp_path):
    from datasets import Dataset

    assert run(["featurize", "run.yaml", f"features.deep=[{bert}, hashing]"]) == 0
    frame = pd.read_parquet("run/features/nature.parquet")
    np.testing.assert_allclose(np.stack(frame["deep"]), encode_texts(bert, list(frame["text"])), atol=1e-6)
    wide = encode_texts("tfidf", list(frame["text"]))[5]
    row = Dataset.from_parquet("run/features/nature.parquet", cache_dir=str(tmp_path / "datasets"))[5]
    assert (row["id"], row["deep"]) == ("005", frame["deep"][5].tolist())
    assert (row["wide_indices"], row["wide_values"]) == (np.flatnonzero(wide).tolist(), wide[wide > 0].tolist())
    assert len(row["deep_indices"]) == len(set(row["text"].split()))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"wide": "tfdif"}, 'Did you mean "tfidf"'),
        ({"deep": "mine.hashed"}, "your own code as module:name"),
        ({"deep": "./mine.py:hashed"}, 'Write "mine:hashed"'),
        ({"deep": {"poling": "cls"}}, 'Did you mean "pooling"'),
        ({"wide": None, "deep": "none"}, "both none"),
        ({"edge": "tfidf"}, "one dense text featurizer"),
        ({"deep": 3}, "expected a featurizer or model name"),
    ],
)
def test_invalid_settings_raise_specific_errors(features, message):
    with pytest.raises(NodeloreError, match=message):
        nodelore.featurize(build_graph(TEXTS), **features)
