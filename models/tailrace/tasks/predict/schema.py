"""What can be asked of a predict model."""

from typing import Annotated, Literal

from pydantic import Field

from tailrace.bundle.checks import Probabilities
from tailrace.bundle.manifest import Details
from tailrace.schema import Count, Frozen, Options, Tail

MOST_SAMPLES = 10_000


class PredictQuery(Options):
    probabilities: Probabilities | None = None
    """For `engression`: give `quantiles`. Each is P(target <= quantile), from 0.001 to 0.999."""
    samples: Annotated[Count, Field(ge=1, le=MOST_SAMPLES)] | None = None
    """For `engression`: give so many `samples` of each row's target."""
    seed: Count = Field(0, ge=0, le=2**63 - 1)
    """The same seed and rows give the same samples."""


class RareEvent(Frozen):
    """What a `rare-event` model warns of."""

    level: float | None
    """The event is a target beyond this, in the user's units. Null if it is a class."""
    tail: Tail
    """The side of the level; or which of two classes, `upper` being the second."""
    alarm_from: float
    """The least probability that raises an alarm."""


class PredictDetails(Details):
    """The part of a manifest that only predict models have."""

    KEY = "predict"

    kind: Literal["value", "class", "event"] = "value"
    classes: list[bool | int | float | str] = Field(default_factory=list)
    """The labels as the user gave them, in the order of the target's `categories`."""
    event: RareEvent | None = None
    baseline: float = 0.0
    """The answer that ignores the row: the standardised median, or the commonest class's code."""
    large_errors: list[float] = Field(default_factory=list)
    """The standardised error that 1 row in 20 exceeds, in the bulk and when extrapolating."""
