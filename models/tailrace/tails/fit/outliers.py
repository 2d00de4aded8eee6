"""The fit without a far outlier that may be a true record, so that both levels can be stated."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tailrace.errors import InputError, Notice
from tailrace.tails.fit.queries import levels_for
from tailrace.tails.settings import LevelQuery

if TYPE_CHECKING:
    from tailrace.tails.fit.result import Fit

_USUAL_PERIOD = 100


def without_outlier(fit: "Fit") -> "Fit | None":
    """The same analysis without the event that the fit's `outlier` warning is about.

    Parameters
    ----------
    fit : Fit

    Returns
    -------
    Fit or None
        None if there is no such warning, or if the rest cannot be fitted.
    """
    rest = fit.rest
    return None if rest is None else replace(type(fit)(**vars(rest)), interval=fit.interval)


def warnings_with_levels(fit: "Fit", query: LevelQuery) -> list[Notice]:
    """The fit's warnings, of which `outlier` states a level with and without that value."""
    notices = list(fit.warnings)
    if (rest := without_outlier(fit)) is None:
        return notices
    with suppress(InputError):  # the rest may have a higher threshold, and no level this common
        levels = levels_for(fit, query)
        usual = np.flatnonzero(np.isclose(levels.period, _USUAL_PERIOD))
        row = usual[0] if usual.size else levels.period.argmax()
        period = float(levels.period[row])
        alone = query.model_copy(update={"periods": (period,), "annual_probabilities": ()})
        both = (
            f"; the {period:,.6g}-{fit.period_unit[:-1]} level is {_rounded(levels.level[row])} "
            f"with it and {_rounded(levels_for(rest, alone).level[0])} without it"
        )
        notices = [Notice(code, text + both * (code == "outlier")) for code, text in notices]
    return notices


def _rounded(level: float) -> str:
    return f"{float(f'{level:.4g}'):,.12g}"
