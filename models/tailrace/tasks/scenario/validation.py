"""Do real rows reach as far, alone and together, as generated ones?"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import betaincinv, logit

from tailrace.evaluate.calibration import chi, clustering, count_check, to_logits
from tailrace.evaluate.validation import Check, Validation

_CHECKED_PROBABILITIES = (0.9, 0.99, 0.999)
_CHI_LEVELS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.998, 0.999)
_FEWEST_BEYOND = 5
_DRAWN_RANKS = 24
_DRAWN_COLUMNS = 6
_SIDES = {"lower": -1, "upper": 1}


class NamedColumn(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def constant(self) -> bool: ...


class ValidationSettings(NamedTuple):
    """What validation needs to know of a model."""

    columns: Sequence[NamedColumn]
    severity: Any
    """Rows to their severities."""
    tail: str
    timed: bool


def draws_checked(columns: int) -> int:
    return int(np.clip(4_000_000 // columns, 20_000, 50_000))


def validate(
    real: np.ndarray,
    held: np.ndarray,
    generated: np.ndarray,
    settings: ValidationSettings,
    random: np.random.Generator,
) -> Validation:
    """Compare `generated` rows with the `held` out ones of `real`, in the user's units."""
    sign, timed = _SIDES[settings.tail], settings.timed
    varying = [at for at, column in enumerate(settings.columns) if not column.constant]
    ranked, real_ranked = (to_logits(rows[:, varying], random) for rows in (generated, real))
    severities, real_severities = (sign * settings.severity(rows) for rows in (generated, real))
    checks = _check_counts("severities", real_severities, severities, held, timed)
    levels = _quantile_table(real_severities, severities, held, timed)
    tables = {"severity": _signed(levels, sign)}
    figures = {}
    if len(varying) > 1:
        joint = (sign * rows.sum(axis=1) for rows in (real_ranked, ranked))
        checks += _check_counts("joint extremes", next(joint), next(joint), held, timed)
        errors = np.abs(chi(sign * ranked, 0.9) - chi(sign * real_ranked[held], 0.9))
        figures["chi_error_at_0.9"] = errors[np.triu_indices(len(errors), 1)].mean()
        for side, turn in _SIDES.items():
            tables[f"chi {side}"] = _mean_chi(turn * real_ranked, turn * ranked, held, timed)
    for at in varying[:_DRAWN_COLUMNS]:
        lower, upper = (
            _signed(_quantile_table(turn * real[:, at], turn * generated[:, at], held, timed), turn)
            for turn in _SIDES.values()
        )
        tables[f"quantiles {at}"] = {key: np.append(lower[key], upper[key][::-1]) for key in lower}
    return Validation.of(int(held.sum()), checks, figures, tables)


def _check_counts(
    name: str, real: np.ndarray, generated: np.ndarray, held: np.ndarray, timed: bool
) -> list[Check]:
    """Held-out values beyond the generated quantiles, by a margin that leaves ties out."""
    checks, margin = [], 1e-4 * np.median(np.abs(generated - np.median(generated)))
    for probability in _CHECKED_PROBABILITIES:
        level = np.quantile(generated, probability) + margin
        rate = float(np.sum(generated > level) + 1) / len(generated)
        label = f"{name} past the {probability:g} level"
        checks.append(count_check(label, real > level, rate, held_out=held, timed=timed))
    return checks


def _quantile_table(
    real: np.ndarray, generated: np.ndarray, held: np.ndarray, timed: bool
) -> dict[str, np.ndarray]:
    """The largest held-out values, the generated ones of the same rarity, and their 95% band."""
    ordered = np.sort(real[held])[::-1]
    ranks = np.unique(np.geomspace(1, len(ordered) / 2, _DRAWN_RANKS).round().astype(int))
    # A cluster of extremes counts as one observation, so it widens the band.
    run = clustering(real > np.quantile(real, 0.95)) if timed else 1.0
    beyond, within = np.maximum(ranks / run, 1), (len(ordered) + 1 - ranks) / run
    rarity = ranks / (len(ordered) + 1)
    spread = betaincinv(beyond, within, [[0.975], [0.025]]) * (beyond + within) / beyond
    middle, low, high = np.quantile(generated, 1 - np.vstack([rarity, rarity * spread]).clip(0, 1))
    return {
        "rarity": rarity,
        "real": ordered[ranks - 1],
        "generated": middle,
        "low": low,
        "high": high,
    }


def _signed(table: dict[str, np.ndarray], sign: int) -> dict[str, np.ndarray]:
    if sign > 0:
        return table
    turned = {"real": -table["real"], "generated": -table["generated"]}
    return table | turned | {"low": -table["high"], "high": -table["low"]}


def _mean_chi(
    real: np.ndarray, generated: np.ndarray, held: np.ndarray, timed: bool
) -> dict[str, np.ndarray]:
    """chi(u) over all pairs, and the band within which so many held-out rows would show it."""
    rows = []
    for level in _CHI_LEVELS:
        real_counts, counts = ((part > logit(level)).sum(axis=1) for part in (real, generated))
        if held.sum() * (1 - level) < _FEWEST_BEYOND or not real_counts[held].any():
            break
        others = (counts - 1) / (real.shape[1] - 1)
        mean = np.average(others, weights=counts)
        size = held.sum() / (clustering(real_counts > real.shape[1] / 2) if timed else 1.0)
        error = 1.96 * np.std(counts * (others - mean)) / counts.mean() / np.sqrt(size)
        seen = np.average(real_counts[held] - 1, weights=real_counts[held]) / (real.shape[1] - 1)
        rows.append((level, seen, mean, max(mean - error, 0), min(mean + error, 1)))
    columns = np.reshape(rows, (-1, 5)).T
    return dict(zip(("level", "real", "generated", "low", "high"), columns, strict=True))
