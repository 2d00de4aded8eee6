"""The scenario task's options and its lines of the method table. It imports no torch."""

from typing import Literal

from pydantic import Field

from tailrace.bundle.fields.severity import SeverityChoice
from tailrace.dependence.settings import GraphKind, GraphOptions
from tailrace.schema import Count, Number, Tail
from tailrace.training.options import (
    Method,
    NetworkOptions,
    SeverityLike,
    TailModelArguments,
    TaskOptions,
)


class SeverityOptions(TaskOptions):
    """What a period refers to, for tables and fields alike."""

    severity: SeverityChoice = "sum"
    """What ranks scenarios: `sum`, `mean`, `max`, `min`, a column, or weights by column or in the
    columns' order."""
    tail: Tail = "upper"
    """The side of the severity that is bad. Both sides are learned, and a query may ask either."""
    observations_per_year: Number | None = Field(None, ge=1e-3, le=1e12)
    """How many rows make a year. It replaces what the times would say."""
    decluster: bool | Literal["auto"] = "auto"
    """Count a run of extreme rows as one event in periods. `auto` does so for rows with times."""


class ScenarioOptions(SeverityOptions):
    tail_fraction: Number | None = Field(None, ge=0.005, le=0.4)
    """The share of rows in each GPD tail. By default 4 / sqrt(rows), from 0.01 to 0.2."""


class NetworkScenarioOptions(ScenarioOptions, NetworkOptions):
    pass


class AutoScenarioOptions(NetworkScenarioOptions):
    effort: Number = Field(1.0, ge=0.1, le=10)
    """Multiplies the rows and draws that compare methods. From 2 on, networks compete too."""


class FlowOptions(NetworkScenarioOptions):
    couplings: Count = Field(6, ge=2, le=16)
    """Coupling layers in the flow."""


class HybridOptions(NetworkScenarioOptions):
    tail_weight: Number = Field(1.0, ge=0, le=1000)
    """The weight on the distance between generated extremes and GPD quantiles."""


class SparOptions(NetworkScenarioOptions):
    radius: Literal["gpd", "gauge"] = "gpd"
    """The radius's law beyond its threshold: a GPD, or the geometric model's truncated gamma."""
    radial_fraction: Number = Field(0.15, ge=0.01, le=0.4)
    """The share of rows beyond that threshold."""


class HuslerReissOptions(ScenarioOptions, GraphOptions):
    pass


class ScenarioArguments(TailModelArguments, total=False):
    """The options of all scenario methods for tables, as keyword arguments of `train`."""

    severity: SeverityLike
    observations_per_year: float | None
    decluster: bool | Literal["auto"]
    effort: float
    couplings: int
    tail_weight: float
    radius: Literal["gpd", "gauge"]
    radial_fraction: float
    graph: GraphKind
    penalty: float | None


def _line(name: str, fit: str, options: type[ScenarioOptions]) -> Method:
    return Method("scenario", name, f"tailrace.tasks.scenario.train.methods.{fit}", options)


METHODS = (
    _line("auto", "auto:fit", AutoScenarioOptions),
    _line("heffernan-tawn", "heffernan_tawn:fit", ScenarioOptions),
    _line("pareto-flow", "pareto_flow:fit", FlowOptions),
    _line("spar", "spar:fit", SparOptions),
    _line("comet", "comet:fit", FlowOptions),
    _line("evt-vae", "evt_vae:fit", HybridOptions),
    _line("evt-gan", "evt_gan:fit", HybridOptions),
    _line("pareto-gan", "pareto_gan:fit", NetworkScenarioOptions),
    _line("husler-reiss", "husler_reiss:fit", HuslerReissOptions),
    _line("gaussian-copula", "copulas:fit_gaussian", ScenarioOptions),
    _line("student-copula", "copulas:fit_student", ScenarioOptions),
)
