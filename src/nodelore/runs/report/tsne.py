"""Exact t-SNE (van der Maaten and Hinton, 2008) for about a thousand points.

At that size, dense float32 arithmetic is about ten times faster than `sklearn.manifold.TSNE`, excluding its import.
"""

import numpy as np

_PERPLEXITY = 30
_PHASES = ((40, 8.0, 0.5), (70, 1.0, 0.8))
"""The step count, early exaggeration and momentum of each phase."""
_BISECTION_STEPS = 24


def compute_tsne(vectors: np.ndarray) -> np.ndarray:
    """Embed at least four centred, non-identical `vectors`, and return float32 of shape [points, 2]."""
    point_count = len(vectors)
    affinities = _compute_affinities(vectors, min(_PERPLEXITY, point_count / 4))
    embedding = _compute_principal_components(vectors)
    embedding *= 1e-4 / embedding[:, 0].std()
    velocity, gains = np.zeros_like(embedding), np.ones_like(embedding)
    kernel, forces = np.empty((2, point_count, point_count), np.float32)
    for step_count, exaggeration, momentum in _PHASES:
        for _ in range(step_count):
            np.reciprocal(_compute_squared_distances(embedding, offset=1, out=kernel), out=kernel)
            homogeneous = np.column_stack([embedding, np.ones(point_count, np.float32)])
            attraction = np.multiply(affinities, kernel, out=forces) @ homogeneous
            repulsion = np.square(kernel, out=forces) @ homogeneous / ((kernel @ homogeneous[:, 2]).sum() - point_count)
            net_force = exaggeration * attraction - repulsion
            gradient = net_force[:, 2:] * embedding - net_force[:, :2]
            gains = np.where(gradient * velocity < 0, gains + 0.2, gains * 0.8).clip(0.01)
            velocity = momentum * velocity - point_count / exaggeration * gains * gradient
            embedding += velocity
    return embedding


def _compute_squared_distances(points: np.ndarray, offset: float = 0, out: np.ndarray | None = None) -> np.ndarray:
    """Compute |a|^2 + |b|^2 - 2ab + `offset` as one matrix product."""
    squares, ones = np.square(points).sum(1), np.ones(len(points), points.dtype)
    left, right = np.column_stack([points, squares + offset, ones]), np.column_stack([-2 * points, ones, squares])
    return np.matmul(left, right.T, out=out)


def _compute_affinities(vectors: np.ndarray, perplexity: float) -> np.ndarray:
    """Return symmetric joint probabilities. Each point's Gaussian precision is bisected to match `perplexity`."""
    distances, point_count = _compute_squared_distances(vectors), len(vectors)
    np.fill_diagonal(distances, np.inf)
    neighbours = np.argpartition(distances, int(3 * perplexity))[:, : int(3 * perplexity)]
    neighbour_distances = np.take_along_axis(distances, neighbours, 1)
    neighbour_distances -= neighbour_distances.min(1, keepdims=True)
    log_precision = np.zeros((point_count, 1), np.float32)
    for step_size in (10 / 2**step for step in range(_BISECTION_STEPS)):
        energies = (neighbour_distances * np.exp(log_precision)).clip(max=30)  # Avoids slow denormal weights.
        weights = np.exp(-energies)
        total = weights.sum(1, keepdims=True)
        entropy = np.log(total) + (weights * energies).sum(1, keepdims=True) / total
        log_precision += np.where(entropy > np.log(perplexity), step_size, -step_size)
    conditional = np.zeros_like(distances)
    np.put_along_axis(conditional, neighbours, weights / total, 1)
    return (conditional + conditional.T) / (2 * point_count)


def _compute_principal_components(vectors: np.ndarray) -> np.ndarray:
    """Return the first two principal components, by power iteration. Added noise separates collinear points."""
    components = noise = np.random.default_rng(0).standard_normal((len(vectors), 2), np.float32)
    for _ in range(10):
        components = np.linalg.qr(vectors @ (vectors.T @ components)).Q
    return components + 1e-4 * noise
