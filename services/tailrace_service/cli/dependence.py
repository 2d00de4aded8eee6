"""`tailrace dependence`: which columns of a file are extreme together."""

from pathlib import Path
from typing import Annotated, cast

import typer

from tailrace.data.options import ReadOptions
from tailrace.dependence.answer_schema import DependenceAnswer
from tailrace.dependence.settings import DependenceOptions
from tailrace_service.cli.common import AsJson, File, print_json, print_warnings, read_file
from tailrace_service.cli.remote import Remote
from tailrace_service.cli.summaries import Report, check_destination, print_summary, write_page

Coordinates = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A table of column names with longitude and latitude."),
]


def dependence(
    file: File,
    options: DependenceOptions,
    reading: ReadOptions,
    remote: Remote,
    coordinates: Coordinates = None,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Which columns are extreme together, and whether that lasts further out."""
    from tailrace.data.reader import read
    from tailrace.report.dependence import dependence_html, summarise

    if report:
        for source in filter(None, (file, coordinates)):
            check_destination(report, source)
    given = options.model_dump(exclude_unset=True)
    if coordinates:
        from tailrace.dependence.table import as_coordinates

        given["coordinates"] = as_coordinates(read(coordinates))
    data = read_file(file, reading)
    if client := remote.client():
        answer = cast(DependenceAnswer, client.extremal_dependence(data, **given).answer)
    else:
        from tailrace.dependence.analysis import extremal_dependence

        answer = extremal_dependence(data, **given).answer()
    if report:
        write_page(report, dependence_html(answer, None if file == "-" else Path(file).name))
    if as_json:
        print_json(answer)
        return
    summary = summarise(answer)
    print_summary(summary._replace(facts=summary.facts + [("Report", str(report))] * bool(report)))
    print_warnings({"message": message} for message in summary.warnings)
