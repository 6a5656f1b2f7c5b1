"""The script that an expert would write for a graph with columns: LightGBM on neighbourhood aggregates."""

import lightgbm
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from nodelore.pipeline.graph import SplitRole, TextGraph

_FOLD_COUNT = 10


def predict_with_script(graph: TextGraph, columns: pd.DataFrame, use_labels: bool) -> np.ndarray:
    """Return a number or the class probabilities for each node of `graph`, from its first split.

    Args:
        graph: Gives the edges, the labels and the split.
        columns: One row per node. The features are these, the degree, the neighbours' means, minima and maxima, and
            the two-hop means.
        use_labels: Add the out-of-fold means of the training labels at one and two hops.
    """
    labels = graph.labels
    assert labels
    arcs = csr_array((np.ones(graph.num_edges), (graph.sources, graph.targets)), shape=(graph.num_nodes,) * 2)
    adjacency = (arcs + arcs.T > 0).astype(np.float64)
    own = pd.get_dummies(columns).to_numpy(np.float64)
    rows, neighbours = adjacency.nonzero()
    extrema = pd.DataFrame(own[neighbours]).groupby(rows).agg(["min", "max"]).reindex(range(graph.num_nodes))
    means = _compute_means(adjacency, own)
    features = [own, adjacency.sum(axis=1), means, extrema.to_numpy(), _compute_means(adjacency, means)]
    train, validation = (labels.select_rows(0, role) for role in (SplitRole.TRAIN, SplitRole.VAL))
    y_true = labels.values if labels.is_numeric else labels.codes
    if use_labels:
        targets = y_true[:, None] if labels.is_numeric else np.eye(len(labels.classes))[y_true]
        features.append(_compute_label_means(adjacency, targets, train))
    x = np.column_stack(features)
    model_type = lightgbm.LGBMRegressor if labels.is_numeric else lightgbm.LGBMClassifier
    model = model_type(
        n_estimators=2000,
        learning_rate=0.03,
        colsample_bytree=0.8,
        subsample=0.8,
        subsample_freq=1,
        early_stopping_round=100,
        n_jobs=1,
        verbosity=-1,
    ).fit(x[train], y_true[train], eval_X=x[validation], eval_y=y_true[validation])
    return model.predict(x) if labels.is_numeric else model.predict_proba(x)


def _compute_means(adjacency: csr_array, values: np.ndarray) -> np.ndarray:
    counts = adjacency @ ~np.isnan(values)
    return adjacency @ np.nan_to_num(values) / np.where(counts > 0, counts, np.nan)


def _compute_label_means(adjacency: csr_array, targets: np.ndarray, train: np.ndarray) -> np.ndarray:
    folds, features = np.full(len(targets), -1), np.zeros((len(targets), 2 * targets.shape[1]))
    folds[train] = np.arange(len(train)) % _FOLD_COUNT
    for fold in range(-1, _FOLD_COUNT):
        means = _compute_means(adjacency, np.where(((folds >= 0) & (folds != fold))[:, None], targets, np.nan))
        features[folds == fold] = np.hstack([means, _compute_means(adjacency, means)])[folds == fold]
    return features
