"""`tailrace dependence`: which columns of a file are extreme together."""

from pathlib import Path
from typing import Annotated

import typer

from tailrace.data.options import ReadOptions
from tailrace.dependence.settings import DependenceOptions
from tailrace_service.cli.backend import Remote
from tailrace_service.cli.common import AsJson, File, print_json, print_warnings, read_file
from tailrace_service.cli.summaries import ReportPath, check_destination, print_summary, write_page

CoordinatesFile = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A table of column names with longitude and latitude."),
]


def dependence(
    file: File,
    options: DependenceOptions,
    reading: ReadOptions,
    remote: Remote,
    coordinates: CoordinatesFile = None,
    report: ReportPath = None,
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
    answer = remote.backend().dependence(read_file(file, reading), given)
    if report:
        write_page(report, dependence_html(answer, None if file == "-" else Path(file).name))
    if as_json:
        print_json(answer)
        return
    summary = summarise(answer)
    written = [("Report", str(report))] if report else []
    print_summary(summary._replace(facts=summary.facts + written))
    print_warnings({"message": message} for message in summary.warnings)
