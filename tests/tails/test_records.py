import numpy as np
import pandas as pd
import pytest

import tailrace
from tailrace.tails.fit.answer import levels_answer
from tailrace.tails.settings import LevelQuery
from tests.tails.samples import YEAR, codes, daily, gev, gpd


def years_of(series, **settings):
    return tailrace.fit_gpd(series, threshold=3, **settings).record_length


def test_gaps_are_not_observed_time_whether_blank_or_absent():
    days = daily()
    holed = days.where((days.index.year < 1980) | (days.index.year >= 1990))
    assert years_of(holed) == pytest.approx(30, abs=0.01)
    assert years_of(holed.dropna()) == pytest.approx(30, abs=0.01)
    assert "gaps" in codes(tailrace.fit(holed))
    assert years_of(days.sample(frac=0.7, random_state=0)) == pytest.approx(28, rel=0.01)


def test_a_season_counts_as_a_year():
    days = daily(start="1970-07-01")
    winters = days[days.index.month.isin([12, 1, 2])]
    assert years_of(winters) == pytest.approx(40, abs=0.01)
    assert years_of(days, months=[12, 1, 2]) == pytest.approx(40, abs=0.01)
    fit = tailrace.fit_gev(winters)
    assert (
        fit.extremes == winters.groupby((winters.index + pd.Timedelta(days=40)).year).max()
    ).all()


def test_weekends_and_nights_are_part_of_a_trading_year():
    days = daily()
    assert years_of(days[days.index.day_of_week < 5]) == pytest.approx(40, abs=0.02)
    hours = daily(48).set_axis(pd.date_range("2020-01-01", periods=17532, freq="h"))
    assert years_of(hours.between_time("09:00", "16:00")) == pytest.approx(2, abs=0.01)


def test_a_change_of_step_keeps_the_length():
    times = pd.date_range("1990", "2000", freq="D")[:-1].append(
        pd.date_range("2000", "2003", freq="h")
    )
    series = pd.Series(np.random.default_rng(0).exponential(size=times.size), times)
    assert years_of(series) == pytest.approx(13, abs=0.01)
    assert "sampling_step_changes" in codes(tailrace.fit(series))


@pytest.mark.parametrize("per_year", [2, 30, 200, 2000])
def test_an_event_list_covers_the_time_between_its_events(per_year):
    days = np.sort(np.random.default_rng(0).integers(0, 50 * 365, 50 * per_year))
    fit = tailrace.fit(gpd(days.size), times=np.datetime64("1960-01-01") + days, threshold=1)
    assert fit.record_length == pytest.approx(50, abs=0.05 + 6 / per_year)
    assert fit.settings["decluster"] is False


def test_rare_events_are_not_taken_for_annual_peaks():
    times = np.datetime64("1800-03-01") + np.arange(30) * 1500
    assert tailrace.fit(gpd(30), times=times, threshold=0).rate == pytest.approx(YEAR / 1500)


def test_a_list_of_only_the_wet_days_is_a_list_of_events():
    days = daily()
    wet = days.rolling(3, min_periods=1).max() > 2.5
    assert years_of(days[wet]) == pytest.approx(40, abs=0.2)


def test_annual_peaks_stay_one_each_when_two_share_a_calendar_year():
    offsets = np.random.default_rng(0).integers(0, 360, 40)
    dates = pd.date_range("1979-10-01", periods=40, freq="12MS") + pd.to_timedelta(offsets, "D")
    assert dates.year.nunique() < 40
    for times in (dates, dates.year):
        fit = tailrace.fit(gev(40), times=times)
        assert (fit.distribution, fit.count, fit.period_unit) == ("gev", 40, "years")


def test_a_thousand_years_work_as_plain_years_and_as_days():
    assert tailrace.fit(gev(1000), times=np.arange(900, 1900)).count == 1000
    times = np.arange("0850-01-01", "1850-01-01", dtype="datetime64[D]")
    values = np.random.default_rng(0).exponential(size=times.size)
    assert tailrace.fit_gev(values, times=times, block="calendar_year").count == 1000
    levels = tailrace.fit(values, times=times).return_level(100, confidence=0.999)
    assert levels.ci_lower < np.log(100 * YEAR) < levels.ci_upper


def test_a_year_starts_away_from_the_storms():
    days = daily()
    stormy_winters = days * (1 + 0.6 * np.cos(2 * np.pi * days.index.day_of_year / YEAR))
    assert tailrace.fit_gev(stormy_winters).settings["year_start"] in (6, 7, 8)
    assert tailrace.fit_gev(-stormy_winters, tail="lower").settings["year_start"] in (6, 7, 8)
    water_years = days.groupby(days.index.year + (days.index.month >= 10)).max()
    assert (tailrace.fit_gev(days, block="water_year").extremes == water_years[1:-1]).all()


def test_an_incomplete_year_is_left_out_and_named():
    days = daily()
    days["1985-03":"1985-08"] = np.nan
    fit = tailrace.fit_gev(days, year_start=1)
    assert fit.count == 39
    assert "1985" in dict(fit.warnings)["incomplete_blocks"]


def test_the_order_of_rows_does_not_matter():
    days = daily(15)
    assert tailrace.fit(days[::-1]).parameters() == tailrace.fit(days).parameters()


def test_periods_count_blocks_or_observations_unless_a_rate_is_given():
    monthly = gev(240)
    plain, yearly = tailrace.fit_gev(monthly), tailrace.fit_gev(monthly, observations_per_year=12)
    assert (plain.period_unit, yearly.period_unit) == ("blocks", "years")
    assert yearly.return_level(10).level == pytest.approx(
        plain.return_level(1 / (1 - 0.9 ** (1 / 12))).level
    )
    assert tailrace.fit(monthly, threshold=11).period_unit == "observations"
    cut = tailrace.fit(monthly, block="year", observations_per_year=12)
    assert (cut.extremes == monthly.reshape(20, 12).max(axis=1)).all()


@pytest.mark.parametrize("revision", [1.0, 0.98])
def test_overlapping_downloads_count_each_time_once(revision):
    days = daily(15)
    fit = tailrace.fit(pd.concat([days[-2000:] * revision, days]))
    assert fit.parameters() == tailrace.fit(days).parameters()
    assert fit.record_length == tailrace.fit(days).record_length
    assert "repeated_times" in codes(fit)


def test_annual_peaks_pasted_twice_count_once():
    peaks, years = gev(30), np.arange(1990, 2020)
    assert tailrace.fit(np.tile(peaks, 2), times=np.tile(years, 2)).count == 30


def test_the_lows_of_a_river_that_runs_dry_are_counted():
    years = 200
    lows = np.maximum(np.random.default_rng(0).uniform(-0.3, 0.7, years), 0)
    fit = tailrace.fit(lows, times=np.arange(1800, 1800 + years), tail="lower")
    levels = fit.return_level([2, 10, 1000], confidence=0.999)
    assert levels.ci_lower[0] < 0.2 < levels.ci_upper[0]
    assert levels.level[1:].tolist() == levels.ci_lower[1:].tolist() == [0, 0]
    assert fit.return_period(0.0) == pytest.approx(1 / np.mean(lows == 0))
    query = LevelQuery(return_period_of=[0], confidence=0.999)
    (row,) = levels_answer(fit, query)["return_periods"]
    assert row["ci_lower"] < 1 / 0.3 < row["ci_upper"]
    assert "runs_dry" in codes(fit)


def test_a_daily_series_that_runs_dry_has_no_negative_flow():
    fit = tailrace.fit((daily(15) - 0.2).clip(lower=0), tail="lower")
    assert fit.return_level(100)[1:4] == (0, 0, 0)
    assert fit.value_at_risk([0.1, 0.5]) == pytest.approx([0, np.log(2) - 0.2], abs=0.05)


def test_whole_degrees_that_stop_at_zero_can_still_pass_it():
    lows = pd.Series(np.repeat([0, 1, 2, 3, 4, 5, 6], [3, 3, 6, 9, 9, 7, 3]), name="tmin")
    answer = levels_answer(tailrace.fit_gev(lows, tail="lower"), LevelQuery(periods=[100]))
    assert answer["levels"][0]["level"] < 0


def test_a_few_densely_sampled_years_do_not_sway_the_threshold():
    days = daily().ewm(alpha=0.5).mean()
    spliced = pd.concat([days[:"2007"], days["2008":].resample("15min").ffill()])
    fit, plain = tailrace.fit(spliced[:-1]), tailrace.fit(days[:-1])
    assert fit.parameters() == pytest.approx(plain.parameters())
    assert fit.return_level(100).ci_upper == pytest.approx(plain.return_level(100).ci_upper, 0.05)
    assert tailrace.fit(spliced[:-1], **fit.settings).count == fit.count


def test_great_floods_from_before_the_gauge_are_pointed_out():
    peaks, years = gev(40), np.append([1894, 1947], np.arange(1980, 2020))
    with_floods = tailrace.fit(np.append(peaks.max() * np.array([1.2, 1.1]), peaks), times=years)
    assert "possible_historic_peaks" in codes(with_floods)
    assert not codes(tailrace.fit(np.append(np.sort(peaks)[[9, 30]], peaks), times=years))


@pytest.mark.parametrize("unit", ["Y", "M", "D"])
def test_the_order_of_rows_with_equal_times_does_not_matter(unit):
    rng = np.random.default_rng(0)
    days = np.datetime64("2000-01-01") + rng.integers(0, 3653, 8000)
    times, claims = days.astype(f"datetime64[{unit}]"), gpd(8000, 0.5).round(1)
    fits = [
        tailrace.fit(claims[rows], times=times[rows])
        for rows in (np.lexsort((key, times)) for key in (claims, -claims, rng.random(8000)))
    ]
    assert fits[0].parameters() == fits[1].parameters() == fits[2].parameters()
    assert fits[0].settings["decluster"] is False
    assert fits[0].record_length == pytest.approx(10, abs=0.02)


def test_stations_stacked_in_one_series_are_refused():
    stacked = pd.concat([daily(5, seed) for seed in range(3)]).sort_index()
    with pytest.raises(tailrace.InputError, match="3 values at each time"):
        tailrace.fit(stacked)
    assert tailrace.fit(stacked, record_years=15).record_length == 15


def test_a_sparse_column_among_dense_rows_keeps_its_own_step():
    hourly = daily(24).ewm(alpha=0.2).mean()
    hourly.index = pd.date_range("2020-01-01", periods=hourly.size, freq="h")
    among_dense, alone = tailrace.fit(hourly.asfreq("10min")), tailrace.fit(hourly)
    assert among_dense.record_length == pytest.approx(1, abs=0.001)
    assert among_dense.parameters() == alone.parameters()
    peaks = pd.Series(gev(30), pd.date_range("1990", periods=30, freq="YS"))
    assert tailrace.fit(peaks.asfreq("D")).parameters() == tailrace.fit(peaks).parameters()


@pytest.mark.parametrize("hours", [(9, 15), (0, 6, 12), (6, 9, 12, 18), (7, 14, 21), (8, 8.2)])
@pytest.mark.parametrize("kept", [1.0, 0.95])
def test_readings_at_fixed_uneven_hours_cover_the_whole_day(hours, kept):
    days = pd.date_range("2000", "2010", inclusive="left").to_numpy()
    times = (days[:, None] + pd.to_timedelta(hours, "h").to_numpy()).ravel()
    series = pd.Series(gpd(times.size, 0.0), times).sample(frac=kept, random_state=0)
    fit = tailrace.fit(series)
    assert 9.9 * kept < fit.record_length < 10.01
    assert "event_list" not in codes(fit)


def test_a_season_cannot_be_taken_from_annual_peaks():
    offsets = pd.to_timedelta(np.random.default_rng(0).integers(0, 360, 40), "D")
    dates = pd.date_range("1980", periods=40, freq="YS") + offsets
    with pytest.raises(tailrace.InputError, match="outside months"):
        tailrace.fit(gev(40), times=dates, months=[1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize("dated", [False, True])
def test_maxima_of_five_years_count_five_years_each(dated):
    annual = gev(200).reshape(40, 5)
    years = np.arange(1800, 2000, 5) + dated * annual.argmax(axis=1)
    fit = tailrace.fit(annual.max(axis=1), times=years)
    stated = tailrace.fit_gev(annual.max(axis=1), observations_per_year=0.2)
    assert fit.record_length == pytest.approx(200, rel=0.02)
    assert fit.return_level(100).level == pytest.approx(stated.return_level(100).level, rel=0.01)


def test_daily_values_without_times_are_cut_into_years_for_maxima():
    days = daily().to_numpy()[: 365 * 40]
    for rate in ({"observations_per_year": 365}, {"record_years": 40}):
        assert (tailrace.fit_gev(days, **rate).extremes == days.reshape(40, 365).max(axis=1)).all()


def test_exceedances_alone_ask_for_their_years_and_are_not_called_clustered():
    assert codes(tailrace.fit(30 + gpd(150), threshold=30)) == {"only_exceedances"}
    assert not codes(tailrace.fit(30 + gpd(150), threshold=30, record_years=50))
    assert not codes(tailrace.fit_gpd(np.sort(gpd(5000))))


def test_in_mostly_dry_years_the_common_levels_are_zero():
    peaks = np.random.default_rng(0).permutation(np.append(np.zeros(33), gev(7, scale=3.0)))
    fit = tailrace.fit(peaks, times=range(1981, 2021))
    levels = fit.return_level([2, 5, 7, 10, 100])
    assert levels.level[:2].tolist() == [0, 0]
    assert levels.ci_upper[0] == levels.predictive_level[0] == 0
    assert (np.diff(levels.level[1:]) > 0).all()
    assert fit.return_period(0.1) == pytest.approx(40 / 7)


def test_claims_sorted_by_size_are_dated_by_their_year():
    years = np.random.default_rng(0).integers(1988, 2002, 371)
    by_size = pd.DataFrame({"year": years, "size": -np.sort(-gpd(371, 0.3))})
    fit = tailrace.fit(by_size)
    assert fit.record_length == pytest.approx(14, abs=0.01)
    assert fit.parameters() == tailrace.fit(by_size.sort_values("year")).parameters()
