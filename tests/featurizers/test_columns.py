"""Categorical, crossed, numeric and vector columns, and control features."""

import numpy as np
import pytest
from scipy.sparse import issparse

import nodelore
from nodelore import NodeloreError
from nodelore.featurizers.export import to_dense
from tests.featurizers.helpers import build_graph, list_active_features


@pytest.fixture
def people_graph():
    return build_graph(
        name=["Ann Lee", "Bo Lee", "Cy", "Di", "Ed"],
        job=["cook", "cook", "pilot", "pilot", None],
        tags=[["a", "b"], ["b"], [], None, ["a", "a"]],
        age=[20, 30, 40, 50, None],
    )


def compute_deep_matrix(graph, settings):
    return nodelore.featurize(graph, wide=None, deep=settings).deep[0].matrix


def test_categories_lists_and_bins_become_columns(people_graph):
    assert list_active_features(people_graph, {"type": "categorical", "bins": 2}) == [
        {"job=cook", "tags=a", "tags=b", "age=..40"},
        {"job=cook", "tags=b", "age=..40"},
        {"job=pilot", "age=40.."},
        {"job=pilot", "age=40.."},
        {"tags=a"},
    ]


def test_cross_has_each_combination(people_graph):
    assert list_active_features(people_graph, {"type": "cross", "columns": ["job", "tags", "age"], "min_df": 1}) == [
        {"job=cook & tags=a & age=20", "job=cook & tags=b & age=20"},
        {"job=cook & tags=b & age=30"},
        set(),
        set(),
        set(),
    ]


def test_words_can_be_crossed_and_rare_combinations_are_dropped(people_graph):
    rows = list_active_features(people_graph, {"type": "cross", "columns": ["job"], "words": ["name"]})
    assert rows == [{"job=cook & name has lee"}] * 2 + [set()] * 3


def test_new_nodes_use_fitted_categories_and_scales(people_graph):
    wide, numeric = {"type": "categorical", "columns": ["job", "age"], "bins": 2}, "numeric"
    fitted = nodelore.featurize(people_graph, wide=wide, deep=numeric)
    new = fitted.featurizers.transform(build_graph(job=["poet", "cook"], age=[99.5, 20]))
    assert fitted.featurizers.get_feature_names("wide") == [["age=..40", "age=40..", "job=cook", "job=pilot"]]
    assert to_dense(new.wide[0].matrix).tolist() == [[0, 1, 0, 0], [1, 0, 1, 0]]
    assert new.deep[0].matrix[1] == fitted.deep[0].matrix[0]


def test_numbers_are_standardized_except_flags_and_nulls_become_the_mean():
    matrix = compute_deep_matrix(
        build_graph(size=[1.0, 3.0, None, float("inf")], same=[7, 7, 7, 7], flag=[0, 0, 0, 1]), "numeric"
    )
    assert matrix.tolist() == [[-1, 0, 0], [1, 0, 0], [0, 0, 0], [0, 0, 1]]


def test_vectors_are_the_default_without_text_and_stay_sparse():
    features = nodelore.featurize(build_graph(features=[[0.0] * 7 + [2.0], None, [3.0] + [0.0] * 7]))
    assert issparse(features.deep[0].matrix)
    assert to_dense(features.wide[0].matrix).sum(axis=1).tolist() == [2, 0, 3]
    normalized = compute_deep_matrix(
        build_graph(features=[[3.0, 4.0], [1.0, 0.0]]), {"type": "column", "normalize": "l2"}
    )
    np.testing.assert_allclose(normalized, [[0.6, 0.8], [1, 0]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "categorical", "columns": ["jb"]}, 'no node attribute "jb".*Did you mean "job"'),
        ({"type": "cross", "columns": ["job"]}, "two or more"),
        ({"type": "cross", "columns": ["job", "id"]}, "id, label and split cannot be features"),
        ({"type": "numeric", "columns": ["job"]}, '"job" is not numeric'),
        ({"type": "column", "name": "age"}, "not lists of numbers"),
    ],
)
def test_invalid_columns_are_rejected(people_graph, settings, message):
    with pytest.raises(NodeloreError, match=message):
        compute_deep_matrix(people_graph, settings)


def test_vector_with_nan_reports_its_node():
    with pytest.raises(NodeloreError, match='node "n1" contains a null, NaN or infinity'):
        compute_deep_matrix(build_graph(features=[[1.0, 2.0], [float("nan"), 1.0]]), "column")


@pytest.mark.parametrize("control", ["random-binary", "random-dense", "learnable", "one-hot"])
def test_control_row_depends_only_on_node_id(control):
    first = nodelore.featurize(build_graph(["x", "x", "z"]), wide=None, deep=control)
    second = to_dense(compute_deep_matrix(build_graph(["p", "q", "r"], id=["n2", "n1", "n0"]), control))
    np.testing.assert_array_equal(to_dense(first.deep[0].matrix), second[::-1])
    assert (second[0] != second[1]).any()
    assert first.deep[0].trainable == (control == "learnable")
