"""Neither a column's name nor the size of a value may cost the user a measurement."""

import numpy as np
import pandas as pd
import pytest

import tailrace
from tailrace.data.frames import measurements
from tailrace.data.series import as_series

VALUES = np.random.default_rng(0).gumbel(50, 10, 60).round(1)
MAXIMA = np.append(np.random.default_rng(0).uniform(150, 450, 58).round(), 480)


def written(columns, **style):
    return pd.DataFrame(columns).to_csv(index=False, **style).encode()


@pytest.mark.parametrize("name", ["air_quality", "soil Cd", "roadside NO", "index"])
@pytest.mark.parametrize("values", [VALUES, VALUES[:8], VALUES.astype(int)])
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_measurements_named_like_labels_are_measurements(name, values, style):
    if style and len(values) < 20:
        values = values / 4  # Single digits about a comma would be a list of flags.
    frame = tailrace.read(written({name: values, "pm": values}, **style))
    assert frame[name].tolist() == pytest.approx(values.tolist())
    assert measurements(frame) == [name, "pm"]
    assert frame.attrs["tailrace"]["notices"] == []


def test_a_few_whole_grades_stay_numbers():
    frame = tailrace.read(written({"alcohol": VALUES, "quality": np.arange(60) % 7 + 3}))
    assert frame["quality"].dtype == np.float64


def test_true_flags_and_identifiers_are_not_measurements():
    columns = {
        "site_no": ["01646500"] * 60,
        "station": np.arange(60) % 30 * 1000,
        "policy no": np.random.default_rng(0).permutation(60),
        "lat": VALUES,
        "flow": VALUES,
        "flow_cd": ["2,5", "7", ""] * 20,
        "Quality": [0, 0, 9] * 20,
    }
    frame = tailrace.read(written(columns))
    assert measurements(frame) == ["flow"]
    assert frame.loc[0, ["site_no", "flow_cd"]].tolist() == ["01646500", "2,5"]


@pytest.mark.parametrize("container", [np.array, list, pd.Series])
def test_a_true_maximum_that_looks_like_a_code_is_fitted(container):
    fit = tailrace.fit_gev(container([*MAXIMA, 999]))
    beside = tailrace.fit_gev([*MAXIMA, 999.001])
    assert fit.return_level(100).level == pytest.approx(beside.return_level(100).level, rel=1e-4)
    assert "possible_missing_code" in [code for code, _ in fit.warnings]


@pytest.mark.parametrize("codes", [[-999], [99999], [1e20], [9999] * 5])
def test_codes_that_cannot_be_measurements_are_refused_by_position(codes):
    with pytest.raises(tailrace.InputError, match="position 59"):
        as_series(np.append(MAXIMA, codes))


def test_a_cap_that_looks_like_a_code_is_kept():
    assert as_series(np.append(MAXIMA, [999] * 5)).values.max() == 999


@pytest.mark.parametrize("measured", [["pm"], ["pm", "air_quality", "roadside NO"]])
def test_a_fit_names_every_numeric_column_that_it_leaves_out(measured):
    frame = pd.DataFrame(dict.fromkeys(measured, VALUES)).assign(
        index=range(60), depth=2.0, who="x"
    )
    found = tailrace.fit_gev(frame)
    fits = [found] if len(measured) == 1 else [found[name] for name in measured]
    for fit in fits:
        assert ": 'index', 'depth'. " in dict(fit.warnings)["unused_column"]
    assert "unused_column" not in dict(tailrace.fit_gev(frame, column="pm").warnings)
