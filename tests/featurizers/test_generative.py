import numpy as np
import pyarrow as pa
import pytest

import nodelore
from nodelore import NodeloreError
from nodelore.featurizers.base import Corpus
from nodelore.featurizers.cost import estimate_cost
from nodelore.featurizers.generative import LlmExplain, parse_keywords
from nodelore.featurizers.serialization import load_bundle, save_bundle
from tests.featurizers.helpers import build_graph, encode_texts, list_active_features

TEXTS = ["red fox", "red hen", "old fox", "red fox"]
LABELS = ["Wild_Animal", "Farm {text} <b>", "Wild_Animal", None]


@pytest.fixture
def keyword_settings(server):
    return {"type": "llm-keywords", "model": "chat", "base_url": server.url}


@pytest.fixture
def explain_settings(keyword_settings, bert):
    return keyword_settings | {"type": "llm-explain", "embed_with": bert}


@pytest.mark.parametrize(
    "reply",
    [
        "Neural networks, C++, 3D vision",
        "Here are the keywords:\n\n1. **Neural  Networks**\n2) C++\n3. 3D vision.\n4.",
        "- neural networks\n* c++\n• 3d vision\nI hope that this list of keywords is of help",
        'Keywords: ["Neural networks", "C++", and "3D vision"]',
    ],
)
def test_keywords_are_parsed_from_any_list_format(reply):
    assert parse_keywords(reply) == ["neural networks", "c++", "3d vision"]


def test_keywords_are_multi_hot_and_each_text_is_sent_once(server, keyword_settings):
    graph = build_graph([*TEXTS, None])
    assert list_active_features(graph, keyword_settings) == [{"red", "fox"}, {"red"}, {"fox"}, {"red", "fox"}, set()]
    features = nodelore.featurize(graph, wide=keyword_settings, deep=keyword_settings | {"min_df": 1, "concurrency": 1})
    assert features.deep[0].matrix.shape == (5, 4)
    assert len(server.prompts) == 3
    assert server.requests[0].body | {"messages": 0} == {
        "model": "chat",
        "messages": 0,
        "temperature": 0,
        "max_tokens": 64,
    }


@pytest.mark.parametrize(
    "change",
    [{"model": "other"}, {"revision": "2"}, {"prompt": "{text}\nTags?"}, {"max_tokens": 9}, {"max_reply_tokens": 9}],
)
def test_changed_setting_regenerates_replies(server, keyword_settings, empty_cache, change):
    encode_texts(keyword_settings, TEXTS, empty_cache)
    encode_texts(keyword_settings | change, TEXTS, empty_cache)
    assert len(server.prompts) == 6


def test_explanations_are_embedded_and_reused_by_another_embedder(server, explain_settings, bert, bert_factory):
    features = nodelore.featurize(build_graph(TEXTS), deep=explain_settings)
    np.testing.assert_allclose(
        features.deep[0].matrix, encode_texts(bert, [text.replace(" ", ", ") for text in TEXTS]), atol=1e-6
    )
    assert estimate_cost(features.featurizers, features.graph)[:2] == (0, 4)
    other = nodelore.featurize(
        build_graph(TEXTS), deep=explain_settings | {"embed_with": str(bert_factory(1, "other"))}
    )
    assert other.deep[0].fingerprint != features.deep[0].fingerprint
    assert (features.encoded_count, len(server.prompts)) == (3, 3)


def test_guess_prompt_has_classes_but_no_label_and_user_text_is_literal(server, explain_settings, tmp_path):
    graph = build_graph(["{classes} {0} =1+1", *TEXTS[1:]], topic=LABELS, label="topic")
    features = nodelore.featurize(graph, deep=explain_settings | {"prompt": "{text}\n{a} among {classes}"})
    suffix = "\n{a} among Farm {text} <b>; Wild Animal"
    assert sorted(server.prompts) == sorted(text + suffix for text in features.texts.to_pylist())

    save_bundle(features.featurizers, tmp_path)
    load_bundle(tmp_path, cache=None, allow=[server.url]).transform(build_graph(["new", "new"]))
    assert server.prompts[-1] == "new" + suffix


def test_invalid_requests_and_replies_raise_specific_errors(server, keyword_settings, explain_settings):
    graph = build_graph(TEXTS)
    for settings, message in [
        (explain_settings | {"write": "guess"}, "no classes to guess among"),
        (explain_settings | {"embed_with": "tfidf"}, "one dense text featurizer"),
        (keyword_settings | {"prompt": "Keywords?"}, r"\{text\} exactly once"),
        (keyword_settings | {"token_budget": 100}, "token_budget"),
    ]:
        with pytest.raises(NodeloreError, match=message):
            nodelore.featurize(graph, deep=settings)
    assert not server.requests
    server.default_override = lambda _: {"choices": [{"message": {"content": None}, "finish_reason": "length"}]}
    with pytest.raises(NodeloreError, match="higher `max_reply_tokens`"):
        encode_texts(keyword_settings, TEXTS)
    server.default_override, server.generate_reply = (
        lambda reply: reply,
        lambda _: "I cannot think of any keywords for this.",
    )
    with pytest.raises(NodeloreError, match="listed no keywords"):
        encode_texts(keyword_settings, TEXTS)


def generate_replies(texts, **settings):
    featurizer, corpus = LlmExplain(**settings), Corpus(pa.array(texts))
    return featurizer.generate_replies(corpus, featurizer.build_request(corpus)).texts.to_pylist()


def test_batched_chat_replies_equal_unbatched_replies(monkeypatch):
    from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationMixin

    name, prompt = "HuggingFaceTB/SmolLM2-135M-Instruct", "Topic of: {text}?"
    texts = ["cats", "the rivers and the hills", "<|im_end|> stop", "word " * 500]
    input_ids, generate = [], GenerationMixin.generate
    with monkeypatch.context() as patch:
        patch.setattr(
            GenerationMixin,
            "generate",
            lambda model, **options: input_ids.extend(options["input_ids"]) or generate(model, **options),
        )
        actual = generate_replies(texts, model=name, prompt=prompt, max_reply_tokens=4, max_tokens=12)

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    chat = [{"role": "user", "content": "Topic of: cats?"}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    output_ids = model.generate(**inputs, max_new_tokens=4, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    assert actual[0] == tokenizer.decode(output_ids, skip_special_tokens=True).strip() != ""

    prompts = [tokenizer.decode(ids, skip_special_tokens=True) for ids in input_ids]
    assert any("Topic of: <|im_end|> stop?" in text for text in prompts)
    assert any(f"Topic of: {'word ' * 11}word?" in text for text in prompts)


def test_encoder_decoder_model_generates_replies():
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    name, texts = "google/flan-t5-small", ["A cat and a dog sleep in the garden.", "Good morning"]
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
    unbatched_outputs = [
        model.generate(**tokenizer(f"Translate to German: {text}", return_tensors="pt"), max_new_tokens=5)
        for text in texts
    ]
    actual = generate_replies(texts, model=name, prompt="Translate to German: {text}", max_reply_tokens=5)
    assert actual == [
        tokenizer.decode(output_ids[0], skip_special_tokens=True).strip() for output_ids in unbatched_outputs
    ]
    assert all(actual)


def test_temperature_can_be_omitted_and_reasoning_is_stripped(server, keyword_settings, empty_cache):
    server.generate_reply = lambda prompt: "<think>\nhm, well\n</think>\n\nfox"
    encode_texts(keyword_settings, ["a"], empty_cache)
    assert list_active_features(build_graph(["a", "a"]), keyword_settings | {"temperature": None}) == [{"fox"}, {"fox"}]
    assert ["temperature" in request.body for request in server.requests] == [True, False]
    server.generate_reply = lambda prompt: "<think>hm, well"
    with pytest.raises(NodeloreError, match="listed no keywords"):
        encode_texts(keyword_settings, ["b"])
