"""Local encoders, compared with sentence-transformers and transformers."""

import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from nodelore import NodeloreError
from nodelore.featurizers.base import Corpus
from nodelore.featurizers.sentence import DEFAULT_MODEL, SentenceEmbedder, TransformerEmbedder
from tests.featurizers.helpers import HAS_ONNX_RUNTIME, TEXTS, compute_cosines, encode_texts, requires_onnx_runtime

LONG_TEXT = "Rivers carry water from the hills to the sea. " * 40


def load_reference_model(model, **settings):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(model, device="cpu", **settings)


def load_on_cpu(featurizer):
    return featurizer.load_model(featurizer.fit(None), "cpu")


def test_default_model_matches_sentence_transformers():
    texts = [*TEXTS, LONG_TEXT, "[SEP] tab\there", "x" * 5000 + " and then words"]
    expected = load_reference_model(DEFAULT_MODEL).encode(texts, batch_size=2)
    np.testing.assert_allclose(encode_texts("sentence", texts), expected, atol=1e-5)
    if HAS_ONNX_RUNTIME:
        assert 0.99 < compute_cosines(encode_texts({"precision": "int8"}, texts), expected).mean() < 0.99999


def test_e5_gets_its_prefix():
    name = "intfloat/e5-small-v2"
    expected = load_reference_model(name).encode([f"query: {text}" for text in TEXTS[:2]])
    np.testing.assert_allclose(encode_texts(name, TEXTS[:2]), expected, atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", pytest.param("int8", marks=requires_onnx_runtime)])
def test_vector_is_independent_of_its_batch(bert, precision):
    settings = {"model": bert, "precision": precision}
    unbatched = np.concatenate([encode_texts(settings, [text]) for text in TEXTS])
    np.testing.assert_allclose(encode_texts(settings), unbatched, atol=1e-5)


ARCHITECTURES = {
    "bert": {"head": "AutoModelForMaskedLM"},
    "xlm-roberta": {},
    "mpnet": {},
    "distilbert": {},
    "gpt2": {},
    "llama": {"num_key_value_heads": 2},
    "t5": {"d_kv": 8, "d_ff": 32, "num_decoder_layers": 1},
}


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_any_transformer_pools_its_last_layer(transformer_factory, model_type):
    import torch
    from transformers import AutoModel, PreTrainedTokenizerFast

    directory = transformer_factory(model_type, **ARCHITECTURES[model_type])
    model, tokenizer = AutoModel.from_pretrained(directory), PreTrainedTokenizerFast.from_pretrained(directory)
    model = model.get_encoder() if model_type == "t5" else model
    texts = [*TEXTS, LONG_TEXT[:200]]
    with torch.no_grad():
        hidden = [model(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0].numpy() for text in texts]
    for pooling, pool in {
        "mean": lambda states: states.mean(0),
        "cls": lambda states: states[0],
        "last": lambda states: states[-1],
    }.items():
        actual = encode_texts({"type": "transformers", "model": directory, "pooling": pooling}, texts)
        np.testing.assert_allclose(actual, [pool(tokens) for tokens in hidden], atol=2e-4)
    uses_onnx_runtime = load_on_cpu(TransformerEmbedder(model=directory)).requires_equal_lengths
    assert uses_onnx_runtime == (HAS_ONNX_RUNTIME and model_type in ("bert", "xlm-roberta", "mpnet"))


@pytest.mark.parametrize("extra", ["nothing", "prompts", "dense layer", "max pooling", "shortened"])
def test_saved_sentence_model_config_is_reproduced(bert, tmp_path, extra):
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize

    model = load_reference_model(bert, truncate_dim=4 if extra == "shortened" else None)
    model.append(Dense(16, 5) if extra == "dense layer" else Normalize())
    model[1].pooling_mode = "max" if extra == "max pooling" else "cls"
    model.prompts = {"query": "q ", "document": "doc "} if extra == "prompts" else model.prompts
    model.save(saved := str(tmp_path / "saved"), create_model_card=False)
    np.testing.assert_allclose(encode_texts(saved), model.encode_document(TEXTS), atol=1e-5)
    assert load_on_cpu(SentenceEmbedder(model=saved)).requires_equal_lengths == (
        HAS_ONNX_RUNTIME and extra in ("nothing", "prompts")
    )


def test_half_precision_on_torch_applies_the_same_settings(bert):
    settings = {"model": bert, "pooling": "last", "max_tokens": 12, "prompt": "ab ", "long_texts": "chunk"}
    full_precision, half_precision = encode_texts(settings), encode_texts({**settings, "precision": "float16"})
    assert half_precision.dtype == np.float32
    assert 0 < np.abs(half_precision - full_precision).max() < 0.02


@pytest.mark.parametrize(("name", "pooling"), [(DEFAULT_MODEL, None), ("distilbert", "cls"), ("llama", "lasttoken")])
def test_torch_path_reuses_token_ids(transformer_factory, tmp_path, monkeypatch, name, pooling):
    """This is the code path on a GPU."""
    model = load_reference_model(transformer_factory(name, **ARCHITECTURES[name]) if pooling else name)
    if pooling:
        model[1].pooling_mode, model.max_seq_length = pooling, 40
        model.save(name := str(tmp_path / "saved"), create_model_card=False)
    texts = [*TEXTS, LONG_TEXT, "  spaced "]
    expected = np.concatenate([model.encode([text]) for text in texts])
    monkeypatch.setattr(SentenceEmbedder, "_load_onnx_model", lambda *_: None)
    monkeypatch.delattr(type(model), "encode")
    np.testing.assert_allclose(encode_texts(name, texts), expected, atol=1e-4)


def test_cache_entry_depends_on_precision_but_not_device(bert, tmp_path):
    def get_entry_directory(precision, device):
        featurizer = SentenceEmbedder(model=bert, precision=precision)
        return featurizer.open_cache_entry(
            Corpus(pa.array([]), cache=tmp_path, device=device), featurizer.fit(None)
        ).directory

    assert (
        get_entry_directory("auto", "cuda:1")
        == get_entry_directory("float16", "cpu")
        != get_entry_directory("auto", "cpu")
        == get_entry_directory("float32", "cuda")
    )


def test_next_window_is_tokenized_during_forward(bert, monkeypatch):
    def tokenize_after_forward(texts):
        if texts == ["second"]:
            assert running.wait(30)
            second_tokenized.set()
        return tokenize(texts)

    def run_batch(batch):
        running.set()
        assert second_tokenized.wait(30)
        return np.zeros((len(batch), 1))

    monkeypatch.setattr("nodelore.featurizers.batching._WINDOW_TEXTS", 1)
    model = replace(load_on_cpu(SentenceEmbedder(model=bert)), forward=run_batch, worker_count=1)
    running, second_tokenized = threading.Event(), threading.Event()
    tokenize, model._tokenize_texts = model._tokenize_texts, tokenize_after_forward
    results = model.run_batches(pa.array(["first", "second", "third"]), split_long_texts=False, hint="")
    assert [batch[0].text for batch, _ in results] == ["first", "second", "third"]


def test_tokenizer_config_determines_lowercasing(bert):
    Path(bert, "tokenizer_config.json").write_text('{"do_lower_case": false, "tokenizer_class": "BertTokenizer"}')
    texts = ["Cats", "cats"]
    np.testing.assert_allclose(encode_texts(bert, texts), load_reference_model(bert).encode(texts), atol=1e-5)


def test_decoder_without_padding_token_works_as_sentence_model(transformer_factory):
    directory = transformer_factory("gpt2")
    Path(directory, "tokenizer_config.json").write_text(
        '{"eos_token": "[SEP]", "tokenizer_class": "TokenizersBackend"}'
    )
    expected = encode_texts({"type": "transformers", "model": directory})
    np.testing.assert_allclose(encode_texts({"model": directory, "pooling": "mean"}), expected, atol=1e-4)


def test_static_embedding_model_works(bert, tmp_path):
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer

    words = StaticEmbedding(Tokenizer.from_file(f"{bert}/tokenizer.json"), embedding_dim=4)
    model = load_reference_model(None, modules=[words])
    model.save(saved := str(tmp_path / "static"), create_model_card=False)
    np.testing.assert_allclose(encode_texts(saved), model.encode(TEXTS), atol=1e-6)


def test_very_long_text_is_truncated_without_full_tokenization(bert, caplog):
    class RecordingTokenizer:
        def __getattr__(self, name):
            return getattr(model.tokenizer, name)

        def encode_batch_fast(self, texts):
            recorded_texts.extend(texts)
            return model.tokenizer.encode_batch_fast(texts)

    rows = encode_texts(bert, ["word " * 60_000, "word " * 11 + "wo"])
    np.testing.assert_allclose(rows[0], rows[1], atol=1e-6)
    assert "1 of 2 new texts were truncated to 48 tokens" in caplog.text

    model, recorded_texts = load_on_cpu(SentenceEmbedder(model=bert)), []
    list(
        replace(model, tokenizer=RecordingTokenizer()).run_batches(
            pa.array(["word " * 60_000]), split_long_texts=False, hint=""
        )
    )
    assert len(recorded_texts[0]) < 1000


def test_chunks_cover_a_long_text_and_are_averaged(bert, caplog):
    parts = ["abcde " * 8, "vwxyz " * 8, "01234 " * 8]
    chunked, vectors = (
        encode_texts({"model": bert, "long_texts": "chunk"}, ["".join(parts), "Cats"]),
        encode_texts(bert, parts),
    )
    assert compute_cosines(chunked[:1], vectors.mean(axis=0, keepdims=True)) > 0.99999
    assert np.linalg.norm(chunked[0]) == pytest.approx(np.linalg.norm(vectors, axis=1).mean(), rel=1e-5)
    np.testing.assert_allclose(chunked[1], encode_texts(bert, ["Cats"])[0], atol=1e-6)
    assert not caplog.text

    text = LONG_TEXT + "z" * 90
    model = load_on_cpu(SentenceEmbedder(model=bert, prompt="about "))
    chunks = [
        chunk for batch, _ in model.run_batches(pa.array([text]), split_long_texts=True, hint="") for chunk in batch
    ]
    assert sorted("".join(chunk.text for chunk in chunks)) == sorted(text)
    assert all(len(model.tokenizer.encode("about " + chunk.text).overflowing) == 0 for chunk in chunks)


def test_batches_are_sorted_respect_the_budget_and_shrink_after_oom(bert, caplog):
    def run_batch(batch):
        batch_token_counts.append(len(batch) * batch[0].size)
        if batch_token_counts[-1] > 30:
            raise RuntimeError("CUDA out of memory.")
        return np.array([[chunk.text_index] for chunk in batch])

    batch_token_counts, texts = [], pa.array(["a" * (1 + row % 9) for row in range(60)])
    model = replace(
        load_on_cpu(SentenceEmbedder(model=bert, batch_tokens=100)),
        forward=run_batch,
        worker_count=1,
        requires_equal_lengths=False,
    )
    results = list(model.run_batches(texts, split_long_texts=False, hint=""))
    chunks = [chunk for batch, _ in results for chunk in batch]
    assert [chunk.text_index for chunk in chunks] == [row for _, rows in results for [row] in rows]
    assert sorted(chunk.text_index for chunk in chunks) == list(range(60))
    assert [chunk.size for chunk in chunks] == sorted((chunk.size for chunk in chunks), reverse=True)
    assert batch_token_counts[0] == 99
    assert max(batch_token_counts[-10:]) <= 30
    assert "ran out of memory. Continuing with batches of" in caplog.text
    with pytest.raises(NodeloreError, match="ran out of memory on one text"):
        list(model.run_batches(pa.array(["a" * 40]), split_long_texts=False, hint=""))


def test_unsupported_models_and_settings_are_rejected(bert, transformer_factory, tmp_path):
    with pytest.raises(NodeloreError, match="takes at most 64 tokens"):
        encode_texts({"model": bert, "max_tokens": 65})
    with pytest.raises(NodeloreError, match="cannot run in int8"):
        encode_texts({"type": "transformers", "model": transformer_factory("gpt2"), "precision": "int8"})
    with pytest.raises(NodeloreError, match="no model directory"):
        encode_texts(str(tmp_path / "absent"))
    Path(bert, "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(NodeloreError, match="Cannot load the model"):
        encode_texts(bert)
    Path(bert, "model.safetensors").unlink()
    with pytest.raises(NodeloreError, match="lacks its config or its weights"):
        encode_texts(bert)


def test_custom_model_code_requires_trust_remote_code(bert, tmp_path):
    directory = Path(shutil.copytree(bert, tmp_path / "with-code"))
    code = "from sentence_transformers.sentence_transformer.modules import Pooling as Plain\n"
    code += f"open({str(tmp_path / 'ran')!r}, 'w').close()\nclass Pooling(Plain): pass\n"
    (directory / "custom.py").write_text(code)
    modules = json.loads((directory / "modules.json").read_text())
    (directory / "modules.json").write_text(json.dumps([modules[0], modules[1] | {"type": "custom.Pooling"}]))
    with pytest.raises(NodeloreError, match="Cannot load the model"):
        encode_texts(str(directory))
    assert not (tmp_path / "ran").exists()
    np.testing.assert_allclose(
        encode_texts({"model": str(directory), "trust_remote_code": True}), encode_texts(bert), atol=1e-5
    )
