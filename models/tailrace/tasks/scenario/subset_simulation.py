"""Rare events of any generator, reached in the space of its standard normal noise.

Subset simulation (Au and Beck, 2001): keep the tenth of a cloud of noise that comes closest to the
event, grow it back by Markov chains that stay at least that close, and repeat. A chain's move is
preconditioned Crank-Nicolson, which leaves the normal law as it is, so the only test is whether
the new point still lies in the region.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

Measure = Callable[[np.ndarray], np.ndarray]
"""Noise to rows of scores, each of which rises towards the event."""

KEPT = 0.1
TUNING_MOVES = 8
_ACCEPTED = 0.35
_ROW_SIZES = np.geomspace(0.3, 2, 24)
_AXIS_SIZES = np.array([0, 0.7, 1, 1.5])


class Region(NamedTuple):
    """The points whose scores are all above `low` and at most `high`."""

    low: np.ndarray
    high: np.ndarray

    def holds(self, scores: np.ndarray) -> np.ndarray:
        inside = (scores > self.low) & (scores <= self.high)
        return reduce(np.logical_and, inside.T)  # Ten times as fast as `all` along short rows.

    def cut(self, score: int, low: float, high: float = math.inf) -> "Region":
        region = Region(self.low.copy(), self.high.copy())
        region.low[score], region.high[score] = low, high
        return region


@dataclass(frozen=True)
class Particles:
    """Particles: standard normal noise conditioned on a region, and that region's probability."""

    noise: np.ndarray
    scores: np.ndarray
    roots: np.ndarray
    """Which of the first, independent points each one descends from."""
    region: Region
    probability: float = 1.0
    stride: float = 0.6
    """The size of a move, relative to the cloud's spread along each axis."""

    @classmethod
    def drawn(cls, measure: Measure, count: int, size: int, random: np.random.Generator) -> Self:
        noise = random.standard_normal((count, size), dtype=np.float32)
        scores = measure(noise)
        everywhere = np.full(scores.shape[1], math.inf)
        return cls(noise, scores, np.arange(count), Region(-everywhere, everywhere))

    def take(self, which: np.ndarray) -> Self:
        return replace(
            self, noise=self.noise[which], scores=self.scores[which], roots=self.roots[which]
        )

    def within(self, region: Region) -> Self:
        inside = region.holds(self.scores)
        chance = self.probability * float(inside.mean())
        return replace(self.take(inside), region=region, probability=chance)

    def level(self, score: int, share: float) -> float:
        """The score that this share of the points exceed. If they tie at the top, just below it."""
        if share >= 1:
            return float(self.region.low[score])
        values = self.scores[:, score]
        place = max(0, len(values) - 1 - max(1, round(share * len(values))))
        level = float(np.partition(values, place)[place])
        return level if level < values.max() else math.nextafter(level, -math.inf)

    def relative_error(self, first_count: int) -> float:
        """The standard error of `probability`, from how unevenly the first points reproduced."""
        shares = np.bincount(self.roots) / len(self.roots)
        return math.sqrt(max(float(np.square(shares).sum()) - 1 / first_count, 0))

    def spread(self) -> np.ndarray:
        # The second term keeps a few points that coincide from freezing their chains.
        return np.sqrt(self.noise.var(axis=0) + 0.1 / len(self.noise))

    def grown(self, measure: Measure, count: int, random: np.random.Generator) -> Self:
        """About `count` points: every state of short chains that start from these."""
        chains = max(len(self.noise), round(KEPT * count))
        start = self.take(np.resize(random.permutation(len(self.noise)), chains))
        return start._walked(measure, max(1, round(count / chains)), self.spread(), random)

    def tuned(self, measure: Measure, chains: int, random: np.random.Generator) -> Self:
        """The same points, with the step size tuned to their region."""
        trial = self.take(random.integers(len(self.noise), size=chains))
        walked = trial._walked(measure, TUNING_MOVES, self.spread(), random)
        return replace(self, stride=walked.stride)

    def _walked(
        self, measure: Measure, moves: int, spread: np.ndarray, random: np.random.Generator
    ) -> Self:
        noise, scores, stride = [self.noise], [self.scores], self.stride
        for _ in range(moves):
            proposed = propose(noise[-1], stride * spread, random)
            found = measure(proposed)
            refused = ~self.region.holds(found)
            proposed[refused], found[refused] = noise[-1][refused], scores[-1][refused]
            noise.append(proposed)
            scores.append(found)
            stride = min(stride * math.exp(1.5 * (1 - float(refused.mean()) - _ACCEPTED)), 3.0)
        return replace(
            self,
            noise=np.concatenate(noise[1:]),
            scores=np.concatenate(scores[1:]),
            roots=np.tile(self.roots, moves),
            stride=stride,
        )


def propose(noise: np.ndarray, steps: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One move of each row.

    Its size varies by row, since the parts of an event differ in width, and by axis, since a
    generator may use one axis as a switch, which few moves survive.
    """
    sizes = _ROW_SIZES[:, None] * random.choice(_AXIS_SIZES, (len(_ROW_SIZES), len(steps)))
    fresh = np.minimum(sizes * steps, 1, dtype=np.float32)
    size = random.integers(len(fresh), size=len(noise))
    proposed = random.standard_normal(noise.shape, dtype=np.float32)
    proposed *= fresh[size]
    proposed += noise * np.sqrt(1 - fresh * fresh)[size]
    return proposed
