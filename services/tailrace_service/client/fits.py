"""A tail that the service has fitted."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tailrace.errors import InputError, Notice
from tailrace_service.client.connection import Connection

if TYPE_CHECKING:
    import pandas as pd


class RemoteFit:
    """Answers as a local `Fit` does. The service keeps the fit cached between questions."""

    def __init__(
        self, connection: Connection, request: dict[str, Any], notices: tuple[Notice, ...] = ()
    ) -> None:
        self._connection, self._request = connection, request
        answer = self.answer()
        found = answer["fit"]
        self.distribution: str = found["distribution"]
        self.location: float | None = found.get("location")
        self.threshold: float | None = found.get("threshold")
        self.scale: float = found["scale"]
        self.shape: float = found["shape"]
        self.log_likelihood: float | None = found["log_likelihood"]
        self.count: int = found["count"]
        self.rate: float | None = found.get("rate")
        self.record_length: float = found["record_length"]
        self.period_unit: str = answer["period_unit"]
        self.settings: dict[str, Any] = answer["settings"]
        self.warnings = (*notices, *(Notice(**warning) for warning in answer["warnings"]))

    def __repr__(self) -> str:
        return f"RemoteFit({self.distribution}, scale={self.scale:.4g}, shape={self.shape:.3f})"

    def answer(self, **asked: Any) -> dict[str, Any]:
        """What `POST /v1/return-levels` gives."""
        return self._connection.json("POST", "/v1/return-levels", self._request | asked)

    def return_level(
        self, periods: Any = None, confidence: float = 0.95, **asked: Any
    ) -> "pd.DataFrame":
        """`period`, `level`, `ci_lower`, `ci_upper` and `annual_probability`."""
        from tailrace_service.client.frames import levels_frame

        return levels_frame(self.answer(**level_query(periods, confidence, asked)), periods)

    def return_period(self, values: Any) -> np.ndarray:
        return self._numbers("return_period_of", values, "return_periods", "period", np.inf)

    def value_at_risk(self, probabilities: Any) -> np.ndarray:
        return self._risk("value_at_risk", probabilities)

    def expected_shortfall(self, probabilities: Any) -> np.ndarray:
        return self._risk("expected_shortfall", probabilities)

    def _risk(self, name: str, probabilities: Any) -> np.ndarray:
        unbounded = np.inf if self.settings["tail"] == "upper" else -np.inf
        return self._numbers(name, probabilities, name, "value", unbounded)

    def _numbers(self, option: str, given: Any, rows: str, field: str, unbounded: float) -> Any:
        found = self.answer(**{option: np.atleast_1d(given)}).get(rows, [])
        numbers = np.array([unbounded if row[field] is None else row[field] for row in found])
        return numbers[0] if np.isscalar(given) else numbers


def stated_law(fit: Any, task: str, tail: str | None) -> dict[str, Any]:
    """A local or remote fit as the parameters of a `reference`, where those say the same."""
    settings, per = fit.settings, "year" if fit.period_unit == "years" else "row"
    if settings["tail"] != (tail or "upper"):
        raise InputError(f"the reference is a fit of the {settings['tail']} tail: give that `tail`")
    law = {"distribution": fit.distribution, "scale": fit.scale, "shape": fit.shape, "per": per}
    # A generator counts events as a fit does. A predictor needs the law of every exceedance.
    if fit.distribution == "gpd" and (task == "scenario" or not settings.get("decluster")):
        return law | {"threshold": fit.threshold, "rate": fit.rate}
    if fit.distribution in ("gev", "gumbel") and fit.count <= fit.record_length + 1:
        return law | {"distribution": "gev", "location": fit.location}
    raise InputError("this fit cannot be sent as a reference: give the sample that it came from")


def level_query(periods: Any, confidence: float, asked: dict[str, Any]) -> dict[str, Any]:
    lists = {"periods": periods, "annual_probabilities": asked.pop("annual_probabilities", None)}
    given = {name: np.atleast_1d(value) for name, value in lists.items() if value is not None}
    return given | {"confidence": confidence} | asked
