"""The predict task's part of a model card."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import plotly.graph_objects as go

from tailrace.bundle.manifest import Manifest
from tailrace.evaluate.validation import Validation, rows_of
from tailrace.report.style import add_line, add_points, new_figure
from tailrace.report.wording import Panel, Table, brief, cell_text, printable
from tailrace.tasks.predict.schema import PredictDetails

_FIGURES = {
    "mean_error": "Mean absolute error",
    "accuracy": "Accuracy",
    "risk": "Risk: errors among events or alarms",
    "hits": "Events with an alarm",
    "misses": "Events missed",
    "false_alarms": "False alarms",
}
_OF_TRAINING = {
    "choice": ("Validation on the outermost rows, held out", ["Method", "Loss"]),
    "ends": ("Growth beyond the data", ["Column", "Side", "The target", "Growth"]),
    "extreme_classes": ("Classes of the largest training rows", ["Class", "Rows"]),
}
_AXES = {
    "value": ("Predicted", "Observed"),
    "class": ("Stated chance of being right", "Share that was right"),
    "event": ("Stated chance of the event", "Share with the event"),
}


def _details(manifest: Manifest) -> PredictDetails:
    return PredictDetails.find(manifest) or PredictDetails()


def tables(manifest: Manifest, validation: Validation) -> list[Table]:
    found = []
    if errors := validation.tables.get("errors"):
        values = _details(manifest).kind == "value"
        title = "Mean absolute error" if values else "Share of wrong classes"
        baseline = "Always the median" if values else "Always the commonest"
        found.append(Table(title, ["Rows", "Count", "This model", baseline], _cells(errors)))
    for name, (title, headers) in _OF_TRAINING.items():
        if rows := _cells(manifest.validation.tables.get(name, {})):
            found.append(Table(title, headers, rows))
    return found


def _cells(table: Mapping[str, list[Any]]) -> list[list[str]]:
    return [[*map(cell_text, row)] for row in rows_of(table)]


def facts(manifest: Manifest, validation: Validation) -> list[tuple[str, str]]:
    figures, event = validation.figures, _details(manifest).event
    found = [("Target", printable(manifest.target.name))] if manifest.target else []
    if chosen := manifest.settings.get("chosen"):
        found.append(("Chosen", chosen))
    if event and event.level is not None:
        side = "above" if event.tail == "upper" else "below"
        found.append(("Event", f"The target lies {side} {brief(event.level, 6)}"))
    if event:
        found.append(("Alarm", f"From a chance of {brief(event.alarm_from, 2)}"))
    return found + [(text, brief(figures[key])) for key, text in _FIGURES.items() if key in figures]


def panels(manifest: Manifest, validation: Validation) -> list[Panel]:
    draw = partial(_agreement, validation.tables["agreement"], *_AXES[_details(manifest).kind])
    return [Panel(draw, "Each point is the mean of a group of rows. It should lie near the line.")]


def _agreement(table: Mapping[str, list[Any]], x_title: str, y_title: str) -> go.Figure:
    figure, x = new_figure("Predicted and observed", x_title, y_title), table["predicted"]
    add_line(figure, x, x)
    add_points(figure, x, table["observed"])
    return figure
