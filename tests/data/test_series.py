import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

from tailrace import InputError
from tailrace.data.codes import find_codes
from tailrace.data.frames import as_frame, pick_variable
from tailrace.data.series import as_series, pick_column

DAYS = np.array(["2020-01-30", "2020-01-31", "2020-02-01"], "datetime64[us]")
VALUES = [1.0, np.nan, 3.0]


@pytest.mark.parametrize(
    "values",
    [
        [1, None, Decimal(3)],
        np.array(VALUES, np.float32)[:, None],
        np.ma.masked_equal([1, 2, 3], 2),
        pd.Series([1, pd.NA, 3], dtype="Int64"),
        pl.Series([1, None, 3]),
        pa.array([1, None, 3]),
        xr.DataArray(VALUES),
    ],
    ids=lambda values: type(values).__module__,
)
def test_values_from_any_library(values):
    found = as_series(values)
    np.testing.assert_array_equal(found.values, VALUES)
    assert found.values.dtype == np.float64
    assert found.times is None


@pytest.mark.parametrize(
    "times",
    [
        ["2020-01-30", "2020-01-31T01:00+01:00", "2020-02-01T00:00Z"],
        ["30/01/2020", "31/01/2020", "01/02/2020"],
        [date(2020, 1, 30), datetime(2020, 1, 31, tzinfo=UTC), pd.Timestamp("2020-02-01")],
        [20200130, 20200131, 20200201],
        DAYS.astype("datetime64[s]").astype(int),
        DAYS.astype("datetime64[ms]").astype(float),
        pd.Series(DAYS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pd.PeriodIndex(DAYS, freq="D"),
        pl.Series(DAYS).dt.date(),
        xr.date_range("2020-01-30", periods=3, calendar="noleap", use_cftime=True),
    ],
)
def test_times_in_any_form(times):
    np.testing.assert_array_equal(as_series(VALUES, times).times, DAYS)


@pytest.mark.parametrize(
    "data",
    [
        pd.Series(VALUES, DAYS),
        pd.DataFrame({"Date": DAYS.astype(str), "flow": VALUES}),
        pl.DataFrame({"when": DAYS, "flow": VALUES}),
        xr.Dataset({"flow": ("time", VALUES)}, {"time": DAYS}),
    ],
    ids=lambda data: type(data).__module__,
)
def test_a_container_brings_its_own_times(data):
    np.testing.assert_array_equal(as_series(data).times, DAYS)


def test_an_index_of_years_is_times_and_row_numbers_are_not():
    assert str(as_series(pd.Series(VALUES, [1990, 1991, 1993])).times[2])[:4] == "1993"
    assert as_series(pd.Series(VALUES, [7, 950, 1993])).times is None


@pytest.mark.parametrize(
    ("values", "times", "message"),
    [
        ([1, "2", "x"], None, "position 2: 'x' is text"),
        ([1.5, True], None, "position 1: True is not a number"),
        (np.array([1, np.inf]), None, "position 1: inf"),
        ([1, 10**400], None, "position 1: the number is too large"),
        (np.ones((2, 2)), None, "shape"),
        ("123", None, "not str"),
        (pd.Series(["1", "a"], name="flow"), None, "column 'flow', position 1"),
        ([1, 2], [1990], "2 values but 1 times"),
        ([1, 2], ["2020-01-01", "soon"], "position 1: 'soon' is not a date"),
        ([1, 2], ["2020-01-01", None], "position 1: the value 2 has no time"),
        ([1, 2], [1e9, float("inf")], "position 1: inf is not a time"),
    ],
)
def test_bad_input_is_named(values, times, message):
    with pytest.raises(InputError, match=message):
        as_series(values, times)


def test_columns_are_found_whatever_their_case_and_listed_when_unclear():
    frame = pd.DataFrame({" Water Level ": VALUES, "Sigma (m)": VALUES})
    assert pick_column(frame, "water_level").name == " Water Level "
    assert pick_column(frame, "sigma").name == "Sigma (m)"
    for column in (None, "depth"):
        with pytest.raises(InputError, match=r"' Water Level ', 'Sigma \(m\)'"):
            pick_column(frame, column)


FLOWS = np.random.default_rng(0).lognormal(8.5, 0.6, 80).round(-1)
RAIN = np.random.default_rng(0).exponential(0.3, 500).round(2)


@pytest.mark.parametrize(
    ("values", "extra", "missing"),
    [
        (FLOWS, [9999, 999], []),
        (FLOWS / 2.5 // 1 % 9500, [9999], []),
        (FLOWS, [10_000] * 30, []),
        (FLOWS, [-999], [-999]),
        (RAIN, [-1] * 3, [-1]),
        (np.arange(300.0) % 30, [-1] * 10, []),
        (RAIN - 0.5, [-1] * 3, []),
        (FLOWS, [9999.9], [9999.9]),
        (FLOWS, [9999] * 12, [9999]),
        (FLOWS / 10, [9999, -9999], [-9999, 9999]),
        (RAIN, [99.99], [99.99]),
        (RAIN, [float(np.float32(9999.9))], [float(np.float32(9999.9))]),
        (RAIN * 25, [99.9], []),
        (np.arange(1000.0), [999], []),
        (FLOWS - 5000, [-999, -99], []),
    ],
)
def test_codes_are_told_from_measurements(values, extra, missing):
    assert list(find_codes(np.append(values, extra)).missing) == missing


def test_tables_from_any_library():
    expected = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    labelled = xr.DataArray(expected.to_numpy(), {"site": ["a", "b"]}, ("row", "site"))
    for data in (pl.from_pandas(expected), pa.table(expected), expected.to_xarray(), labelled):
        assert as_frame(data).to_dict("list") == expected.to_dict("list")
    assert pick_variable(xr.Dataset({"pr": labelled, "crs": 0}), None).name == "pr"


def test_a_plain_array_does_not_load_pandas():
    program = (
        "import sys, tailrace.data.series as s; s.as_series([1.0], [1990]); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "numpy" in loaded
    assert not {"pandas", "pyarrow"} & set(loaded)
