"""Drawing scenarios, defined once for REST, gRPC, the inference protocol and the CLI."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pydantic import Field

from tailrace.tasks.scenario.schema import ScenarioHead, ScenarioQuery, ScenarioSummary
from tailrace_service.api.fields import grid_of


class ScenarioAnswer(ScenarioHead):
    """It has `rows`, or `summary` if that was asked for."""

    version: int
    grid: dict[str, Any] | None = None
    """For fields: where the columns lie. `cells` are their places in the flattened grid."""
    summary: ScenarioSummary | None = None
    rows: list[list[float]] = Field(default_factory=list)


def draw_scenarios(
    model: Any, version: int, query: ScenarioQuery, check: Callable[[], object] | None = None
) -> tuple[dict[str, Any], Iterator[np.ndarray]]:
    """The answer without its rows, and the rows in blocks that are drawn as they are read."""
    head, blocks, summary = model.ask(query, check)
    answer = head.model_dump() | {"version": version} | grid_of(model)
    return answer | ({"summary": summary.model_dump()} if summary else {}), blocks
