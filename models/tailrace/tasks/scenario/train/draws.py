"""Drawing from a generator during training, and measuring its own margins."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tailrace.tasks.scenario.train.contract import CopulaGenerator
from tailrace.tasks.scenario.train.margins import ANCHORS
from tailrace.training.layers.networks import in_chunks
from tailrace.training.run import Run

_DRAWS_BEYOND_LAST_ANCHOR = 50
_FARTHEST_RADIUS = 7.5
_SMOOTH_FROM = 5.0
_SLOPE_ANCHORS = 10


def draw(generator: CopulaGenerator, count: int, run: Run) -> np.ndarray:
    return in_chunks(generator.module, run.noise(count, generator.noise_size)).cpu().numpy()


def own_quantiles(generator: CopulaGenerator, run: Run) -> np.ndarray:
    """The generator's quantiles at the anchors: anchors by columns, strictly rising."""
    if generator.quantiles is not None:
        return generator.quantiles
    count = int(np.clip(8_000_000 // generator.noise_size, 100_000, 300_000))
    noise = run.random.standard_normal((count, generator.noise_size), dtype=np.float32)
    weights, reach = np.ones(count), math.log(count / _DRAWS_BEYOND_LAST_ANCHOR)
    if generator.radial:
        # Half of the draws are spread evenly over all radii, and weighted back.
        noise[::2, 0] = np.linspace(-_FARTHEST_RADIUS, _FARTHEST_RADIUS, len(noise[::2]))
        normal = np.exp(-np.square(noise[:, 0], dtype=np.float64) / 2) / math.sqrt(2 * math.pi)
        weights, reach = normal / (normal + 0.5 / _FARTHEST_RADIUS), 21.0
    drawn = in_chunks(generator.module, run.tensor(noise)).T.contiguous().cpu().numpy()
    inner, columns = ANCHORS[np.abs(ANCHORS) <= reach], []
    for at, values in enumerate(drawn):
        columns.append(_continued(inner, _weighted_quantiles(values, weights, inner)))
        run.report((at + 1) / len(drawn))
    return np.column_stack(columns)


def _weighted_quantiles(values: np.ndarray, weights: np.ndarray, logits: np.ndarray) -> np.ndarray:
    order = values.argsort()
    weights = weights[order] / weights.sum()
    below, above = weights.cumsum() - weights / 2, weights[::-1].cumsum()[::-1] - weights / 2
    return np.interp(logits, np.log(below / above), values[order])


def _continued(inner: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Extrapolate quantiles linearly to the last anchors, smoothing where draws are few."""
    width, span = (len(ANCHORS) - len(inner)) // 2, _SLOPE_ANCHORS
    steps = np.arange(1, width + 1) / span
    low = quantiles[0] - steps[::-1] * (quantiles[span] - quantiles[0])
    high = quantiles[-1] + steps * (quantiles[-1] - quantiles[-1 - span])
    whole = np.concatenate([low, quantiles, high])
    padded = np.pad(whole, 16, mode="reflect", reflect_type="odd")
    smooth = gaussian_filter1d(padded, 3.0)[16:-16]
    whole += np.clip((np.abs(ANCHORS) - _SMOOTH_FROM) / 2, 0, 1) * (smooth - whole)
    return np.maximum.accumulate(whole) + 1e-5 * ANCHORS
