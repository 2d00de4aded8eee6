"""Tells rows of data from comments, blank rows, repeated headers, totals and footnotes."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tailrace.data import names
from tailrace.data.files import cells
from tailrace.data.files.columns import RawTable
from tailrace.data.notes import shown
from tailrace.data.time.dates import looks_like_date

INSPECTED_COLUMNS = 60
_LAST_ROWS = 30
_MOST_SHEET_ROWS = 1 << 20

_COMMENT = r"^\s*(#( |#|$)|//|```|\x1a)"
_TIME = re.compile(r"[12]\d{3}|[12]\d{7,}|\d+([-/.])\w+\1.*")
_SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|sum|summe|gesamt|mean|average|avg|median|max(imum)?|min(imum)?"
    r"|count|std|stdev|standard deviation|skew(ness)?|qmed|qbar|mittel(wert)?|moyenne)( \w+)?"
)

Row = list[str]


def is_comment(row: Row) -> bool:
    return bool(row) and re.match(_COMMENT, row[0]) is not None


def is_value(cell: str) -> bool:
    return kind_of(cell) in ("number", "date")


@lru_cache(maxsize=4096)
def kind_of(cell: str) -> str:
    if cell.lower() in cells.MISSING_NUMBER or cell.lower() in cells.UNMEASURED:
        return "empty"
    if looks_like_date(cell):
        return "date"
    return "number" if cells.is_number(cells.split_unit(cell)[0]) else "text"


def trim(raw: RawTable, header: Row) -> None:
    """Keep only the rows of data."""
    filler, headers = _find_filler(list(raw.columns.values()), header)
    if (end := _second_table(raw, filler, headers)) is not None:
        filler[end:] = True
        message = f"Left out the second table, from {raw.place(end)} on."
        raw.notes.notice(None, "second_table", message)
    raw.keep(~filler)
    _drop_footer(raw)


def _second_table(raw: RawTable, filler: Any, headers: Any) -> int | None:
    """Where a title and the header again start rows that do not carry on from those above."""
    first, rows = next(iter(raw.columns.values())), np.flatnonzero(~filler if headers.size else [])
    for at in np.searchsorted(rows, headers[:100]):
        if 1 < at < rows.size:
            start, title, resumed = (first[rows[row]].as_py().strip() for row in (0, at - 1, at))
            restarts = resumed == start or (resumed.isdigit() and len(resumed) < len(start))
            if restarts and is_value(start) and kind_of(title) == "text":
                return int(rows[at - 1])
    return None


def _find_filler(arrays: list[Any], header: Row) -> tuple[Any, Any]:
    """Which rows are empty, comments or the header again, and the positions of the last kind."""
    first = arrays[0]
    # Nearly every row starts with a digit, and needs no closer look.
    odd = pc.or_(pc.less(first, "0"), pc.greater_equal(first, ":"))
    rows = np.flatnonzero(np.asarray(odd))
    filler = np.zeros(len(first), bool)
    starts = pc.utf8_trim_whitespace(first.filter(odd))
    filler[rows] = np.asarray(pc.match_substring_regex(starts, _COMMENT))
    for pattern in ([""] * len(arrays), header):
        alike = rows[np.asarray(pc.equal(starts, pattern[0]))] if pattern else rows[:0]
        for array, cell in zip(arrays[1:], pattern[1:], strict=False):
            if alike.size:
                same = pc.equal(pc.utf8_trim_whitespace(array.take(alike)), cell)
                alike = alike[np.asarray(same)]
        filler[alike] = True
    return filler, alike


def _drop_footer(raw: RawTable) -> None:
    """Drop totals and footnotes after the last data row."""
    arrays = list(raw.columns.values())[:INSPECTED_COLUMNS]
    size = end = raw.rows.size
    columns = [array[max(0, size - _LAST_ROWS) :].to_pylist() for array in arrays]
    last = [[cell.strip() for cell in row] for row in zip(*columns, strict=True)]
    while len(last) > 1 and _is_footer(last[-1], last[:-1], arrays):
        row, end = last.pop(), end - 1
        text = shown(" ".join(cell for cell in row if cell))
        raw.notes.notice(None, "footer_skipped", f"Left out {raw.place(end)}, a footer: {text}.")
    if end == size > 5 and _is_sum(last[-1], arrays):
        end -= 1
        message = f"Left out {raw.place(end)}, which is the sum of the rows above it."
        raw.notes.notice(None, "footer_skipped", message)
    raw.columns = {name: array[:end] for name, array in raw.columns.items()}
    raw.rows = raw.rows[:end]


def _is_footer(row: Row, above: list[Row], arrays: list[Any]) -> bool:
    at, label = next(((at, cell) for at, cell in enumerate(row) if cell), (0, ""))
    if not any(any(map(is_value, other)) for other in above):
        return False
    for cell, array in zip(row, arrays, strict=True):
        if _SUMMARY.fullmatch(names.plain(cell)):
            return not _has_kin(cell, array)
    is_prose = len(row) > 1 and kind_of(label) == "text" and not label[0].isdigit()
    if is_prose and at == 0 and _TIME.fullmatch(arrays[0][0].as_py()):
        # A word in place of a time, as in a row of statistics.
        return not _has_kin(label, arrays[0])
    misplaced = any(is_value(other[at]) for other in above) or ":" in label or label.count(" ") > 3
    is_sparse = 2 * sum(map(bool, row)) <= len(row) and not any(map(is_value, row))
    return is_prose and misplaced and is_sparse


def _has_kin(label: str, column: Any) -> bool:
    """Whether other rows have this label too, as those of a category or a station do."""
    return pc.sum(pc.equal(column, label)).as_py() > 1


def _is_sum(row: Row, arrays: list[Any]) -> bool:
    """Whether a row without a label holds only the sums of its columns, as =SUM() leaves."""
    given = [(cell, array) for cell, array in zip(row, arrays, strict=True) if cell]
    if len(arrays[0]) > _MOST_SHEET_ROWS or not all(cells.is_number(cell) for cell, _ in given):
        return False
    for _, array in given:
        numbers = cells.parse_numbers(cells.cleaned(array), points_may_group=False)
        values = numbers.values(numbers.mark or ".")
        others, total = values[:-1], values[-1]
        if np.count_nonzero(others) < 5 or not np.isclose(np.nansum(others), total, 1e-7, 0):
            return False
    return bool(given)
