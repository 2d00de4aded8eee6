"""The JSON answer about a fit, shared by REST, gRPC and the command line."""

import math

import numpy as np

from tailrace.errors import InputError, Notice
from tailrace.tails.answer_schema import FitSummary, LevelRow, LevelsAnswer, PeriodRow, RiskRow
from tailrace.tails.fit.outliers import warnings_with_levels
from tailrace.tails.fit.queries import (
    curve_for,
    levels_for,
    log_rates_of,
    periods_of,
    risk,
)
from tailrace.tails.fit.result import Fit
from tailrace.tails.intervals.limits import normal_score
from tailrace.tails.records.history import historical_spans
from tailrace.tails.settings import LevelQuery

_SEARCH_STEPS = 30  # level intervals computed in the search for one period's interval
_FAR_BEYOND = 20  # times the record's length


def levels_answer(fit: Fit, query: LevelQuery) -> LevelsAnswer:
    """Answer everything that `query` asks. The result holds no NaN and no infinity."""
    notices = warnings_with_levels(fit, query)
    method = curve_for(fit, query).limits.method
    answer: LevelsAnswer = {
        "fit": _summary(fit, query),
        "levels": _levels(fit, query, notices),
        "period_unit": fit.period_unit,
        "confidence": query.confidence,
        "settings": fit.settings | {"interval": method},
        "warnings": [],
    }
    if query.return_period_of:
        answer["return_periods"] = _periods(fit, query, notices)
    if query.value_at_risk:
        answer["value_at_risk"] = _risk(fit, query, False, notices)
    if query.expected_shortfall:
        answer["expected_shortfall"] = _risk(fit, query, True, notices)
    if query.goodness_of_fit:
        answer["goodness_of_fit"] = fit.goodness_of_fit(query.seed)
    answer["warnings"] = [{"code": code, "message": text} for code, text in dict.fromkeys(notices)]
    return answer


def finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def _note_unbounded(numbers: np.ndarray, subject: str, notices: list[Notice]) -> None:
    if not np.isfinite(numbers).all():
        notices.append(Notice("unbounded_interval", f"the data set no bound on {subject}"))


def _summary(fit: Fit, query: LevelQuery) -> FitSummary:
    location, scale, shape = fit.parameters(query.covariate_values)
    summary: FitSummary = {
        "distribution": fit.distribution,
        "scale": scale,
        "shape": shape,
        "log_likelihood": finite(fit.log_likelihood),
        "count": fit.count,
        "record_length": float(fit.record_length),
        "standard_errors": fit.standard_errors(query.covariate_values),
    }
    if fit.distribution != "gpd":
        summary["location"] = location
    if fit.threshold is not None:
        summary["threshold"] = float(fit.threshold)
    if fit.rate is not None:
        summary["rate"] = fit.rate
    if fit.extremal_index is not None:
        summary["extremal_index"] = fit.extremal_index
    if fit.covariates:
        summary["coefficients"] = fit.coefficients()
        summary["covariate_values"] = fit.covariates.point(query.covariate_values)
    return summary


def _levels(fit: Fit, query: LevelQuery, notices: list[Notice]) -> list[LevelRow]:
    levels = levels_for(fit, query)
    if not np.isfinite(levels.predictive_level).all():
        raise InputError("this fit has no level that rare: the numbers overflow")
    rows: list[LevelRow] = [
        {
            "period": float(period),
            "annual_probability": float(chance),
            "level": float(level),
            "ci_lower": finite(lower),
            "ci_upper": finite(upper),
            "predictive_level": float(predictive),
        }
        for period, level, lower, upper, chance, predictive in zip(*levels, strict=True)
    ]
    _add_design_life(fit, query, levels.level, rows)
    _note_unbounded(np.append(levels.ci_lower, levels.ci_upper), "some levels", notices)
    known = fit.record_length + sum(span.years for span in historical_spans(fit.given))
    if levels.period.max() > _FAR_BEYOND * known and not fit.given.pool:
        message = (
            f"periods over {_FAR_BEYOND * known:.3g} {fit.period_unit} are more than {_FAR_BEYOND} "
            "times the record: their levels hold only if nothing unlike the record can happen"
        )
        notices.append(Notice("far_extrapolation", message))
    if fit.given.tail == "lower" and fit.extremes.max() <= 0 and levels.ci_lower.min() < 0:
        message = (
            "some lows or their limits are below 0, though no value is: if the quantity cannot be "
            "negative, read them as 0, or use distribution lp3, which stays above it"
        )
        notices.append(Notice("below_zero", message))
    _note_body(fit, levels.level, notices)
    return rows


def _add_design_life(
    fit: Fit, query: LevelQuery, values: np.ndarray, rows: list[LevelRow] | list[PeriodRow]
) -> None:
    if query.design_life:
        chances = fit.design_life_probability(values, query.design_life, query.covariate_values)
        for index, chance in enumerate(chances.tolist()):
            rows[index]["design_life_probability"] = chance


def _note_body(fit: Fit, values: np.ndarray, notices: list[Notice]) -> None:
    if fit.threshold is not None and (fit.given.sign * (values - fit.threshold) < 0).any():
        message = "answers short of the threshold are counted from the data, not from the fit"
        notices.append(Notice("below_threshold", message))


def _periods(fit: Fit, query: LevelQuery, notices: list[Notice]) -> list[PeriodRow]:
    curve, values = curve_for(fit, query), np.array(query.return_period_of)
    log_rates, score = log_rates_of(fit, values, curve), normal_score(query.confidence)
    curve.limits.check_cost(_SEARCH_STEPS * values.size)
    rows: list[PeriodRow] = []
    for value, log_rate in zip(values.tolist(), log_rates, strict=True):
        highest, lowest = curve.log_rate_limits(fit.given.sign * value, score)
        ends = np.array([log_rate, max(highest, log_rate), min(lowest, log_rate)])
        periods = periods_of(fit, ends)
        _note_unbounded(periods, "some return periods", notices)
        rows.append(
            {
                "value": value,
                "period": finite(periods[0]),
                "annual_probability": 0 - math.expm1(-math.exp(min(log_rate, 100))),
                "ci_lower": finite(periods[1]),
                "ci_upper": finite(periods[2]),
            }
        )
    _add_design_life(fit, query, values, rows)
    _note_body(fit, values, notices)
    return rows


def _risk(fit: Fit, query: LevelQuery, shortfall: bool, notices: list[Notice]) -> list[RiskRow]:
    probabilities = query.expected_shortfall if shortfall else query.value_at_risk
    table = risk(fit, probabilities, query, shortfall, normal_score(query.confidence))
    _note_unbounded(table, "the expected shortfall" if shortfall else "the value at risk", notices)
    _note_body(fit, table[:, 0], notices)
    return [
        {
            "probability": probability,
            "value": finite(value),
            "ci_lower": finite(lower),
            "ci_upper": finite(upper),
        }
        for probability, (value, lower, upper) in zip(probabilities, table, strict=True)
    ]
