"""Two small models of simulated rain, each trained once."""

from functools import cache

import tailrace
from tailrace.evaluate.field_simulators import winter_rain
from testbed.training_cache import trained_once

RAIN = winter_rain(winters=6, size=8)
COARSE = RAIN.coarsen(lat=2, lon=2).mean().rename("coarse").rename(lat="y", lon="x")


@cache
def storm_model():
    return trained_once("storms", lambda: tailrace.train(RAIN, task="scenario", steps=5, width=4))


@cache
def downscaler():
    pairs = RAIN.to_dataset().assign(coarse=COARSE)
    small = {"steps": 5, "width": 4, "members": 1, "sweep": False}
    return trained_once(
        "downscaler", lambda: tailrace.train(pairs, task="predict", target="rain", **small)
    )
