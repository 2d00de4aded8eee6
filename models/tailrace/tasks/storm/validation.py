"""Compare generated fields with real ones, in their extremes and their spatial dependence."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tailrace.bundle.fields.encoder import FieldEncoder
from tailrace.bundle.fields.grid import positions
from tailrace.bundle.fields.severity import Severity
from tailrace.evaluate.fields import levels_at
from tailrace.evaluate.validation import Validation
from tailrace.schema import sign_of
from tailrace.tasks.eta.schema import EtaDetails
from tailrace.tasks.storm.schema import StormDetails

STORM_COLUMNS = ("peak", "area", "total")
DRAWS_CHECKED = 3000
SIMULATIONS_CHECKED = 1000

_CHECKED_RATES = np.array([0.25, 0.1, 0.01])
_PAIRS = 1500
_DISTANCE_BINS = 10
_LEVEL = 0.9
_LEVELS_DRAWN = 30


def validate(
    real: np.ndarray,
    held: np.ndarray,
    generated: np.ndarray,
    encoder: FieldEncoder,
    settings: Mapping[str, Any],
    storms: StormDetails,
    eta: EtaDetails | None,
) -> Validation:
    """Compare `generated` fields with the `held` out ones of `real`, in the user's units.

    A few held-out years are too few for a curve, so the tables use all of `real`.
    """
    from tailrace.dependence.max_stable import chi_of_maxima, choose_pairs
    from tailrace.evaluate.calibration import count_check

    sign, whole = sign_of(settings["tail"]), encoder.filled(real)
    # A reference from elsewhere is given because the record lacks extremes.
    may_be_low = eta is not None and eta.reference.kind != "training data"
    ranks = np.unique(np.geomspace(1, len(real) / 2, _LEVELS_DRAWN).round())[::-1]
    checks, rates = [], (ranks - 0.5) / len(real)
    check = partial(count_check, held_out=held, timed=True, may_be_low=may_be_low)
    levels: dict[str, Any] = {"rate": rates}
    for name, choice in (("severities", settings["severity"]), ("totals", "sum")):
        severity = Severity.of(choice, encoder.names, encoder.grid)
        observed, drawn = sign * severity(whole), sign * severity(generated)
        for rate, level in zip(_CHECKED_RATES, levels_at(drawn, _CHECKED_RATES), strict=True):
            label, chance = f"{name} past the {1 - rate:g} level", max(np.mean(drawn > level), 1e-3)
            checks.append(check(label, observed > level, chance))
        levels[f"real {name}"] = sign * levels_at(observed, rates)
        levels[f"generated {name}"] = sign * levels_at(drawn, rates)
        if name == "severities":
            examples = {"real": real[observed.argmax()], "generated": generated[drawn.argmax()]}

    places = positions(encoder.grid)
    pairs = choose_pairs(places, _PAIRS, np.random.default_rng(0))
    distances = np.hypot(*(places[pairs[:, 0]] - places[pairs[:, 1]]).T)
    chi = chi_of_maxima if storms.margins else _chi_of_exceedances
    chis = {"real": chi(sign * whole, pairs), "generated": chi(sign * generated, pairs)}
    bins = [part for part in np.array_split(distances.argsort(), _DISTANCE_BINS) if len(part)]
    by_distance = {
        name: [values[part].mean() for part in bins]
        for name, values in {"distance": distances, **chis}.items()
    }
    cells = {
        name: sign * np.quantile(sign * rows, _LEVEL, axis=0)
        for name, rows in (("real", whole), ("generated", generated))
    }
    errors = np.subtract(by_distance["real"], by_distance["generated"])
    figures = {"chi_error": np.abs(errors).mean() if len(errors) else None}
    tables = {"levels": levels, "dependence": by_distance, "cells": cells, "example": examples}
    return Validation.of(int(held.sum()), checks, figures, tables)


def _chi_of_exceedances(rows: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    beyond = (rows > np.quantile(rows, _LEVEL, axis=0)).T
    first, second = beyond[pairs[:, 0]], beyond[pairs[:, 1]]
    return 2 * (first & second).sum(axis=1) / np.maximum(first.sum(axis=1) + second.sum(axis=1), 1)
