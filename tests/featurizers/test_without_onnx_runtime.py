"""Encoding where onnxruntime cannot be imported, as on a Python version for which it has no build."""

import sys

import numpy as np
import pytest

import nodelore
from nodelore import NodeloreError
from nodelore.featurizers.sentence import DEFAULT_MODEL
from tests.featurizers.helpers import TEXTS, build_graph, encode_texts, requires_onnx_runtime


def disable_onnx_imports(monkeypatch):
    for module_name in ("onnxruntime", "onnx", "nodelore.featurizers.local.onnx_encoder"):
        monkeypatch.setitem(sys.modules, module_name, None)


def test_default_encoder_falls_back_to_torch(monkeypatch):
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer(DEFAULT_MODEL, device="cpu").encode(TEXTS)
    disable_onnx_imports(monkeypatch)
    np.testing.assert_allclose(encode_texts("sentence"), expected, atol=1e-5)


@requires_onnx_runtime
@pytest.mark.parametrize("featurizer_type", ["sentence", "transformers"])
def test_both_runtimes_share_cache_entries(monkeypatch, empty_cache, featurizer_type):
    settings = {"type": featurizer_type, "model": DEFAULT_MODEL}
    expected = encode_texts(settings, ["Cats", "Dogs", "Rivers"])
    onnx_features = nodelore.featurize(build_graph(["Cats", "Dogs"]), wide=None, deep=settings)
    disable_onnx_imports(monkeypatch)
    torch_features = nodelore.featurize(build_graph(["Cats", "Dogs", "Rivers"]), wide=None, deep=settings)
    assert (torch_features.encoded_count, torch_features.cached_count) == (1, 2)
    assert torch_features.deep[0].fingerprint == onnx_features.deep[0].fingerprint
    assert len(list(empty_cache.glob("*/*"))) == 1
    np.testing.assert_allclose(torch_features.deep[0].matrix, expected, atol=1e-5)


def test_int8_error_names_the_library_and_python_version(bert, monkeypatch):
    disable_onnx_imports(monkeypatch)
    with pytest.raises(NodeloreError, match=r"`precision: int8` needs onnxruntime.*Python 3\.14"):
        encode_texts({"model": bert, "precision": "int8"})
