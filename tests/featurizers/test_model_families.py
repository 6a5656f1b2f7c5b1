"""Local models that need another precision, or that reason before they reply."""

import json
from pathlib import Path

import pyarrow as pa
import pytest

from nodelore import NodeloreError
from nodelore.featurizers.base import Corpus
from nodelore.featurizers.generative import LlmExplain
from nodelore.featurizers.sentence import SentenceEmbedder
from tests.featurizers.helpers import encode_texts


@pytest.mark.parametrize(
    ("model_type", "expected"),
    [("bert", "float16"), ("gemma3_text", "bfloat16"), ("glm4", "bfloat16"), ("t5", "bfloat16"), ("mt5", "bfloat16")],
)
def test_gpu_precision_depends_on_the_architecture(bert, empty_cache, model_type, expected):
    Path(bert, "config.json").write_text(json.dumps({"model_type": model_type}))
    corpus = Corpus(pa.array(["a"]), cache=empty_cache, device="cuda")
    embedders = [SentenceEmbedder(model=bert, precision=precision) for precision in ("auto", expected)]
    assert len({embedder.open_cache_entry(corpus, embedder.fit(corpus)).directory for embedder in embedders}) == 1


def test_t5_keeps_its_float32_layers_in_float16(transformer_factory, monkeypatch):
    import torch
    from transformers.models.t5.modeling_t5 import T5DenseActDense

    dtypes, forward = set(), T5DenseActDense.forward

    def record_dtypes(module, hidden):
        dtypes.add((module.wi.weight.dtype, module.wo.weight.dtype))
        return forward(module, hidden)

    monkeypatch.setattr(T5DenseActDense, "forward", record_dtypes)
    encode_texts({"model": transformer_factory("t5", d_ff=32, d_kv=8), "precision": "float16"}, ["a"])
    assert dtypes == {(torch.float16, torch.float32)}


@pytest.mark.parametrize("has_special_tags", [False, True])
def test_local_reasoning_is_removed_and_its_truncation_is_reported(transformer_factory, monkeypatch, has_special_tags):
    import torch
    from transformers import AutoTokenizer, GenerationMixin

    directory = transformer_factory("llama", "AutoModelForCausalLM")
    tokenizer = AutoTokenizer.from_pretrained(directory)
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=has_special_tags)
    tokenizer.chat_template = "{{ messages[0].content }} <think>\n"
    tokenizer.save_pretrained(directory)
    output_ids = torch.tensor([tokenizer.encode("a b c d </think> x", add_special_tokens=False)])

    def generate_output(model, input_ids, max_new_tokens, **_):
        return torch.cat([input_ids, output_ids[:, :max_new_tokens]], dim=1)

    def generate_replies(max_reply_tokens):
        featurizer, corpus = LlmExplain(model=directory, max_reply_tokens=max_reply_tokens), Corpus(pa.array(["a"]))
        return featurizer.generate_replies(corpus, featurizer.build_request(corpus)).texts.to_pylist()

    monkeypatch.setattr(GenerationMixin, "generate", generate_output)
    assert generate_replies(10) == ["x"]
    with pytest.raises(NodeloreError, match="truncated at 3 tokens during its reasoning"):
        generate_replies(3)
