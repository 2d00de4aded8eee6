"""The keyword arguments that a type checker sees are the options that the methods accept."""

from typing import get_type_hints

import pytest

from tailrace.tasks.anomaly.options import AnomalyArguments
from tailrace.tasks.eta.options import EtaArguments
from tailrace.tasks.predict.options import PredictArguments
from tailrace.tasks.quantile.options import QuantileArguments
from tailrace.tasks.scenario.options import ScenarioArguments
from tailrace.tasks.storm.options import StormArguments
from tailrace.tasks.table import FAMILIES


@pytest.mark.parametrize(
    ("arguments", "families"),
    [
        (QuantileArguments, {"quantile"}),
        (AnomalyArguments, {"anomaly"}),
        (ScenarioArguments, {"scenario"}),
        (StormArguments, {"scenario", "storm"}),
        (PredictArguments, {"predict"}),
        (EtaArguments, {"predict", "eta"}),
    ],
)
def test_arguments_name_the_options_of_the_method_table(arguments, families):
    methods = [m for family in FAMILIES if family.name in families for m in family.methods]
    options = {name for method in methods for name in method.options.model_fields}
    assert get_type_hints(arguments).keys() == options - {"target", "seed"}
