"""Generated graphs with columns. No default was chosen on them."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.spatial import KDTree

type Tables = tuple[pd.DataFrame, pd.DataFrame]
"""The nodes, with `id` and `label`, and the edges."""

_NODE_COUNT = 4000


def generate_payments(rng: np.random.Generator) -> Tables:
    """A rare flag that depends on an account's age, its country, its largest receipt and its ring."""
    rings = rng.integers(200, size=_NODE_COUNT)
    sources = rng.integers(_NODE_COUNT, size=6 * _NODE_COUNT)
    targets = rng.zipf(1.3, len(sources)) * 7919 % _NODE_COUNT
    for edge in np.flatnonzero(rng.random(len(sources)) < 0.4):
        targets[edge] = rng.choice(np.flatnonzero(rings == rings[sources[edge]]))
    amounts, largest = rng.lognormal(3, 1.5, len(sources)), np.ones(_NODE_COUNT)
    np.maximum.at(largest, targets, amounts)
    ages, countries = rng.exponential(400, _NODE_COUNT), rng.integers(12, size=_NODE_COUNT)
    logits = -4.5 + 2 * (ages < 60) + 1.2 * (countries % 5 == 0) + 1.5 * (largest > 300) + 3 * (rings < 20)
    columns = {"age": ages, "country": [f"country {code}" for code in countries], "balance": rng.pareto(1, _NODE_COUNT)}
    nodes, edges = _build_tables(columns, (rng.logistic(logits) > 0).astype(int), sources, targets)
    return nodes, edges.assign(amount=amounts)


def generate_prices(rng: np.random.Generator) -> Tables:
    """A skewed number that depends on columns with missing values, and on a position that only the edges reveal."""
    positions, (area, age) = rng.random((_NODE_COUNT, 2)), rng.lognormal(0, 0.5, (2, _NODE_COUNT))
    targets = KDTree(positions).query(positions, k=list(range(2, 7)))[1].ravel()
    location = np.sin(9 * positions[:, 0]) * np.cos(7 * positions[:, 1])
    prices = 1e5 * area * np.exp(0.4 * location - 0.2 * age + 0.2 * rng.standard_normal(_NODE_COUNT))
    columns = {"area": area, "age": np.where(rng.random(_NODE_COUNT) < 0.2, np.nan, age)}
    return _build_tables(columns, prices, np.arange(_NODE_COUNT).repeat(5), targets)


def generate_roles(rng: np.random.Generator) -> Tables:
    """Four classes that depend on how a node compares with its random neighbours."""
    values, (sources, targets) = rng.standard_normal((_NODE_COUNT, 8)), rng.integers(_NODE_COUNT, size=(2, 12_000))
    arcs = csr_array((np.ones(len(sources)), (sources, targets)), shape=(_NODE_COUNT,) * 2)
    means = (arcs + arcs.T) @ values / (arcs + arcs.T).sum(axis=1).clip(1)[:, None]
    noise = 0.3 * rng.standard_normal((2, _NODE_COUNT))
    classes = 2 * (values[:, 0] - 2 * means[:, 0] > noise[0]) + (3 * values[:, 1] * means[:, 2] > noise[1])
    columns = {f"x{index}": column for index, column in enumerate(values.T)}
    return _build_tables(columns, np.array(list("abcd"))[classes], sources, targets)


def generate_unrelated(rng: np.random.Generator) -> Tables:
    """A number that depends on steps and products of 5 of 30 columns. The edges are noise."""
    x, (sources, targets) = rng.standard_normal((30, _NODE_COUNT)), rng.integers(_NODE_COUNT, size=(2, 12_000))
    labels = 2 * (x[0] > 0.5) + x[1] * x[2] + np.sign(x[3]) * (x[4] < 0) + rng.standard_normal(_NODE_COUNT)
    return _build_tables({f"x{index}": column for index, column in enumerate(x)}, labels, sources, targets)


def _build_tables(columns: dict[str, object], labels: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> Tables:
    nodes = pd.DataFrame({"id": np.arange(_NODE_COUNT), **columns, "label": labels})
    return nodes, pd.DataFrame({"source": sources, "target": targets})


GENERATORS = {
    "payments": generate_payments,
    "prices": generate_prices,
    "roles": generate_roles,
    "unrelated": generate_unrelated,
}
