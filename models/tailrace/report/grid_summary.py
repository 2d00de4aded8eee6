"""A computed grid of fits in a few numbers and words."""

from typing import Any

import numpy as np

from tailrace.data.notes import notes_of
from tailrace.data.series import as_series
from tailrace.errors import InputError, Notice
from tailrace.report.wording import (
    DISTRIBUTIONS,
    Summary,
    Table,
    brief,
    formatter,
    level_name,
    main_row,
    printable,
)
from tailrace.tails.fit.answer import levels_answer
from tailrace.tails.fit.fitting import fit_series
from tailrace.tails.grid.cells import STATUS_MEANINGS
from tailrace.tails.grid.result import GridFit, with_defaults
from tailrace.tails.settings import LevelQuery
from tailrace.typing import xr

_COLUMNS = {
    "minimum": "Lowest",
    "median": "Median",
    "maximum": "Highest",
    "median_predictive_level": "Median to design to",
}
_STATUS_WORDS = {
    "ok": "fitted",
    "penalised": "fitted with a penalty on the shape",
    "shape_at_bound": "with the shape at its bound",
    "failed": "that could not be fitted",
    "missing": "without data",
    "constant": "constant",
    "too_few": "with too few extremes",
}


def variable(results: "xr.Dataset", name: str) -> "xr.DataArray":
    """A variable of `GridFit.to_dataset`, also if a coordinate had taken its name."""
    return results[name] if name in results.data_vars else results[f"fitted_{name}"]


def grid_answer(grid: GridFit, results: "xr.Dataset", query: LevelQuery) -> dict[str, Any]:
    """The JSON summary of `results`, which is `grid.to_dataset(query)` computed."""
    statuses = variable(results, "status").to_numpy().ravel()
    counts = np.bincount(statuses, minlength=len(STATUS_MEANINGS)).tolist()
    levels, rows = variable(results, "level"), []
    maps = levels["period"], levels, variable(results, "predictive_level")
    for period, values, design in zip(*(part.to_numpy() for part in maps), strict=True):
        known, design = values[np.isfinite(values)], design[np.isfinite(design)]
        spread = np.quantile(known, [0, 0.5, 1]).tolist() if known.size else [None] * 3
        named = dict(zip(("minimum", "median", "maximum"), spread, strict=True))
        named["median_predictive_level"] = float(np.median(design)) if design.size else None
        rows.append({"period": float(period), "cells": known.size, **named})
    notices = _typical_notices(grid, results, with_defaults(grid, query))
    return {
        "cells": dict(zip(STATUS_MEANINGS, counts, strict=True)),
        "levels": rows,
        "period_unit": grid.period_unit,
        "confidence": query.confidence,
        "settings": grid.settings,
        "warnings": [notice._asdict() for notice in (*notes_of(grid.field).about(), *notices)],
    }


def _typical_notices(grid: GridFit, results: "xr.Dataset", query: LevelQuery) -> list[Notice]:
    """The warnings of the cell with the most extremes, and why one cell has no fit."""
    status, count = variable(results, "status"), variable(results, "count")
    unfitted = status.isin([STATUS_MEANINGS.index(name) for name in ("failed", "too_few")])
    notices = []
    for marks, place in ((count, "in the fullest cell"), (unfitted, "in one of the cells")):
        if not marks.any():
            continue
        cell = np.unravel_index(marks.to_numpy().argmax(), marks.shape)
        values = grid.field.isel(dict(zip(marks.dims, cell, strict=True))).to_numpy()
        values = values[~np.isnan(values)] if grid.times is None else values
        try:
            answer = levels_answer(fit_series(as_series(values, grid.times), grid.given), query)
        except InputError as error:
            notices.append(Notice("cell_without_answer", f"{place}: {error}"))
        else:
            notices += [Notice(w["code"], f"{place}: {w['message']}") for w in answer["warnings"]]
    return notices


def summarise_grid(grid: GridFit, answer: dict[str, Any]) -> Summary:
    rows, unit = answer["levels"], answer["period_unit"]
    at = main_row([row["period"] for row in rows], unit)
    row, total = rows[at], sum(answer["cells"].values())
    name = level_name(row["period"], unit, grid.given.tail)
    subject = "" if grid.field.name is None else f" of {printable(grid.field.name)}"
    units = printable(grid.field.attrs.get("units", "")).strip()
    suffix = f" {units}" if units else ""
    # One outlying cell must not cost the others their decimals.
    spans = [r["median"] - r["minimum"] or abs(r["median"]) for r in rows if r["cells"]]
    number = formatter(min(spans, default=1) / 3)
    if row["cells"]:
        headline = (
            f"The {name}{subject} runs from {number(row['minimum'])} to "
            f"{number(row['maximum'])}{suffix},",
            f"with a median of {number(row['median'])} (best estimates). The median level to "
            f"design to is {number(row['median_predictive_level'])}.",
        )
    else:
        headline = f"No cell has a {name}{subject}.", ""
    cells = [
        [brief(r["period"], 4)]
        + [number(r[key]) if r["cells"] else "none" for key in _COLUMNS]
        + [f"{r['cells']:,}"]
        for r in rows
    ]
    headers = [f"Period ({unit})", *_COLUMNS.values(), "Cells"]
    sizes = grid.status.sizes
    facts = [
        ("Model", DISTRIBUTIONS[grid.distribution]),
        ("Grid", " by ".join(f"{size:,} {printable(dim)}" for dim, size in sizes.items())),
        ("Record", f"{grid.field.sizes[grid.dim]:,} values along {printable(grid.dim)}"),
        ("Cells", ", ".join(f"{n:,} {_STATUS_WORDS[k]}" for k, n in answer["cells"].items() if n)),
    ]
    return Summary(
        *headline,
        f"{row['cells']:,} of {total:,} cells have an answer. Each is fitted on its own.",
        [Table("Return levels across the cells", headers, cells, at)],
        facts,
        [printable(warning["message"]) for warning in answer["warnings"]],
    )
