"""Training finds a column however it is spelt, and stores the table's own spelling."""

from typing import get_type_hints

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tailrace
from tailrace import InputError
from tailrace.tasks.quantile.backtest.refits import Backtest
from tailrace.tasks.train import draft

FLOW, RAIN, WIND = NAMES = ["Flow (m3/s)", "Rain", "wind_speed"]
TABLE = pd.DataFrame(np.random.default_rng(0).gumbel(size=(400, 3)), columns=NAMES)
QUANTILE = {"task": "quantile", "method": "unconditional"}
SCENARIO = {"task": "scenario", "method": "gaussian-copula"}
ETA = {"task": "predict", "method": "eta", "steps": 2, "members": 1, "sweep": False}


@pytest.mark.parametrize(
    ("method", "typed", "stored"),
    [
        (
            QUANTILE,
            {"target": "flow", "columns": ["Wind Speed"]},
            {"target": FLOW, "columns": [WIND]},
        ),
        (
            {"task": "predict", "method": "ordinary", "steps": 2},
            {"target": "RAIN"},
            {"target": RAIN},
        ),
        (SCENARIO, {"severity": "flow"}, {"severity": FLOW}),
        (SCENARIO, {"severity": {"rain": 2, "FLOW": 1}}, {"severity": {RAIN: 2, FLOW: 1}}),
        (
            ETA | {"reference": TABLE},
            {"target": ["flow", "rain"], "severity": "rain", "reference_column": "rain"},
            {"target": [FLOW, RAIN], "severity": RAIN, "reference_column": RAIN},
        ),
    ],
)
def test_the_settings_hold_the_tables_spelling(method, typed, stored):
    settings = draft(TABLE, **method, **typed).manifest.settings
    assert {name: settings[name] for name in typed} == stored


def test_a_column_of_labels():
    model = draft(TABLE.assign(Label=0), task="anomaly", method="gmm", target="label", folds=2)
    assert model.manifest.detector.label_column == "Label"


def test_an_index():
    model = draft(TABLE.set_index(RAIN), **QUANTILE, target="flow", columns=["rain"])
    assert [column.name for column in model.manifest.columns] == [RAIN]


def test_a_variable_and_a_station():
    places = {"lon": ("station", [0.0, 1, 2]), "lat": ("station", [0.0, 1, 0]), "station": NAMES}
    fields = xr.Dataset({"Peak": (("sample", "station"), TABLE[:40].to_numpy())}, places)
    model = draft(
        fields, task="scenario", method="brown-resnick", columns=["peak"], severity="rain"
    )
    assert [model.manifest.settings[name] for name in ("columns", "severity")] == [["Peak"], RAIN]


def test_a_column_called_max_is_not_the_statistic():
    model = draft(TABLE.rename(columns={RAIN: "max"}), **SCENARIO, severity="Max")
    assert model.manifest.settings["severity"] == {"max": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["rain", "Rain"]}, "given twice"),
        ({"severity": {"rain": 1, "Rain": 2}}, "two weights"),
        ({"severity": "snow"}, "no column 'snow'"),
    ],
)
def test_names_that_clash_or_match_nothing_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        draft(TABLE, **SCENARIO, **options)


def test_a_backtest_finds_its_target_and_shows_its_result():
    table = TABLE.rename(columns={RAIN: "<Rain>"})
    result = tailrace.backtest(table, target="rain", method="unconditional", refits=1)
    assert result.summary["settings"]["target"] == "<Rain>"
    frame = result.to_frame()
    assert (frame["observed"] > frame[0.99]).sum() == result.summary["tests"][0]["breaches"]
    assert repr(result).startswith("Backtest of '<Rain>' on 200 rows")
    assert "&lt;Rain&gt;" in result._repr_html_()
    assert get_type_hints(Backtest).keys() == set(Backtest._fields)
