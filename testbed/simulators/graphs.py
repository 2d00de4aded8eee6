"""Hüsler-Reiss data with a known graph."""

import numpy as np

from tailrace.dependence.husler_reiss import covariance_of, square_root, variogram_of


def random_graph(
    nodes: int, links: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A preferential-attachment graph, where each new node joins `links` others, and its variogram.

    One link gives a tree. The weights are uniform on [2, 5].
    """
    weights = np.zeros((nodes, nodes))
    for node in range(1, nodes):
        pull = np.count_nonzero(weights[:node], axis=1).clip(min=1)
        joined = random.choice(node, min(links, node), replace=False, p=pull / pull.sum())
        weights[node, joined] = weights[joined, node] = random.uniform(2, 5, len(joined))
    return weights > 0, variogram_of(np.linalg.pinv(np.diag(weights.sum(axis=0)) - weights))


def pareto_rows(variogram: np.ndarray, rows: int, random: np.random.Generator) -> np.ndarray:
    """Exact draws from the multivariate Pareto distribution: rows whose maximum exceeds 1."""
    root, kept = square_root(covariance_of(variogram)), np.empty((0, len(variogram)))
    while len(kept) < rows:
        normal = random.standard_normal((rows, len(root))) @ root
        sizes = np.exp(normal - variogram[random.integers(len(root), size=rows)] / 2)
        sizes /= sizes.mean(axis=1, keepdims=True) * len(root) * random.random((rows, 1))
        kept = np.vstack([kept, sizes[sizes.max(axis=1) > 1]])
    return kept[:rows]


def f_score(found: np.ndarray, truth: np.ndarray) -> float:
    """The harmonic mean of the precision and the recall of the edges found."""
    return float(2 * (found & truth).sum() / (found.sum() + truth.sum()))
