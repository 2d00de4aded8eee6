"""Scores of predicted fields that only tests and benchmarks use."""

import numpy as np


def tail_error(found: np.ndarray, real: np.ndarray, from_rate: float = 0.05) -> float:
    """The mean distance between the largest values of two samples of one size, rank by rank."""
    count = max(1, round(from_rate * len(real)))
    return float(np.abs(np.sort(found)[-count:] - np.sort(real)[-count:]).mean())


def sharpness(maps: np.ndarray) -> np.ndarray:
    """Each map's largest value over the largest next to it. A lone spike makes this large.

    It is NaN for a peak on an island of one cell.
    """
    padded = np.pad(np.nan_to_num(maps), ((0, 0), (1, 1), (1, 1)))
    rows, peak = np.arange(len(maps)), padded.reshape(len(maps), -1).argmax(axis=1)
    y, x = np.unravel_index(peak, padded.shape[1:])
    around = [padded[rows, y + i, x + j] for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    highest = np.max(around, axis=0)
    return padded[rows, y, x] / np.where(highest > 0, highest, np.nan)
