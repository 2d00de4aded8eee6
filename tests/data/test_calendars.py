"""Calendar layouts give the series that they were made from."""

import calendar

import numpy as np
import pandas as pd
import pytest

import tailrace
from tailrace.data.series import pick_column

DAYS = pd.date_range("1999-01-01", "2001-12-31", unit="us")
FLOWS = pd.Series(np.random.default_rng(0).lognormal(size=DAYS.size).round(2), DAYS)
MONTHS = dict(enumerate(calendar.month_abbr))
BY_PARTS = FLOWS.set_axis(
    pd.MultiIndex.from_arrays([DAYS.year, DAYS.month, DAYS.day], names=["YEAR", "MONTH", "DD"])
)
LAYOUTS = {
    "months by days": BY_PARTS.unstack("DD").add_prefix("FLOW").assign(MAX=9.0).to_csv(),
    "days by months": BY_PARTS.unstack("MONTH").rename(columns=MONTHS).to_csv(),
    "no header": "".join(f"0101 {day:%Y %m %d} {flow} A\n" for day, flow in FLOWS.items()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_daily_values(layout):
    found = pick_column(tailrace.read(LAYOUTS[layout].encode()), None)
    np.testing.assert_array_equal(found.values, FLOWS)
    np.testing.assert_array_equal(found.times, DAYS)


def test_numbered_columns_that_fill_30_february_are_no_calendar():
    lags = BY_PARTS.unstack("DD").fillna(1.0).add_prefix("lag")
    assert tailrace.read(lags.to_csv().encode()).shape == (36, 31)


@pytest.mark.parametrize("first_month", [1, 10])
def test_years_by_months_are_one_series_unless_a_column_is_named(first_month):
    times = pd.date_range(f"1970-{first_month}", periods=480, freq="MS")
    monthly = pd.Series(np.random.default_rng(0).gumbel(50, 10, 480).round(1), times)
    years = pd.Index(times.year[11::12], name="Year")
    table = pd.DataFrame(monthly.to_numpy().reshape(40, 12), years, times[:12].strftime("%B"))
    frame = tailrace.read(table.assign(Annual=table.max(axis=1)).to_csv().encode())
    fit = tailrace.fit(frame)
    assert fit.parameters() == tailrace.fit(monthly).parameters()
    np.testing.assert_array_equal(fit.days, tailrace.fit(monthly).days)
    assert tailrace.fit(frame, column="Annual").count == 40
