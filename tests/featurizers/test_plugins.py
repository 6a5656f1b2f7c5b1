import json
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_matrix, issparse

import nodelore
from nodelore import NodeloreError, check_featurizer
from nodelore.cli import run
from nodelore.featurizers.config import describe_featurizers
from nodelore.featurizers.registry import BUILT_IN_FEATURIZERS, load_featurizer_class
from nodelore.featurizers.serialization import load_bundle, save_bundle
from tests.featurizers.helpers import build_graph, encode_texts

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "plugin"
TEXTS = ["a", "bb", "ccc", "bb"]
PLUGIN_SOURCE = """
from pathlib import Path
Path("imported").touch()

class Lengths:
    fingerprint = "1"
    def __init__(self, times=1):
        self.times = times
    def __call__(self, texts):
        return [[len(text) * self.times] for text in texts]

def count_vowels(texts, of="aeiou"):
    return [[sum(map(text.count, of))] for text in texts]
"""


@pytest.fixture
def unload_plugin(project, monkeypatch):
    """Writes my_features.py to the working directory, and yields a function that undoes its import."""

    def unload_module():
        sys.modules.pop("my_features", None)
        (project / "imported").unlink(missing_ok=True)

    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (project / "my_features.py").write_text(PLUGIN_SOURCE)
    yield unload_module
    unload_module()


def featurize_texts(deep, wide=None, texts=TEXTS):
    return nodelore.featurize(build_graph(texts), wide=wide, deep=deep)


def get_first_column(features, block=0):
    return features.deep[block].matrix[:, 0].tolist()


def build_length_plugin(factor):
    lock = threading.Lock()  # It cannot be pickled.
    return lambda texts: [[len(text) * factor, lock.locked()] for text in texts]


def test_unpicklable_plugins_never_share_rows():
    assert get_first_column(featurize_texts(build_length_plugin(1))) == [1, 2, 3, 2]
    assert get_first_column(featurize_texts(build_length_plugin(2))) == [2, 4, 6, 4]
    features = featurize_texts([build_length_plugin(3), build_length_plugin(4)])
    assert (get_first_column(features, 0), get_first_column(features, 1)) == ([3, 6, 9, 6], [4, 8, 12, 8])
    assert features.deep[0].fingerprint != features.deep[1].fingerprint
    assert (features.encoded_count, features.cached_count) == (3, 1)


def test_sparse_rows_stay_sparse_and_tensors_are_accepted():
    import torch

    features = featurize_texts(
        lambda texts: torch.ones(len(texts), 2, requires_grad=True),
        lambda texts: csr_matrix(build_length_plugin(1)(texts)),
    )
    assert issparse(features.wide[0].matrix)
    assert features.wide[0].matrix.sum(axis=1).tolist() == [1, 2, 3, 2]
    assert get_first_column(features) == [1] * 4
    graph = build_graph(TEXTS, {"source": ["n0"], "target": ["n1"], "kind": ["cites"]}, edge_text="{kind}")
    with pytest.raises(NodeloreError, match="Edges need dense features"):
        nodelore.featurize(graph, wide=None, deep=lambda texts: csr_matrix(build_length_plugin(1)(texts)))


def test_cache_is_invalidated_by_fingerprint_settings_or_code(unload_plugin, project):
    lengths = {"type": "my_features:Lengths", "times": 2}
    assert [featurize_texts(lengths).encoded_count for _ in range(2)] == [3, 0]
    assert get_first_column(featurize_texts(lengths | {"times": 3})) == [3, 6, 9, 6]
    sys.modules["my_features"].Lengths.fingerprint = "2"
    assert featurize_texts(lengths).encoded_count == 3
    unload_plugin()
    (project / "my_features.py").write_text(PLUGIN_SOURCE.replace("* self.times", "+ self.times + 0"))
    assert get_first_column(featurize_texts(lengths)) == [3, 4, 5, 4]


def test_entry_point_is_usable_as_a_name(unload_plugin, project):
    (info := project / "mine-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[nodelore.featurizers]\nvowels = my_features:count_vowels\n")
    sys.path.append(str(project))
    assert describe_featurizers()["vowels"] == "Plug-in: my_features:count_vowels"
    assert not (project / "imported").exists()
    assert get_first_column(featurize_texts({"type": "vowels", "of": "bc"})) == [0, 2, 3, 2]
    with pytest.raises(NodeloreError, match='Did you mean "vowels"'):
        featurize_texts("vowel")


def test_saved_run_imports_only_allowed_plugins(unload_plugin, project, capsys):
    assert run(["train", "run.yaml", "features.deep=my_features:Lengths", "train.epochs=2"]) == 0
    unload_plugin()
    assert run(["predict", "run", "-o", "out.csv"]) == 1
    assert '--allow "my_features:Lengths"' in capsys.readouterr().err
    assert not (project / "imported").exists()
    assert run(["predict", "run", "-o", "out.csv", "--allow", "my_features:Lengths"]) == 0


def test_saved_run_cannot_choose_the_import_directory(unload_plugin, project, tmp_path):
    save_bundle(featurize_texts("my_features:Lengths").featurizers, untrusted_directory := tmp_path / "untrusted")
    (untrusted_directory / "my_features.py").write_text(PLUGIN_SOURCE.replace("len(text)", "-1"))
    saved = json.loads((untrusted_directory / "featurizers.json").read_text())
    saved["config"]["deep"]["import_from"] = str(untrusted_directory)
    (untrusted_directory / "featurizers.json").write_text(json.dumps(saved))
    unload_plugin()
    sys.path.remove(str(project))
    loaded = load_bundle(untrusted_directory, cache=None, allow=["my_features:Lengths"])
    assert get_first_column(loaded.transform(build_graph(TEXTS))) == [1, 2, 3, 2]
    sys.modules["my_features"].Lengths.fingerprint = "2"
    with pytest.raises(NodeloreError, match='had the fingerprint "1" in training'):
        loaded.transform(build_graph(TEXTS))


def test_saved_run_requires_python_objects_again(project):
    graph = nodelore.read(nodes="nodes.csv", edges="edges.csv", label="topic")
    trained = nodelore.train(graph, wide=build_length_plugin(1), deep=build_length_plugin(-2), model="mlp", epochs=2)
    trained.save("run")
    with pytest.raises(NodeloreError, match=r"Pass it again"):
        nodelore.load("run", allow=[build_length_plugin(1)])
    loaded = nodelore.load("run", allow=[build_length_plugin(1), build_length_plugin(-2)])
    assert loaded.predict(graph)["confidence"] == trained.predict(graph)["confidence"]


def test_saved_run_uses_only_allowed_hosts_and_model_code(server, bert, tmp_path):
    remote = {"model": "m", "base_url": server.url}
    for deep, required_names in [
        ({"type": "endpoint", **remote}, [server.url]),
        ({"model": bert, "trust_remote_code": True}, [bert]),
        (
            {"type": "llm-explain", **remote, "embed_with": {"model": bert, "trust_remote_code": True}},
            [server.url, bert],
        ),
    ]:
        save_bundle(featurize_texts(deep).featurizers, tmp_path)
        for missing in required_names:
            with pytest.raises(NodeloreError, match=f'--allow "{missing}"'):
                load_bundle(tmp_path, cache=None, allow=set(required_names) - {missing})
        assert load_bundle(tmp_path, cache=None, allow=required_names).transform(build_graph(TEXTS)).encoded_count == 3


class NonJsonStatePlugin:
    def fit(self, texts):
        return self

    def __call__(self, texts, state):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        ("absent_module:Thing", "Cannot import the featurizer absent_module:Thing"),
        ({"type": "my_features:Lengths", "time": 2}, "unexpected keyword argument 'time'"),
        ("my_features:Lengths.fingerprint", "is not callable"),
        (lambda texts: [[1]], r"shape \(1, 1\) for 3 texts"),
        (lambda texts: [1 for _ in texts], "one row per text"),
        (lambda texts: [[float("nan")] for _ in texts], "NaN or infinity"),
        (lambda texts: 1 / 0, r"ZeroDivisionError.*test_plugins.py, line"),
        (NonJsonStatePlugin, "must return JSON"),
    ],
)
def test_plugin_errors_are_reported(unload_plugin, plugin, message):
    with pytest.raises(NodeloreError, match=message):
        featurize_texts(plugin)


class InstanceStatePlugin:
    longest = 1

    def fit(self, texts):
        self.longest = max(map(len, texts))

    def __call__(self, texts, state):
        return [[len(text) / self.longest] for text in texts]


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (lambda texts: np.random.default_rng().random((len(texts), 2)), "second call returns different rows"),
        (InstanceStatePlugin, "return all fitted state from `fit`"),
        (lambda texts: [[len(text)] for text in sorted(texts)], "its index in the batch"),
        (lambda texts: [[len(text) / (1 + max(map(len, texts)))] for text in texts], "the other texts in its batch"),
        (lambda texts: [[ord(text[0])] for text in texts], "IndexError"),
        (lambda texts: [[1] for _ in texts], "the same row"),
    ],
)
def test_contract_check_detects_violations(plugin, message):
    with pytest.raises(NodeloreError, match=message):
        check_featurizer(plugin)


def test_built_in_text_featurizers_satisfy_the_contract(bert, server):
    remote = {"model": "m", "base_url": server.url}
    required_settings = {"sentence": {"model": bert}, "transformers": {"model": bert}, "endpoint": remote}
    names = [name for name in BUILT_IN_FEATURIZERS if load_featurizer_class(name).supports_any_text]
    assert len(names) == 7
    for name in names:
        check_featurizer({"type": name, **required_settings.get(name, {})})


def test_example_plugin_satisfies_the_contract_and_trains(project, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    shutil.copytree(EXAMPLE_DIRECTORY, project, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    overrides = ["graphs.scipy.label=topic", "model={type: gcniii, layers: 2}", "train={epochs: 40, kernels: torch}"]
    assert run(["train", str(project / "run.yaml"), *overrides, "features.wide=none"]) == 0
    assert json.loads((project / "runs/scipy/metrics.json").read_text())["test"]["mean"] > 0.9
    check_featurizer("topics:Topics")
    assert encode_texts({"type": "topics:Topics", "topics": 2}).shape == (6, 2)
    del sys.modules["topics"]
