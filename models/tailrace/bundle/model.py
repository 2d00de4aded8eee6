"""What the models of every task share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tailrace.bundle import GRAPH_FILE, MANIFEST_FILE
from tailrace.bundle.encoder import Encoder
from tailrace.bundle.fields.encoder import FieldEncoder
from tailrace.bundle.manifest import Manifest
from tailrace.bundle.runtime import Runtime
from tailrace.errors import InputError, Notice
from tailrace.evaluate.validation import Validation

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_ROWS_JUDGED = 20


class Model:
    """A manifest and its graph, ready to answer. It is immutable and safe to share by threads."""

    _TAKES_UNSEEN_CATEGORIES: ClassVar[bool] = False
    _TAKES_ANY_GAPS: ClassVar[bool] = False

    def __init__(self, manifest: Manifest, graph: bytes, device: str | Runtime = "auto") -> None:
        """`device` may be a ready runtime, which then stands in for the graph."""
        manifest.check_digest(graph)
        self.manifest = manifest
        self.graph = graph
        self.encoder = (
            Encoder(
                manifest.columns,
                unseen_categories=self._TAKES_UNSEEN_CATEGORIES,
                any_gaps=self._TAKES_ANY_GAPS,
            )
            if manifest.grid is None
            else FieldEncoder(manifest.columns, manifest.grid)
        )
        self.runtime = (
            Runtime(graph, device, manifest.rows_per_run) if isinstance(device, str) else device
        )

    @property
    def warnings(self) -> list[Notice]:
        return list(self.manifest.warnings)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `model.onnx` and `manifest.json` into `folder`, which is made if need be."""
        path = Path(folder)
        path.mkdir(parents=True, exist_ok=True)
        (path / GRAPH_FILE).write_bytes(self.graph)
        (path / MANIFEST_FILE).write_bytes(self.manifest.to_json())

    def evaluate(self, data: Any) -> dict[str, Any]:
        """The model card's held-out checks, figures and tables on new data, as plain JSON types."""
        validation, given = self._evaluated(data)
        notices = [] if validation.rows == given else [_left_out(given, validation.rows)]
        return {
            "task": self.manifest.task,
            "method": self.manifest.method,
            **validation.model_dump(mode="json"),
            "warnings": [notice._asdict() for notice in notices],
        }

    def _evaluated(self, data: Any) -> tuple[Validation, int]:
        """The record on `data`, and how many rows that has."""
        from tailrace.data.frames import as_frame
        from tailrace.data.time.ordering import time_order

        frame = as_frame(data).rename(columns=str)
        return self._judge(frame, time_order(frame)), len(frame)

    def _judge(self, frame: "pd.DataFrame", order: np.ndarray | None) -> Validation:
        """The task's record on a table. `order` puts its rows in time order, if they have times."""
        raise NotImplementedError

    def warm(self) -> None:
        """Run the graph once, so that the first request does not pay for setting it up."""
        shape = [axis.size or 1 for axis in self.manifest.inputs[0].axes]
        self.runtime.run(np.zeros(shape, dtype=np.float32))

    def __repr__(self) -> str:
        manifest = self.manifest
        verdict = "passed" if manifest.validation.passed else "FAILED"
        return (
            f"<{type(self).__name__} {manifest.method}: {len(manifest.columns)} columns, "
            f"{manifest.training_rows:,} training rows, {verdict} its held-out checks>"
        )


def _left_out(given: int, used: int) -> Notice:
    return Notice("rows_left_out", f"{given - used:,} of {given:,} rows lack what judging needs.")


def check_enough(rows: int) -> None:
    """Refuse to judge a model on next to nothing, where every check would pass."""
    if rows < _FEWEST_ROWS_JUDGED:
        raise InputError(
            f"evaluating takes at least {_FEWEST_ROWS_JUDGED} usable rows, and there are {rows}"
        )
