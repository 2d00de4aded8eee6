"""Fits of classic data sets against independent maximum-likelihood refits of published analyses.

    python -m benchmarks.levels.published --data FOLDER

FOLDER holds univariate/ and multivariate/ with the CSV files named below: the data sets of the R
packages ismev, evd, evir, extRemes and texmex, and of pyextremes. A figure agrees when it is
within 0.1% or 0.001 of the reference, or rounds to a reference that has only two decimals.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tailrace
from tailrace.tails.fit.result import Fit

Case = tuple[str, list[float], list[float]]


def mle(data: Any, **settings: Any) -> Fit:
    return tailrace.fit(data, estimator="mle", interval="profile", decluster=False, **settings)


def estimates(fit: Fit, origin: dict[str, float] | None = None) -> list[float]:
    """Location (at `origin`), slopes, scale, shape and log-likelihood; a GPD has no location."""
    location, scale, shape = fit.parameters(origin)
    slopes = [row["estimate"] for row in fit.coefficients()]
    return [location] * (fit.distribution != "gpd") + [*slopes, scale, shape, fit.log_likelihood]


def maxima(folder: Path) -> Iterator[Case]:
    def read(name: str) -> Any:
        return tailrace.read(folder / "univariate" / f"{name}.csv")

    fit = mle(read("portpirie"))
    yield "Port Pirie", estimates(fit), [3.87475, 0.19804, -0.05011, 4.3391]
    yield "Port Pirie, 100 years", list(fit.return_level(100)[1:4]), [4.69, 4.49, 5.26]
    fit = mle(read("portpirie"), distribution="gumbel")
    yield "Port Pirie, Gumbel", estimates(fit), [3.869, 0.195, 0, 4.22]

    fremantle = read("fremantle")
    fremantle = fremantle.assign(t=fremantle.index - 1896, row=np.arange(1, 87))
    for names, expected in (
        ([], [1.48234, 0.14127, -0.21743, 43.5666]),
        (["t"], [1.38019, 0.00203, 0.12433, -0.12531, 49.9128]),
        (["row"], [1.38719, 0.00214, 0.12471, -0.12853, 49.7897]),
        (["soi"], [1.48985, 0.06190, 0.13961, -0.26850, 47.2111]),
        (["t", "soi"], [1.38221, 0.00211, 0.05452, 0.12073, -0.14999, 53.8987]),
    ):
        fit = mle(fremantle, column="sea_level_m", location_covariates=names)
        yield f"Fremantle {names}", estimates(fit, dict.fromkeys(names, 0)), expected

    for largest, trend, expected in (
        (1, [], [111.098, 17.176, -0.0767, -222.7145]),
        (5, [], [118.569, 13.660, -0.0879, -731.9667]),
        (10, [], [120.545, 12.784, -0.1130, -1139.0902]),
        (1, ["time"], [96.981, 0.5644, 14.584, -0.0274, -216.0626]),
        (5, ["time"], [104.225, 0.4583, 12.290, -0.0372, -704.7603]),
        (10, ["time"], [104.516, 0.4817, 11.738, -0.0653, -1084.0593]),
    ):
        settings = {"largest": largest, "location_covariates": trend}
        fit = mle(read("venice_rlargest"), distribution="r_largest", **settings)
        yield f"Venice, r = {largest} {trend}", estimates(fit, dict.fromkeys(trend, 1930)), expected

    yield "Oxford", estimates(mle(read("oxford_tmax"))), [83.83855, 4.26005, -0.28727, -228.8965]
    fit = mle(read("fort_collins_precip"), block="calendar_year")
    yield "Fort Collins, years", estimates(fit), [1.34666, 0.53281, 0.17362, -104.9645]
    fit = mle(read("battery_annual_max"))
    found = [*estimates(fit), *fit.return_level([10, 100]).level]
    yield "Battery", found, [1.35261, 0.14680, 0.26428, 17.7591, 1.8040, 2.6706]
    fit = mle(read("potomac_peak_flow") / 1000)
    yield "Potomac", estimates(fit), [87.53575, 42.49925, 0.19077, -576.2116]


def peaks(folder: Path) -> Iterator[Case]:
    def read(name: str) -> Any:
        return tailrace.read(folder / "univariate" / f"{name}.csv").iloc[:, 0]

    rain = read("sw_england_rain")
    fit = mle(rain, threshold=30, observations_per_year=365)
    yield "Rain over 30", estimates(fit), [7.44027, 0.18450, -485.0937]
    yield "Rain over 30, 100 years", [fit.return_level(100).level], [106.3]
    fit = mle(rain.to_numpy(), threshold=30, scale_covariates=["time"])
    slope, scale, shape, height = estimates(fit, {"time": 0})
    found = [np.log(scale), slope, shape, height]
    yield "Rain over 30, trend", found, [1.80392, 1.96265e-5, 0.197744, -484.6016]
    yield "Rain over 10", estimates(mle(rain, threshold=10)), [7.43769, 0.05045, -6123.465]
    fit = mle(100 * np.diff(np.log(read("dowjones"))), threshold=2)
    yield "Dow Jones", estimates(fit), [0.49512, 0.28783, -21.6402]
    fit = mle(read("wooster_tmin"), threshold=10, tail="lower")
    yield "Wooster", estimates(fit), [10.64089, -0.28032, -262.1725]
    fire = read("danish_fire")
    yield "Danish fire", estimates(mle(fire, threshold=10)), [6.97547, 0.49699, -374.893]
    fit = mle(fire, threshold=10, distribution="point_process")
    yield "Danish fire, point process", [fit.shape], [0.49699]

    fort = read("fort_collins_precip")
    yield "Fort Collins", estimates(mle(fort, threshold=0.395)), [0.32248, 0.21191, -85.0783]
    frame = fort.to_frame().assign(u=0.475 * (1 - 0.15 * np.cos(np.pi * fort.index.month / 6)))
    fit = mle(frame, threshold_column="u", observations_per_year=365.25)
    yield "Fort Collins, point process", estimates(fit)[:3], [1.4203, 0.5226, 0.1163]

    for season, chances, scales, shapes in (
        ("summer", [0.9, 0.7, 0.7, 0.85, 0.7], [15.78, 9.12, 32.39, 41.89, 23.21],
         [-0.29, 0.01, 0.02, 0.09, 0.01]),
        ("winter", [0.7] * 5, [6.23, 9.31, 118.63, 19.69, 37.56],
         [-0.37, -0.03, -0.10, 0.11, -0.21]),
    ):  # fmt: skip
        frame = tailrace.read(folder / "multivariate" / f"leeds_{season}.csv")
        columns = zip(frame, chances, strict=True)
        fits = [mle(frame[name], threshold=frame[name].quantile(p)) for name, p in columns]
        yield f"Leeds {season}", [f.scale for f in fits] + [f.shape for f in fits], scales + shapes


def bulletin_17c(folder: Path) -> Iterator[tuple[str, list[float], list[float]]]:
    """Examples 1 and 2. The bulletin's floods of the Moose River are those of its station skew."""
    table = tailrace.read(folder / "records" / "bulletin17c_examples.csv")
    moose, orestimba = (
        table.loc[table["river"] == name, "flow"].to_numpy() for name in ("moose", "orestimba")
    )
    fit = tailrace.fit(moose, distribution="lp3", regional_skew=0.44, regional_skew_mse=0.078)
    yield "Moose River, weighted skew", [*fit.parameters()], [3.3286, 0.1403, 0.421]
    levels = tailrace.fit(moose, distribution="lp3").return_level([10, 100, 500]).level
    yield "Moose River, floods", [*levels], [3261, 4957, 6313]
    fit = tailrace.fit(orestimba, distribution="lp3")
    found = [*fit.parameters(), *fit.return_level([10, 100, 500]).level]
    yield "Orestimba Creek", found, [3.0227, 0.6821, -0.929, 6328, 13_820, 18_150]


def agrees(found: float, expected: float) -> bool:
    return abs(found - expected) <= max(0.001, 0.001 * abs(expected)) or round(found, 2) == expected


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    outcomes = []
    for label, found, expected in (*maxima(data), *peaks(data), *bulletin_17c(data)):
        outcomes.append(all(agrees(*pair) for pair in zip(found, expected, strict=True)))
        verdict = "agrees" if outcomes[-1] else f"DIFFERS from {expected}"
        print(f"{label:30} {' '.join(f'{number:.6g}' for number in found)}  {verdict}")
    print(f"{sum(outcomes)} of {len(outcomes)} agree")
    sys.exit(not all(outcomes))
