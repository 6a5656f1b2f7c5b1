import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from nodelore import NodeloreError
from nodelore.featurizers import terms
from nodelore.featurizers.base import Corpus
from nodelore.featurizers.sparse_text import Tfidf
from tests.featurizers.helpers import build_graph, encode_texts, list_active_features

words = st.sampled_from(["the", "Cat", "cat,", "dog", "(a)", "café", "x-ray", "42", "Ünï"])
corpora = st.lists(st.lists(words, min_size=2, max_size=8).map(" ".join), min_size=1, max_size=8)
TOKEN_PATTERN = r"\w+"


@given(corpora, st.sampled_from([(1, 1), (1, 2), (2, 2)]), st.booleans())
def test_tfidf_matches_scikit_learn(texts, ngrams, sublinear):
    expected = TfidfVectorizer(token_pattern=TOKEN_PATTERN, ngram_range=ngrams, sublinear_tf=sublinear).fit_transform(
        texts
    )
    actual = encode_texts({"type": "tfidf", "min_df": 1, "ngrams": ngrams, "sublinear_tf": sublinear}, texts)
    np.testing.assert_allclose(actual, expected.toarray(), atol=1e-6)


@given(corpora, st.booleans())
def test_bag_of_words_matches_scikit_learn(texts, binary):
    expected = CountVectorizer(token_pattern=TOKEN_PATTERN, binary=binary).fit_transform(texts).toarray()
    np.testing.assert_array_equal(encode_texts({"type": "bow", "min_df": 1, "binary": binary}, texts), expected)


@given(corpora)
def test_character_ngrams_match_scikit_learn(texts):
    expected = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True).fit_transform(texts)
    np.testing.assert_allclose(encode_texts({"type": "char-ngrams", "min_df": 1}, texts), expected.toarray(), atol=1e-6)


def test_words_are_tokenized_in_any_script():
    graph = build_graph(["图网络", "हिन्दी भाषा", "\uff27raph Привет"])
    assert list_active_features(graph, {"type": "bow", "ngrams": 2}) == [
        {"图", "网", "络", "图 网", "网 络"},
        {"हिन्दी", "भाषा", "हिन्दी भाषा"},
        {"graph", "привет", "graph привет"},
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"the", "cat"}),
        ({"min_df": 1}, {"the", "cat", "sat"}),
        ({"max_features": 1}, {"the"}),
        ({"stop_words": "english"}, {"cat"}),
        ({"stop_words": ["Cat"]}, {"the"}),
    ],
)
def test_settings_restrict_the_vocabulary(settings, expected):
    assert (
        list_active_features(build_graph(["the cat sat", "the cat", "the end"]), {"type": "bow", **settings})[0]
        == expected
    )


def test_new_texts_use_fitted_columns_and_weights():
    state, fitted = Tfidf().fit_transform(Corpus(pa.array(["a b", "a b", "a"])))
    new = Tfidf().transform(Corpus(pa.array(["unseen b a", "unseen"])), state)
    np.testing.assert_allclose(new.toarray(), [fitted.toarray()[0], [0, 0]])


def test_hashed_row_is_independent_of_the_corpus():
    hashing = {"type": "hashing", "dimension": 64}
    rows = encode_texts(hashing, ["other words", "a cat, a dog", ""])
    np.testing.assert_array_equal(rows[1], encode_texts(hashing, ["A dog a cat"])[0])
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), [1, 1, 0], atol=1e-6)


def test_combining_accents_are_normalized():
    assert list_active_features(build_graph(["cafe\u0301", "caf\u00e9"]), "bow") == [{"caf\u00e9"}] * 2


def test_texts_without_words_are_rejected():
    with pytest.raises(NodeloreError, match="tfidf found no terms"):
        encode_texts("tfidf", ["", "?!"])


@given(corpora, st.sampled_from(["tfidf", "char-ngrams", "hashing", {"type": "bow", "ngrams": 2, "max_features": 3}]))
def test_rows_are_independent_of_batch_size(texts, settings):
    expected = encode_texts(settings, ["", *texts])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(terms, "_BATCH_BYTES", 20)
        np.testing.assert_array_equal(encode_texts(settings, ["", *texts]), expected)
