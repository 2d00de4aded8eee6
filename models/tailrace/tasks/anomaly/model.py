"""Serving anomaly models: the graph maps `rows` to `score`, which is -log10 of the p-value."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tailrace.bundle.checks import DEFAULT_FALSE_ALARM_RATE, check_false_alarm_rate
from tailrace.bundle.encoder import category_label, square_sum
from tailrace.bundle.model import Model, check_enough
from tailrace.errors import InputError
from tailrace.evaluate.validation import Validation
from tailrace.tasks.anomaly.gaps import GapFiller
from tailrace.tasks.anomaly.schema import UNKNOWN, AnomalyDetails

if TYPE_CHECKING:
    import pandas as pd


_EXPLAINED_BELOW = 0.05
_FLAGS = (bool, np.bool_)
_MOST_REASONS = 5
# A column is named if it has this much of the blame that the first one has.
_LEAST_OF_FIRST = 0.15


class Scores(NamedTuple):
    """One entry per row."""

    p_value: np.ndarray
    """The probability that a non-anomalous row is at least this extreme."""
    score: np.ndarray
    """-log10(p_value). It keeps rising after `p_value` has underflowed to 0."""
    anomaly: np.ndarray
    """Whether `p_value` is below the false-alarm rate."""
    label: np.ndarray | None = None
    """From `evm` the class or "unknown", and from `damex` the group of extreme columns."""
    explanation: np.ndarray | None = None
    """When asked for, a list of `column`, `direction` and `share`. Ordinary rows have none."""

    def columns(self) -> dict[str, np.ndarray]:
        """The fields that this answer has, by name."""
        fields = zip(self._fields, self, strict=True)
        return {name: values for name, values in fields if values is not None}


def labels_in(values: "pd.Series") -> np.ndarray:
    """A column of labels as text, with "" for a row that has none."""
    try:
        codes, distinct = values.factorize()
    except TypeError:
        raise InputError(f"column {values.name!r} holds lists or objects, not labels") from None
    return np.array([*(category_label(value).strip() for value in distinct), ""], object)[codes]


def marks_anomaly(labels: np.ndarray, ordinary: Sequence[str]) -> np.ndarray:
    harmless = {"", *map(str.casefold, ordinary)}
    return np.array([label.casefold() not in harmless for label in labels], dtype=bool)


class AnomalyModel(Model):
    """Says how unusual rows are."""

    _TAKES_UNSEEN_CATEGORIES = True
    _TAKES_ANY_GAPS = True

    def score(
        self, rows: Any, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE, explain: bool = False
    ) -> Scores:
        rate = check_false_alarm_rate(false_alarm_rate)
        if not isinstance(explain, _FLAGS):
            raise InputError("explain must be true or false")
        return self.score_table(self.encoder.table(rows), rate, explain)

    def score_table(
        self,
        matrix: np.ndarray,
        false_alarm_rate: float | np.ndarray = DEFAULT_FALSE_ALARM_RATE,
        explain: bool = False,
    ) -> Scores:
        """`score` for a matrix from `encoder.table` and a checked rate, or one rate per row."""
        rows = self.encoder.standardise(matrix)
        gappy = math.isnan(square_sum(rows))
        if gappy:
            self._gaps.fill(rows)
        outputs = self.runtime.run(rows)
        score = outputs["score"].astype(np.float64)
        if gappy:
            score /= np.where(np.isnan(matrix), self._detector.gap_discounts, 1).max(axis=1)
        p_value = 0.1**score
        anomaly = p_value < false_alarm_rate
        label = self._labels(outputs["affinity"], anomaly) if "affinity" in outputs else None
        if not explain:
            return Scores(p_value, score, anomaly, label)
        blame = np.where(np.isnan(matrix), 0.0, outputs["blame"].astype(np.float64))
        unusual = anomaly | (p_value < _EXPLAINED_BELOW)
        reasons = (
            self._reasons(row) if odd else [] for row, odd in zip(blame, unusual, strict=True)
        )
        return Scores(p_value, score, anomaly, label, np.fromiter(reasons, object, len(score)))

    @cached_property
    def _detector(self) -> AnomalyDetails:
        return AnomalyDetails.of(self.manifest)

    @cached_property
    def _gaps(self) -> GapFiller:
        return GapFiller(self._detector.gaps)

    def _labels(self, affinity: np.ndarray, anomaly: np.ndarray) -> np.ndarray:
        classes = self._detector.classes
        labels = np.array(classes, dtype=object)[affinity.argmax(axis=1)]
        if UNKNOWN not in classes:
            labels[anomaly] = UNKNOWN
        return labels

    def _reasons(self, blame: np.ndarray) -> list[dict[str, Any]]:
        sizes = np.abs(blame)
        order, total = np.argsort(-sizes, kind="stable")[:_MOST_REASONS], sizes.sum()
        reasons = []
        for at in order[sizes[order] > _LEAST_OF_FIRST * sizes[order[0]]]:
            column, share = self.manifest.columns[at], round(float(sizes[at] / total), 3)
            side = "high" if blame[at] > 0 else "low"
            direction = "unusual" if column.kind == "category" else side
            reasons.append({"column": column.name, "direction": direction, "share": share})
        return reasons

    def _judge(self, frame: "pd.DataFrame", order: np.ndarray | None) -> Validation:
        from tailrace.tasks.anomaly.validation import validate

        check_enough(len(frame))
        detector, found = self._detector, self.score(frame)
        timed, order = order is not None, np.arange(len(frame)) if order is None else order
        if detector.label_column not in frame:
            return validate(found.score[order], timed)
        labels = labels_in(frame[detector.label_column])
        known = marks_anomaly(labels, detector.ordinary_labels)
        ordinary = order[~known[order]]
        check_enough(len(ordinary))
        right = None
        if found.label is not None and UNKNOWN not in detector.classes:
            right = (found.label == labels)[~known & (labels != "")]
        return validate(found.score[ordinary], timed, found.score[known], right)
