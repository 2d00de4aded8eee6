"""How levels are scored on annual maxima that their fit did not see."""

from typing import NamedTuple

import numpy as np

PERIODS = np.array([10.0, 50.0, 100.0])
_WORST = 10


class Trial(NamedTuple):
    """One split of one record."""

    record: str
    fitted: np.ndarray
    held_out: np.ndarray
    """The annual maxima of the other years."""
    levels: dict[str, np.ndarray]
    """Each method's levels at `PERIODS`."""
    unit: float
    """What losses are divided by, so that records of any size count alike."""

    @property
    def largest(self) -> float:
        return max(self.fitted.max(), self.held_out.max())

    def loss(self, method: str) -> float:
        """The mean pinball loss at the longest period."""
        above, chance = self.held_out - self.levels[method][-1], 1 / PERIODS[-1]
        return float(np.maximum((1 - chance) * above, -chance * above).mean() / self.unit)


def print_scores(title: str, trials: list[Trial], textbook: list[str]) -> None:
    """A row for each method. Its loss is a ratio to that of the best of `textbook`."""
    losses = {name: np.mean([trial.loss(name) for trial in trials]) for name in trials[0].levels}
    best = min(losses[name] for name in textbook)
    stated = sum(trial.held_out.size for trial in trials) / PERIODS
    print(f"\n{title}: {len({trial.record for trial in trials})} records, {len(trials)} fits")
    print(f"{'':28}   loss   exceeded/stated at 10, 50, 100   highest level/record")
    for name, loss in losses.items():
        exceeded = sum((t.held_out[:, None] > t.levels[name]).sum(axis=0) for t in trials) / stated
        highest = max(trial.levels[name][-1] / trial.largest for trial in trials)
        ratios = " ".join(f"{ratio:6.2f}" for ratio in exceeded)
        print(f"{name:28} {loss / best:6.3f}   {ratios:>30}   {highest:20.2f}", flush=True)


def print_worst(trials: list[Trial], method: str) -> None:
    """The records on which `method` lost most, each with its worst split."""
    ranked = sorted(trials, key=lambda trial: trial.loss(method))
    worst = sorted({t.record: t for t in ranked}.values(), key=lambda t: -t.loss(method))
    print(f"\nWorst cases of {method}")
    for trial in worst[:_WORST]:
        print(
            f"{trial.record:28} loss {trial.loss(method):.3f}  level {trial.levels[method][-1]:.4g}"
            f"  largest of {trial.fitted.size} fitted {trial.fitted.max():.4g}, "
            f"of {trial.held_out.size} held out {trial.held_out.max():.4g}"
        )
