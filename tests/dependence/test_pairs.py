"""Chi, eta and the verdicts against copulas whose values are known."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal, norm

from tailrace.dependence.analysis import extremal_dependence
from testbed.simulators.regression import logistic_chi, logistic_copula


def normal_rows(rows, columns, correlation, random):
    shared, own = random.standard_normal((rows, 1)), random.standard_normal((rows, columns))
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own


def verdicts(found, tail):
    return set(found.pairs[found.pairs["tail"] == tail].verdict)


def test_a_logistic_copula_is_dependent_above_and_independent_below():
    found = extremal_dependence(logistic_copula(100_000, 2, 2, np.random.default_rng(0)))
    # Of 1,100 extremes, so the standard error is below 0.015.
    assert found.chi.loc[0, 1] == pytest.approx(logistic_chi(2, found.probability), abs=0.05)
    assert (verdicts(found, "upper"), verdicts(found, "lower")) == ({"dependent"}, {"independent"})
    assert found.pair(0, 1).chi == pytest.approx(found.chi.loc[0, 1])
    assert found.pair(0, 1).eta > 0.92
    assert found.pair(0, 1, "lower").eta == pytest.approx(2**-0.5, abs=0.1)


def test_a_normal_pair_has_a_high_chi_that_fades():
    found = extremal_dependence(normal_rows(100_000, 2, 0.6, np.random.default_rng(0)))
    curves = found.curves(0, 1)
    rates, law = 1 - curves.index.to_numpy(), multivariate_normal(cov=[[1, 0.6], [0.6, 1]])
    joint = law.cdf(norm.ppf(np.column_stack([rates, rates])), rng=np.random.default_rng(0))
    assert (np.abs(curves.chi - joint / rates) < 4 * np.sqrt(joint / 100_000) / rates).all()
    assert curves.chi_bar.iloc[0] == pytest.approx(
        2 * np.log(rates[0]) / np.log(joint[0]) - 1, abs=0.03
    )
    assert found.chi.loc[0, 1] > 0.15
    assert verdicts(found, "upper") == {"independent"}


def test_a_strong_normal_correlation_is_seldom_called_dependent():
    random = np.random.default_rng(0)
    called = [
        extremal_dependence(normal_rows(5000, 2, 0.9, random)).pair(0, 1).verdict for _ in range(60)
    ]
    # At the stated 8%, more than 13 of 60 has a chance of 2e-4.
    assert called.count("dependent") <= 13


def test_few_rows_give_no_verdict():
    found = extremal_dependence(normal_rows(60, 3, 0.3, np.random.default_rng(0)))
    assert verdicts(found, "upper") == {"too little data"}


@pytest.mark.parametrize("run", [1, 10])
def test_bands_cover_the_truth_also_when_events_last_several_rows(run):
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        rows = np.repeat(logistic_copula(1500, 2, 2, random), run, axis=0)
        pair = extremal_dependence(rows, probability=0.9).pair(0, 1)
        covered.append(pair.chi_lower <= logistic_chi(2, 0.9) <= pair.chi_upper)
    # Bands that ignored the runs would cover 47%. At a true 95%, below 86 has a chance of 1e-4.
    assert np.mean(covered) >= 0.86
    assert pair.chi_upper - pair.chi_lower < 0.2


def test_a_table_sorted_by_a_column_gets_the_bands_of_an_unsorted_one():
    rows = logistic_copula(5000, 2, 2, np.random.default_rng(0))
    plain, ordered = (extremal_dependence(r).pair(0, 1) for r in (rows, rows[rows[:, 0].argsort()]))
    assert ordered.chi == plain.chi
    width = plain.chi_upper - plain.chi_lower
    assert ordered.chi_upper - ordered.chi_lower == pytest.approx(width, rel=0.4)


def test_gaps_and_dry_days_do_not_count_as_small_values():
    random = np.random.default_rng(0)
    rain = pd.DataFrame((logistic_copula(40_000, 3, 2, random) - 0.7).clip(min=0))
    found = extremal_dependence(rain.mask(random.random(rain.shape) < 0.3), probability=0.95)
    others = found.chi.to_numpy()[np.triu_indices(3, 1)]
    np.testing.assert_allclose(others, logistic_chi(2, 0.95), atol=0.05)
    assert verdicts(found, "lower") == {"too little data"}
    assert [notice.code for notice in found.warnings] == ["missing_values"]


def test_the_lower_tail_is_the_upper_one_of_the_negated_table():
    rows = logistic_copula(2000, 4, 2, np.random.default_rng(0))
    upper, lower = extremal_dependence(rows), extremal_dependence(-rows, tail="lower")
    pd.testing.assert_frame_equal(upper.chi, lower.chi)
    assert upper.edges == lower.edges
    assert lower.pairs["tail"].iloc[0] == "lower"
    assert (rows > 0).all()
