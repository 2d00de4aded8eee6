"""Files as agencies and tools lay them out, with made-up values: each gives the series put in."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tailrace
from tailrace import InputError
from tailrace.data.series import as_series, pick_column

RNG = np.random.default_rng(0)


def made(index):
    return pd.Series(RNG.gumbel(40, 9, len(index)).round(1), index.as_unit("us"))


DAILY = made(pd.date_range("2011-01-01", "2013-12-31"))
HOURLY = made(pd.date_range("2020-01-01", periods=1200, freq="h"))
YEARLY = made(pd.date_range("1981", periods=40, freq="YS"))


def lines(series, form, head=""):
    return head + "".join(form.format(t=time, v=value) + "\n" for time, value in series.items())


def marked(series, rows, good, bad, head=""):
    """`series`, of which these `rows` are written in the `bad` form, and what is left of it."""
    forms = [bad if at in rows else good for at in range(len(series))]
    text = "".join(
        f.format(t=t, v=v) + "\n" for f, (t, v) in zip(forms, series.items(), strict=True)
    )
    return head + text, series.mask(np.isin(np.arange(len(series)), rows))


def found(text, column=None, **options):
    return pick_column(tailrace.read(text.encode(), **options), column)


def assert_gives(series, expected):
    np.testing.assert_allclose(series.values, expected)
    np.testing.assert_array_equal(series.times, expected.index)


DAYS_BY_MONTHS = DAILY.groupby([DAILY.index.year, DAILY.index.day, DAILY.index.month]).sum()
LAYOUTS = {
    "year and day number": (lines(DAILY, "{t.year},{t.day_of_year},{v}", "YEAR,DOY,Q\n"), DAILY),
    "day number of any name": (lines(DAILY, "{t.year},{t.day_of_year},{v}", "an,j,Q\n"), DAILY),
    "hours, no header": (lines(HOURLY, "{t.year},{t.month},{t.day},{t.hour},{v}"), HOURLY),
    "hours and minutes in digits": (lines(HOURLY, "{t:%Y%m%d;%H%M};{v}"), HOURLY),
    "hour after a dash": (lines(HOURLY, "{t:%F-%H}; {v}", "time (YYYY-MM-DD-HH); h (m)\n"), HOURLY),
    "dates of any name": (
        lines(DAILY, "750;PARIS;{t:%Y%m%d};{v}", "POSTE;NOM;AAAAMMJJ;RR\n"),
        DAILY,
    ),
    "pandas, one column": (lines(YEARLY, "{t:%F},{v}", ",flow\n"), YEARLY),
    "pandas, numbered stations": (lines(YEARLY, "{t.year},{v},7", ",4100,4200\n"), YEARLY),
    "R, no name for the dates": (lines(DAILY, "{t:%Y%m%d},{v},2.5", "flow,stage\n"), DAILY),
    "three decimals": (
        lines(DAILY, "{t:%F};--:--; {v:9.3f}", "# missing: -999.000\nYYYY-MM-DD;hh:mm; Value\n"),
        DAILY,
    ),
    "tables in the preamble": (
        lines(
            DAILY,
            "{t:%d.%m.%Y %T}    {v:9.3f}",
            "Pegelnullpunkt:\n  seit:  Höhe:\n   01.01.1980   500.00\n   01.01.1990   500.20\n"
            "Koordinaten:\n   01.01.1970   11 01 01   47 01 01\nWerte:\n",
        ),
        DAILY,
    ),
    "notes beside the rows": (
        lines(
            DAILY[:2],
            "{t:%F};06:00:00;{v};G;;Anteckning",
            "Från;Till;Höjd\n2011-01-01 00:00:00;2013-12-31 23:59:59;25.0\n\n"
            "Datum;Tid (UTC);Flöde;Kvalitet;;Utsnitt:\n",
        )
        + lines(DAILY[2:], "{t:%F};06:00:00;{v};G"),
        DAILY,
    ),
    "a table of the place first": (
        lines(DAILY, "{t:%F},{v}", "latitude,longitude,timezone\n50.5,10.5,GMT\n\ntime,q (m³/s)\n"),
        DAILY,
    ),
    "a small table like the data": (
        lines(YEARLY, "{t.year},{v}", "id,height\n12,200\n\nyear,q\n"),
        YEARLY,
    ),
    "spaces and tabs": (
        lines(DAILY, "{t:%Y %m %d} 00\t{v}", "  45.00\n 100.00\nYear Mnth Day Hr q(mm/day)\n"),
        DAILY,
    ),
    "peaks in sections": (
        lines(
            YEARLY,
            "{t:%d %b %Y},  {v:.3f},  1.000",
            "[POT Details]\nThreshold, 8.000\n[End]\n[POT Values]\n",
        )
        + "[End]\n",
        YEARLY,
    ),
    "days by months, no header": (
        DAYS_BY_MONTHS.unstack(fill_value=-999).to_csv(sep=" ", header=False),
        DAILY,
    ),
    "summary rows": (
        lines(YEARLY, "{t.year},{v}", "Year,Peak\n") + "Mean,45\nMax,80\nSD,9\nCV,0.2\n",
        YEARLY,
    ),
    "lists in JSON": (
        json.dumps({"lat": 5.5, "daily": {"time": [*DAILY.index.astype(str)], "q": [*DAILY]}}),
        DAILY,
    ),
    "an accent after a megabyte": (
        lines(DAILY, "{t:%F},{v}," + "x" * 1000, "date,q,note\n")[:-2] + "é\n",
        DAILY,
    ),
    "units that split at spaces": (
        lines(
            HOURLY,
            "1) {t:%Y/%m/%d %T}  {v}",
            "Cycle Date Time level\nNumber yyyy mm dd hh mi ssf f\n",
        ),
        HOURLY,
    ),
    "a column named #": (
        lines(HOURLY, "1,{t:%F %T},{v},,", '"#","Date","T","Coupler","End"\n'),
        HOURLY,
    ),
    "hours with a zone": (lines(HOURLY, "{t:%Y/%m/%d;%H%M} UTC;{v}", "Data;Hora;P\n"), HOURLY),
    "marked as estimates": (lines(YEARLY, "{t.year},{v}*", "year,rain\n"), YEARLY),
    "a zone's name": (lines(HOURLY.shift(-5, "h"), "{t:%F %R} EST,{v}", "time,q\n"), HOURLY),
    "a column of zones": (
        lines(HOURLY.shift(-4, "h"), "{t:%F %R}\tEDT\t{v}", "datetime\ttz_cd\tq\n"),
        HOURLY,
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_its_series(layout):
    text, expected = LAYOUTS[layout]
    assert_gives(found(text), expected)


DISOWNED = {
    "do not use": marked(
        HOURLY,
        [5, 90],
        "{t:%Y/%m/%d %T} {v} 1 1",
        "{t:%Y/%m/%d %T} 95.5 3 0",
        "# COLUMN 4 is a QC flag (3 = doubtful)\n"
        "# COLUMN 5 is a use flag (1 = use, 0 = do not use)\n",
    ),
    "declared null": marked(
        HOURLY - 50, [7], "{t:%F %T},{v}", "{t:%F %T},-44.4444", "# NULL VALUE -44.4444\ntime,h\n"
    ),
    "declared codes": marked(
        DAILY * 15,
        [3, 8],
        "{t:%Y%m%d},{v}",
        "{t:%Y%m%d},9990",
        "9990 and 9991 are codes\nDATE,SX\n",
    ),
    "codes beside 999": marked(DAILY, [6, 7, 8], "{t:%F},{v}", "{t:%F},99{t.day}", "date,SX\n"),
    "totals of several days": marked(
        DAILY,
        [30, 400],
        "{t:%Y,%m,%d},{v},1",
        "{t:%Y,%m,%d},300.5,28",
        "Year,Month,Day,Rain (mm),Period over which rainfall was measured (days)\n",
    ),
    "a failed check": marked(
        DAILY, [9], '{t:%F},{v},",,7,"', '{t:%F},762.0,",G,7,"', "DATE,PRCP,PRCP_ATTRIBUTES\n"
    ),
    "a word for a flag": marked(DAILY, [9], "{t:%F},{v},ok", "{t:%F},762,Bad", "date,q,quality\n"),
    **{
        f"USGS code {code}": marked(
            YEARLY, [4], "{t:%F}\t{v}\t", "{t:%F}\t900\t" + code, "peak_dt\tpeak_va\tpeak_cd\n"
        )
        for code in ("3", "2,7", "O")
    },
    **{
        f"USGS qualifier {code}": marked(
            YEARLY, [4], "{t:%F},,{v}", f'{{t:%F}},"{code}",900', "time,qualifier,value\n"
        )
        for code in ("DAMFAILURE", "['ESTIMATED', 'HISTORIC']")
    },
}


@pytest.mark.parametrize("kind", DISOWNED)
def test_what_a_file_disowns_is_left_out_with_a_warning(kind):
    text, expected = DISOWNED[kind]
    series = found(text)
    assert_gives(series, expected)
    assert {"disowned_values", "historic_peaks", "missing_code"} & dict(series.notices).keys()
    assert np.isfinite(found(text, keep_codes=True).values).all()


def test_a_count_of_gaps_above_the_table_is_no_code():
    text = lines(YEARLY, "{t.year},{v}", f"# missing values: 12, maximum {YEARLY.max()}\nyear,q\n")
    assert_gives(found(text), YEARLY)


def test_a_code_that_is_declared_for_one_column_spares_the_others():
    text = "SX = snow; 997 and 999 are codes\nyear,SX,P\n2001,3,980\n2002,997,999\n2003,5,1020\n"
    assert (np.isnan(found(text, "SX").values[1]), found(text, "P").values[1]) == (True, 999)


def test_a_last_station_with_letters_is_no_footer():
    text = lines(YEARLY, "1001,{t.year},{v}", "id,year,q\n") + lines(YEARLY[:9], "X1,{t.year},{v}")
    assert len(tailrace.read(text.encode())) == 49


PAGE = {"type": "FeatureCollection", "features": [{"properties": {"time": "2020-01-01", "q": 1}}]}
REFUSED = {
    "told apart by column 'column_3'": lines(
        DAILY, "X1,{t:%Y%m%d},TMAX,{v},,7\nX1,{t:%Y%m%d},PRCP,0,,7"
    ),
    "told apart by column 'REGION'": lines(YEARLY, "N,{t.year},{v}", "REGION,YEAR,ANNUAL\n")
    + lines(YEARLY, "S,{t.year},{v}"),
    "told apart by column 'site_no'": lines(YEARLY, "0100,{t:%F},{v}", "site_no,peak_dt,peak_va\n")
    + lines(YEARLY[:1], "0200,{t:%F},{v}")
    + lines(YEARLY[1:].shift(40, "D"), "0200,{t:%F},{v}"),
    "fixed-width text is not read": "XX1201101PRCP    0  7    0  7    5  7\n" * 3
    + "XX1201102PRCP    0  7-9999   -9999   \n"
    + "XX1201103PRCP    0  7    0  7    5  7\n",
    "format \\(.dia\\) is not read": "[IDT;*DIF*;A;X;20200101]\n[WRD]\n20200101;0310;1/0;188:\n",
    "CST has no single meaning": lines(HOURLY, "{t:%F %R} CST,{v}", "time,q\n"),
    "incomplete": json.dumps(PAGE | {"links": [{"rel": "next", "href": "page2"}]}),
    "one page": json.dumps({"Datapoints": [{"Timestamp": 1e9, "Sum": 2}], "NextToken": "a"}),
    "longer reply": json.dumps(PAGE | {"numberMatched": 30}),
    "'>500' is not a number; correct it$": lines(YEARLY, "{v}", "q\n") + ">500\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_its_cause(message):
    with pytest.raises(InputError, match=message):
        found(REFUSED[message])


def test_joined_pages_are_whole():
    first = json.dumps(PAGE | {"links": [{"rel": "next"}], "numberMatched": 2})
    assert found(f"{first}\n{json.dumps(PAGE | {'numberMatched': 2})}").values.size == 2


def test_headers_as_pandas_writes_them_name_the_columns():
    assert list(tailrace.read(LAYOUTS["pandas, numbered stations"][0].encode())) == ["4100", "4200"]
    with pytest.raises(InputError, match=r"no column 'rain'; the columns are 'flow'$"):
        found(LAYOUTS["pandas, one column"][0], "rain")


def test_a_late_accent_stays_utf8():
    assert (
        tailrace.read(LAYOUTS["an accent after a megabyte"][0].encode())["note"].iloc[-1][-1] == "é"
    )


def test_decimal_years():
    series = found(
        "".join(f"  {2011 + (m + 0.5) / 12:.4f};  {7000 + m % 7}; 0;000\n" for m in range(120))
    )
    months = np.arange("2011-01", "2021-01", dtype="datetime64[M]")
    np.testing.assert_array_equal(series.times.astype("datetime64[M]"), months)


def test_a_calendar_of_360_days_is_read_as_xarray_gives_it():
    days = xr.date_range("2011", periods=1080, calendar="360_day", use_cftime=True)
    field = xr.DataArray(DAILY.to_numpy()[:1080], {"time": days}, name="pr")
    apart = found(field.to_dataframe().to_csv()).times - as_series(field).times
    assert np.abs(apart).max() < np.timedelta64(1, "ms")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["504", "1.03 K", "2 Mil"], [504, 1030, 2e6]),
        (["1.5K", "2.5K", "1.2M", "1B"], [1500, 2500, 1.2e6, 1e9]),
        (["504 kB/s", "747 kB/s", "1.03 MB/s"], [504, 747, 1030]),
        (["290.5 K", "291 K"], [290.5, 291]),
    ],
)
def test_scaled_units(cells, expected):
    assert found("\n".join(["x", *cells])).values == pytest.approx(expected)


def test_a_change_is_taken_since_the_last_value():
    text, rates = marked(DAILY, [5, 6, 90], "{t:%F},{v}", "{t:%F},.", "DATE,RATE\n")
    assert_gives(found(text, changes="difference"), rates.dropna().diff()[1:])


def test_only_the_column_asked_for_must_have_changes():
    text = lines(DAILY, "{t:%F},{v},-0.{t.day}%", "Date,Price,Change %\n")
    assert_gives(found(text, "Price", changes="log"), np.log(DAILY).diff()[1:])
    with pytest.raises(InputError, match="'Change %' has negative values"):
        found(text, "Change %", changes="log")


def test_changes_stay_within_each_record():
    text = lines(DAILY, "{t:%F},A,{v}\n{t:%F},B,1000", "date,ticker,price\n")
    frame = tailrace.read(text.encode(), changes="difference")
    np.testing.assert_allclose(frame["price"][frame["ticker"] == "A"], DAILY.diff()[1:])
    assert not frame["price"][frame["ticker"] == "B"].any()


def saved(dataset, folder, **options):
    dataset.to_netcdf(folder / "data.nc", **options)
    with tailrace.read(folder / "data.nc") as opened:
        return opened.load()


@pytest.mark.parametrize("packed", [False, True])
def test_values_outside_a_valid_range_are_left_out(tmp_path, packed):
    spoiled = DAILY.mask(DAILY.index.day_of_year == 100, 3000).rename_axis("time")
    limits = np.array([0, 20_000], np.int16) if packed else [0.0, 2000.0]
    dataset = spoiled.to_xarray().assign_attrs(valid_range=limits).to_dataset(name="q")
    packing = {"q": {"dtype": "int16", "scale_factor": 0.1, "_FillValue": -1}} if packed else None
    opened = saved(dataset, tmp_path, encoding=packing)
    with xr.open_dataset(tmp_path / "data.nc") as by_xarray:
        for data in (opened, opened["q"], by_xarray, by_xarray["q"]):
            series = as_series(data)
            assert_gives(series, DAILY.mask(spoiled == 3000))
            assert "Left out 3 values" in dict(series.notices)["disowned_values"]


def test_a_grid_keeps_to_its_valid_range():
    values = np.column_stack([YEARLY, YEARLY.mask(YEARLY.index.year == 1990, 5000)])
    field = xr.DataArray(values, {"time": YEARLY.index}, ("time", "x"), attrs={"valid_max": 2000})
    assert tailrace.fit(field, dim="time").count.values.tolist() == [40, 39]


@pytest.mark.parametrize(("unit", "step"), [("months", 12), ("years", 1)])
def test_months_and_years_since(tmp_path, unit, step):
    time = ("time", np.arange(40.0) * step, {"units": f"{unit} since 1981-1-1 00:00:00"})
    dataset = xr.Dataset({"q": ("time", YEARLY.to_numpy())}, {"time": time})
    assert_gives(as_series(saved(dataset, tmp_path)), YEARLY)


def test_two_versions_of_one_place_are_one_series(tmp_path):
    is_late = DAILY.index > "2013-10"
    values = np.column_stack([DAILY.mask(is_late), DAILY.where(is_late)])
    dataset = xr.Dataset({"q": (("time", "expver"), values)}, {"time": DAILY.index})
    assert_gives(as_series(saved(dataset, tmp_path)), DAILY)


def test_ghcn_without_a_header_loses_the_values_that_failed_a_check():
    row = "XX000000001,{t:%Y%m%d},PRCP,{v},,,7,0700"
    text, kept = marked(DAILY, [0, 700], row, row.replace(",,,7", ",,G,7"))
    text += lines(DAILY, row.replace("PRCP", "TMAX"))
    series = found(text, "column_4", where="column_3=PRCP")
    assert_gives(series, kept)
    assert "Left out 2 of the values" in dict(series.notices)["disowned_values"]
    assert_gives(found(text, "column_4", where="column_3=PRCP", keep_codes=True), DAILY)


def test_a_station_number_in_the_header_is_no_value():
    text = lines(YEARLY, "{t.year},{v},7", ",4100,4200\n")
    assert_gives(found(text, "4100"), YEARLY)
    with pytest.raises(InputError, match="the columns are '4100', '4200'"):
        found(text, "column_2")
