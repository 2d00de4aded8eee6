"""Routes that give a report's words, tables and Plotly figures as JSON."""

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import orjson
from typing_extensions import TypedDict

from tailrace.dependence.answer_schema import DependenceAnswer
from tailrace.errors import InputError
from tailrace.schema import Options
from tailrace.tails.settings import FitSettings, LevelQuery
from tailrace_service.api.formats import to_json
from tailrace_service.inference.dependence import DependenceRequest, dependence_of
from tailrace_service.inference.http import examples
from tailrace_service.inference.http.hot import Call, HotRoute, Reply
from tailrace_service.inference.levels import CachedLevelsAnswer, LevelsRequest, answer_of
from tailrace_service.inference.threads import computing, fitting

if TYPE_CHECKING:
    import pandas as pd

    from tailrace.report.wording import Panel, Summary

_CHOICES = {"all": slice(None), "first": slice(1), "rest": slice(1, None), "none": slice(0)}


class FigureChoice(Options):
    figures: Literal["all", "first", "rest", "none"] = "all"
    """Which figures to draw. The first is the main one."""


class LevelsReportRequest(LevelsRequest, FigureChoice):
    """Give `values`, or `dataset`."""


class ReportTable(TypedDict):
    """`main_row` is the row that the headline is about."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    main_row: int | None


class ReportFigure(TypedDict):
    """`data` and `layout` are for `Plotly.newPlot`."""

    title: str
    caption: str
    data: list[dict[str, Any]]
    layout: dict[str, Any]


class Report(TypedDict):
    """`answer` and `aside` make one sentence. All but the figures' own labels is plain text."""

    answer: str
    aside: str
    meaning: str
    tables: list[ReportTable]
    facts: list[list[str]]
    warnings: list[str]
    figures: list[ReportFigure]


class LevelsReport(Report):
    """`result` is what `/v1/return-levels` answers."""

    result: CachedLevelsAnswer


class DependenceReportRequest(DependenceRequest, FigureChoice):
    """Give `dataset`, or `rows`."""


class DependenceReport(Report):
    """`result` is what `/v1/dependence` answers."""

    result: DependenceAnswer


class ModelReport(Report):
    version: int


async def _asked(
    call: Call, schema: type[Options]
) -> tuple[dict[str, Any], "pd.DataFrame | None", FigureChoice]:
    """The request's other fields, its table if the body is one, and the figures that it wants."""
    fields, table = await call.fields_and_table(schema)
    choice = FigureChoice.checked({"figures": fields.pop("figures", "all")})
    return fields, table, choice


async def levels_report(call: Call) -> Reply:
    """Return levels in words, tables and figures. The body may also be a whole table."""
    return await fitting(_levels_report, call, *await _asked(call, LevelsReportRequest))


def _levels_report(call: Call, fields: dict[str, Any], table: Any, choice: FigureChoice) -> bytes:
    from tailrace.report.fit_summary import summarise
    from tailrace.report.page import fit_panels
    from tailrace.tails.fit.fitting import fit_table

    if table is not None:
        request = LevelsRequest.checked(fields)
        if request.model_fields_set & {"values", "times", "dataset"}:
            raise InputError("a table in the body takes no values, times or dataset")
        fit = fit_table(table, request.column, request.part(FitSettings))
        cached, query = False, request.part(LevelQuery)
    else:
        fit, cached, query = call.plane.levels.fitted(fields)
    result: Any = answer_of(fit, cached, query).fields
    report = _report(summarise(fit, query, result), fit_panels(fit, query), choice)
    return to_json(report | {"result": result})


async def dependence_report(call: Call) -> Reply:
    """Dependence in words, tables and figures. The body may also be a whole table."""
    fields, table, choice = await _asked(call, DependenceReportRequest)

    def write() -> bytes:
        from tailrace.report.dependence import panels, summarise

        result: Any = dependence_of(call.plane.state, fields, table)
        return to_json(_report(summarise(result), panels(result), choice) | {"result": result})

    return await fitting(write)


async def model_report(call: Call, name: str) -> Reply:
    """The model card in words, tables and figures."""
    served = await call.plane.models.get(name)
    choice = FigureChoice.checked(call.query_fields(FigureChoice))

    def write() -> bytes:
        from tailrace.report import card as cards

        manifest = served.model.manifest
        panels = manifest.family.card().panels(manifest, manifest.validation)
        report = _report(cards.summarise(manifest), panels, choice)
        return to_json(report | {"version": served.version})

    return await computing(write)


def _report(summary: "Summary", panels: Sequence["Panel"], choice: FigureChoice) -> dict[str, Any]:
    figures = []
    for panel in panels[_CHOICES[choice.figures]]:
        try:
            figure = orjson.loads(panel.draw().to_json())
        except InputError:
            continue  # This fit has no such figure.
        title = html.unescape(figure["layout"].pop("title")["text"])
        figures.append(figure | {"title": title, "caption": panel.caption})
    tables = [table._asdict() for table in summary.tables]
    return summary._asdict() | {"tables": tables, "figures": figures}


ROUTES = [
    HotRoute(
        "POST",
        "/v1/return-levels/report",
        levels_report,
        "Return levels with their figures",
        "levels",
        LevelsReport,
        lambda: LevelsReportRequest,
        examples.RETURN_LEVELS,
        takes_tables=True,
    ),
    HotRoute(
        "POST",
        "/v1/dependence/report",
        dependence_report,
        "Dependence with its figures",
        "dependence",
        DependenceReport,
        lambda: DependenceReportRequest,
        examples.DEPENDENCE,
        takes_tables=True,
    ),
    HotRoute(
        "GET",
        "/v1/models/{name}/report",
        model_report,
        "A model card with its figures",
        "models",
        ModelReport,
        query=FigureChoice,
    ),
]
