"""Figures and reports. `tailrace.report.figures` has each figure on its own, for notebooks."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailrace.errors import InputError

if TYPE_CHECKING:
    from tailrace.bundle.manifest import Manifest
    from tailrace.tails.fit.result import Fit
    from tailrace.tails.grid.result import GridFit


def report_html(fit: "Fit | GridFit", *, source: str | None = None, **asked: Any) -> str:
    """One self-contained page about a fit. `asked` holds `periods` and the other questions.

    `source` names the data in the footer.
    """
    from tailrace.report import fit_summary, grid_summary, page
    from tailrace.tails.fit.result import Fit
    from tailrace.tails.settings import LevelQuery

    query = LevelQuery.checked(asked)
    if isinstance(fit, Fit):
        return page.render(fit_summary.summarise(fit, query), page.fit_panels(fit, query), source)
    if not hasattr(fit, "levels_for"):
        raise InputError(
            f"a report is about one fit or one grid of fits, not a {type(fit).__name__}"
        )
    results = fit.to_dataset(query).compute()
    summary = grid_summary.summarise_grid(fit, grid_summary.grid_answer(fit, results, query))
    return page.render(summary, page.grid_panels(fit, results, summary), source)


def write_report(fit: "Fit | GridFit", path: str | os.PathLike[str], **asked: Any) -> None:
    """Write `report_html(fit, **asked)` to `path`."""
    Path(path).write_text(report_html(fit, **asked), encoding="utf-8")


def model_card(manifest: "Manifest", evaluation: Mapping[str, Any] | None = None) -> str:
    """One self-contained page on a model's held-out record, or on an answer of `model.evaluate`."""
    from tailrace.report import card as cards
    from tailrace.report import page

    panels = manifest.family.card().panels(manifest, cards.validation_of(manifest, evaluation))
    return page.render(cards.summarise(manifest, evaluation), panels)
