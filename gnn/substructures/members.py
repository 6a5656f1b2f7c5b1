"""Least-squares models of a graph's targets from its bag. Each also predicts its training graphs out of sample."""

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array

from nodelore.gnn.ensemble.boosted_trees import BoostedTrees, TreeExamples
from nodelore.gnn.substructures.bag import Arrays, Bags

_LINEAR_COLUMNS, _RBF_COLUMNS, _BOOSTED_COLUMNS = 1024, 64, 1024
_MAX_KERNEL_REFERENCES = 3500
_MIN_MAX_WEIGHT = 0.5
_PENALTIES = np.logspace(-3, 2, 11)
"""The candidate ridge penalties, relative to the mean squared norm of an example."""
_CHUNK_ROWS = 4096
_MAX_TREE_SAMPLES, _MAX_TREE_VALUES = 10_000, 20_000
_FOLD_COUNT = 4
_BOOSTING_PARAMETERS = {"learning_rate": 0.06, "feature_fraction": 0.3, "extra_trees": True, "bagging_freq": 0}


class MemberInputs(NamedTuple):
    """`dense` is float32 [graphs, columns]: the scaled descriptors of `bags`, then the logs of its leading counts."""

    bags: Bags
    dense: np.ndarray

    def get_columns(self, count_columns: int) -> np.ndarray:
        """Return the descriptors and the first `count_columns` counts of `dense`."""
        return self.dense[:, : self.bags.descriptors.shape[1] + count_columns]

    def select_rows(self, rows: np.ndarray | slice) -> "MemberInputs":
        """Return the inputs of the graphs `rows`."""
        return MemberInputs(self.bags.select_rows(rows), self.dense[rows])


class Member(NamedTuple):
    """A model whose state is a mapping of arrays.

    Attributes:
        fit: Takes the inputs and centred targets [graphs, outputs]. Returns the state, and out-of-sample predictions.
        load: Takes the state, and returns the function from inputs to predictions [graphs, outputs].
    """

    fit: Callable[[MemberInputs, np.ndarray], tuple[Arrays, np.ndarray]]
    load: Callable[[Arrays], Callable[[MemberInputs], np.ndarray]]


def iter_chunks(row_count: int) -> Iterator[slice]:
    """Split `row_count` rows into ranges that bound the size of temporary matrices."""
    return (slice(start, start + _CHUNK_ROWS) for start in range(0, row_count, _CHUNK_ROWS))


def _fit_linear(inputs: MemberInputs, targets: np.ndarray) -> tuple[Arrays, np.ndarray]:
    """Fit ridge regression, with the penalty of the lowest leave-one-out error."""
    features = inputs.get_columns(_LINEAR_COLUMNS)
    centre, chunks = features.mean(axis=0, dtype=np.float64), list(iter_chunks(len(features)))
    covariance = sum((block := features[rows] - centre).T @ block for rows in chunks)
    eigenvalues, basis = np.linalg.eigh(covariance)
    scale = max(eigenvalues.sum() / len(features), 1e-9)
    inverses = 1 / (eigenvalues.clip(0)[:, None] + scale * _PENALTIES)
    moments = basis.T @ sum((features[rows] - centre).T @ targets[rows] for rows in chunks)
    errors = np.empty((len(_PENALTIES), *targets.shape), np.float32)
    for rows in chunks:
        rotated = (features[rows] - centre) @ basis
        leverages = np.minimum(np.square(rotated) @ inverses + 1 / len(features), 1 - 1e-6)
        for index, inverse in enumerate(inverses.T):
            errors[index, rows] = (targets[rows] - rotated @ (inverse[:, None] * moments)) / (1 - leverages[:, [index]])
    best = np.square(errors).mean(axis=(1, 2)).argmin()
    return {"centre": centre, "weights": basis @ (inverses[:, [best]] * moments)}, targets - errors[best]


def _load_linear(state: Arrays) -> Callable[[MemberInputs], np.ndarray]:
    return lambda inputs: (inputs.get_columns(_LINEAR_COLUMNS) - state["centre"]) @ state["weights"]


def _fit_kernel(inputs: MemberInputs, targets: np.ndarray) -> tuple[Arrays, np.ndarray]:
    """Fit kernel ridge regression on a sample, with the penalty of the lowest leave-one-out error."""
    order = np.random.default_rng(0).permutation(len(targets))
    sample, others = order[:_MAX_KERNEL_REFERENCES], order[_MAX_KERNEL_REFERENCES:]
    references = inputs.select_rows(sample)
    counts, points = references.bags.counts, np.ascontiguousarray(references.get_columns(_RBF_COLUMNS))
    state = {"data": counts.data, "indices": counts.indices, "indptr": counts.indptr, "shape": np.array(counts.shape)}
    state |= {"totals": references.bags.totals, "points": points}
    kernel = _compute_kernel(state, references)
    np.fill_diagonal(kernel, 1 + _MIN_MAX_WEIGHT)  # A graph also shares its out-of-vocabulary subtrees with itself.
    eigenvalues, basis = (tensor.numpy() for tensor in torch.linalg.eigh(torch.from_numpy(kernel)))
    inverses = 1 / (eigenvalues.clip(0)[:, None] + (1 + _MIN_MAX_WEIGHT) * _PENALTIES).astype(np.float32)
    rotated, diagonals = basis.T @ targets[sample], np.square(basis) @ inverses
    weights = np.stack([basis @ (inverse[:, None] * rotated) for inverse in inverses.T])
    errors = weights / diagonals.T[:, :, None]
    state["weights"] = weights[best := np.square(errors).mean(axis=(1, 2)).argmin()]
    predictions = np.empty_like(targets)
    predictions[sample] = targets[sample] - errors[best]
    for rows in iter_chunks(len(others)):
        predictions[others[rows]] = _load_kernel(state)(inputs.select_rows(others[rows]))
    return state, predictions


def _compute_kernel(state: Arrays, inputs: MemberInputs) -> np.ndarray:
    """Add the min-max (Tanimoto) similarity of the counts to a Gaussian kernel on the leading dense columns."""
    from nodelore.gnn.substructures.intersection import intersect_counts

    counts = csr_array((state["data"], state["indices"], state["indptr"]), (len(state["totals"]), state["shape"][1]))
    counts.check_format(full_check=True)  # The numba kernel does not check the bounds of a saved run's indices.
    if counts.shape[1] != inputs.bags.counts.shape[1]:
        raise ValueError(f"the kernel has {counts.shape[1]} columns, and the bags {inputs.bags.counts.shape[1]}")
    kernel = intersect_counts(inputs.bags.counts, counts)
    kernel *= _MIN_MAX_WEIGHT / (inputs.bags.totals[:, None] + state["totals"] - kernel)
    points, queries = torch.tensor(state["points"]).double(), torch.tensor(inputs.get_columns(_RBF_COLUMNS)).double()
    bandwidth = max(4 * float(points.var(0, correction=0).sum()), 1e-9)
    kernel += torch.cdist(queries, points).square_().div_(-bandwidth).exp_().numpy()
    return kernel


def _load_kernel(state: Arrays) -> Callable[[MemberInputs], np.ndarray]:
    return lambda inputs: _compute_kernel(state, inputs) @ state["weights"].astype(np.float64)


def _fit_forest(inputs: MemberInputs, targets: np.ndarray) -> tuple[Arrays, np.ndarray]:
    """Fit a random forest, and flatten its trees into arrays, in which a leaf is its own child."""
    from sklearn.ensemble import RandomForestRegressor

    sample_size = min(len(targets), _MAX_TREE_SAMPLES)
    forest = RandomForestRegressor(
        300 if len(targets) <= _MAX_TREE_SAMPLES else 150,
        max_features="sqrt",
        min_samples_leaf=-(-sample_size * targets.shape[1] // _MAX_TREE_VALUES),
        max_samples=sample_size,
        oob_score=True,
        n_jobs=torch.get_num_threads(),
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore"):  # scikit-learn warns about a single column, and about tiny samples.
        forest.fit(inputs.dense, targets)
    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = [
        root + np.where(tree.feature < 0, np.arange(tree.node_count), [tree.children_left, tree.children_right])
        for root, tree in zip(roots, trees, strict=True)
    ]
    state = {
        "roots": roots,
        "children": np.hstack(children, dtype=np.int32, casting="same_kind"),
        "columns": np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
        "thresholds": np.concatenate([tree.threshold for tree in trees], dtype=np.float32),
        "values": np.concatenate([tree.value[:, :, 0] for tree in trees], dtype=np.float32),
    }
    return state, forest.oob_prediction_.reshape(targets.shape)


def _load_forest(state: Arrays) -> Callable[[MemberInputs], np.ndarray]:
    def predict_targets(inputs: MemberInputs) -> np.ndarray:
        tree_count, row_count = len(state["roots"]), len(inputs.dense)
        nodes, active = state["roots"].repeat(row_count), np.arange(tree_count * row_count)
        while len(active):
            parents = nodes[active]
            is_right = inputs.dense[active % row_count, state["columns"][parents]] > state["thresholds"][parents]
            nodes[active] = children = state["children"][is_right.view(np.int8), parents]
            active = active[children > parents]
        return np.divide(sum(state["values"][leaves] for leaves in nodes.reshape(tree_count, row_count)), tree_count)

    return predict_targets


def _fit_boosted_trees(inputs: MemberInputs, targets: np.ndarray) -> tuple[Arrays, np.ndarray]:
    """Fit one model per fold and output. The folds' mean predicts new graphs."""
    features, state, predictions = inputs.get_columns(_BOOSTED_COLUMNS), {}, np.empty_like(targets)
    fold_count = _FOLD_COUNT if len(targets) <= _MAX_TREE_SAMPLES else 2
    folds = np.random.default_rng(0).permutation(len(targets)) % fold_count
    leaf_count = int(np.clip(len(targets) // 100, 12, 63))
    parameters = _BOOSTING_PARAMETERS | {"num_leaves": leaf_count, "min_data_in_leaf": 5}
    for fold in range(fold_count):
        train, held_out = features[folds != fold], features[folds == fold]
        for output, values in enumerate(targets.T):
            examples = TreeExamples(train, values[folds != fold]), TreeExamples(held_out, values[folds == fold])
            trees = BoostedTrees.fit("regression", *examples, max_rounds=500, parameters=parameters)
            state[f"{output}-{fold}"] = trees.to_tensor().numpy()
            predictions[folds == fold, output] = trees.predict_outputs(held_out)[:, 0]
    return state, predictions


def _load_boosted_trees(state: Arrays) -> Callable[[MemberInputs], np.ndarray]:
    models: dict[int, list[BoostedTrees]] = {}
    for key in sorted(state):
        models.setdefault(int(key.split("-")[0]), []).append(BoostedTrees.from_tensor(torch.from_numpy(state[key])))

    def predict_targets(inputs: MemberInputs) -> np.ndarray:
        features = np.ascontiguousarray(inputs.get_columns(_BOOSTED_COLUMNS))
        return np.hstack(
            [np.mean([t.predict_outputs(features) for t in models[key]], axis=0) for key in sorted(models)]
        )

    return predict_targets


MEMBERS = {
    "linear": Member(_fit_linear, _load_linear),
    "kernel": Member(_fit_kernel, _load_kernel),
    "forest": Member(_fit_forest, _load_forest),
    "trees": Member(_fit_boosted_trees, _load_boosted_trees),
}
"""By name, which is a part of the keys of a saved run's state."""
