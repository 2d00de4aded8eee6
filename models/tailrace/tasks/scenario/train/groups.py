"""Find mutually independent groups of columns, and join their generators into one."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from scipy.special import logit, ndtri, pdtrc
from torch import Tensor, nn

from tailrace.tasks.scenario.train.contract import CopulaGenerator
from tailrace.tasks.scenario.train.draws import own_quantiles
from tailrace.tasks.scenario.train.methods.copulas import normal_scores
from tailrace.tasks.scenario.train.persistence import corner_counts
from tailrace.training.run import Run

# Each group is a part of the graph, which costs time to export and to run.
_MOST_GROUPS = 4
_FALSE_LINKS = 0.005
_TAIL_CHANCES = np.array([0.05, 0.01])


def independent_groups(logits: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Groups of linked columns, and the columns that are linked to no other."""
    labels = connected_components(linked(logits), directed=False)[1]
    found = [np.flatnonzero(labels == label) for label in np.argsort(-np.bincount(labels))]
    groups = [group for group in found if len(group) > 1]
    alone = np.flatnonzero(np.bincount(labels)[labels] == 1)
    if len(groups) > _MOST_GROUPS:
        groups[_MOST_GROUPS - 1 :] = [np.sort(np.concatenate(groups[_MOST_GROUPS - 1 :]))]
    # Links that are each too weak to see may add up, and sums of many columns are what users ask.
    parts = [part for part in (*groups, alone[::2], alone[1::2]) if len(part)]
    sums = np.column_stack([logits[:, part].sum(axis=1) for part in parts])
    if np.triu(_correlated(sums), 1).any():
        return [np.arange(logits.shape[1])], alone[:0]
    return groups, alone


def _correlated(scores: np.ndarray) -> np.ndarray:
    standard = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    limit = -ndtri(_FALSE_LINKS / scores.shape[1] ** 2)
    return np.abs(standard.T @ standard) > limit * np.sqrt(len(scores))


def linked(logits: np.ndarray) -> np.ndarray:
    """Which pairs are significantly dependent in their values, sizes, or any corner's extremes."""
    normal, columns = normal_scores(logits), logits.shape[1]
    links = _correlated(np.hstack([normal, np.abs(normal)]))
    counts = corner_counts(logits, -logit(_TAIL_CHANCES))
    for count, chance in zip(counts, _TAIL_CHANCES, strict=True):
        surprise = pdtrc(np.maximum(count - 1, 0), len(logits) * chance**2)
        links |= (count > 1) & (surprise < _FALSE_LINKS / (2 * columns) ** 2)
    return np.logical_or.reduce(links.reshape(2, columns, 2, columns), axis=(0, 2))


class SideBySide(nn.Module):
    def __init__(self, generators: Sequence[CopulaGenerator], placing: Tensor) -> None:
        super().__init__()
        self.parts = nn.ModuleList(generator.module for generator in generators)
        self.sizes = [generator.noise_size for generator in generators]
        self.placing = nn.Buffer(placing)

    def forward(self, noise: Tensor) -> Tensor:
        pieces = zip(self.parts, noise.split(self.sizes, dim=1), strict=True)
        return torch.cat([part(own) for part, own in pieces], dim=1) @ self.placing


def side_by_side(
    generators: Sequence[CopulaGenerator], groups: Sequence[np.ndarray], run: Run
) -> CopulaGenerator:
    order = np.concatenate(groups)
    quantiles = [own_quantiles(generator, run.part(1, 1)) for generator in generators]
    return CopulaGenerator(
        SideBySide(generators, run.tensor(np.eye(len(order))[order])),
        sum(generator.noise_size for generator in generators),
        any(generator.holds_training_rows for generator in generators),
        quantiles=np.hstack(quantiles)[:, order.argsort()],
    )
