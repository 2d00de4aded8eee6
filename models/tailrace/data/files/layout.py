"""Finds the header and the first row of a table, below any titles, comments and units."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from tailrace.data import names
from tailrace.data.files import cells
from tailrace.data.files.columns import RawTable
from tailrace.data.files.rows import INSPECTED_COLUMNS, Row, is_comment, kind_of, trim
from tailrace.data.notes import Notes
from tailrace.data.time.dates import looks_like_date
from tailrace.errors import InputError

MOST_COLUMNS = 20_000
HEAD_ROWS = 1200

_YEAR_MONTH_DAY = re.compile(r"(1[5-9]|20)\d\d (0?[1-9]|1[0-2]) [0-3]?\d")
_UNIT = re.compile(
    r"\d+[sdn]|[(\[].*[)\]]|[-=_: ]+|units?|%|(yy|dd|mm|hh)[-/.: ymdhs]{3,}|utc|ts|rn"
    f"|{cells.UNIT}"
)


@dataclass
class Layout:
    names: list[str]
    start: int
    """The position of the first data row."""
    header: Row | None
    preamble: list[str]
    unused: set[int]
    """Columns with no name that are dropped: empty ones, and row numbers."""

    def table(self, arrays: list[Any], rows: Any, row_word: str, delimiter: str | None) -> RawTable:
        """The data rows among these cells. `arrays` has one Arrow array of text for each name."""
        notes = Notes(named=self.header is not None)
        columns = dict(zip(self.names, arrays, strict=True))
        raw = RawTable(columns, rows, row_word, notes, self.preamble, delimiter)
        for at in self.unused:
            del raw.columns[self.names[at]]
        header = [cell for at, cell in enumerate(self.header or []) if at not in self.unused]
        if raw.columns:
            trim(raw, header)
        return raw


def find_layout(rows: list[Row], numbers: list[int], header_row: int | None) -> Layout:
    """Read the first rows of a file. `numbers` gives each row's line, for `header_row`."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if max(map(len, rows), default=0) > MOST_COLUMNS:
        raise InputError(f"the table has more than {MOST_COLUMNS:,} columns")
    body = [row for row in rows if any(row) and not is_comment(row)]
    if not body:
        raise InputError("the file is empty")
    kinds = _column_kinds(body)
    if header_row is None:
        at, start = _find_header(rows, kinds)
    elif header_row == 0:
        at, start = None, _find_header(rows, kinds)[1]
    elif header_row in numbers:
        at = numbers.index(header_row)
        start = at + 1
        while start < len(rows) and _is_decoration(rows[start], kinds):
            start += 1
    else:
        raise InputError(f"header_row is {header_row}, but no row of the file starts there")
    data = [row for row in rows[start:] if any(row) and not is_comment(row)]
    header = None if at is None else _aligned(rows[at], data)
    preamble = [",".join(row) for row in rows[: start if at is None else at]]
    if at is None or header is None:
        given = _invented_names(data, kinds)
    else:
        given = _told_apart(header, [*rows[at + 1 : start][:3], *rows[max(0, at - 1) : at]])
        if not given[0] and _holds_date_digits([row[0] for row in data[:100]]):
            given = ["date", *given[1:]]
    unused = {
        column
        for column, name in enumerate(header or [])
        if not name and _is_empty_or_row_numbers([row[column] for row in data if column < len(row)])
    }
    return Layout(unique_names(given), start, header, preamble, unused)


def unique_names(given: list[str]) -> list[str]:
    """Names on one line. Repeats are numbered, so that the bare name cannot pick one of them."""
    tidy = [" ".join(name.split()) or f"column_{at + 1}" for at, name in enumerate(given)]
    counts, seen, taken = Counter(tidy), Counter[str](), set(tidy)
    for at, name in enumerate(tidy):
        while counts[name] > 1 and tidy[at] in taken:
            seen[name] += 1
            tidy[at] = f"{name} ({seen[name]})"
        taken.add(tidy[at])
    return tidy


def _column_kinds(body: list[Row]) -> dict[int, str]:
    """The columns that hold numbers or dates, going by the last rows read so far."""
    late = body[-min(40, max(1, 2 * len(body) // 3)) :]
    kinds = {}
    for column in range(min(INSPECTED_COLUMNS, max(map(len, late)))):
        counts = Counter(kind_of(row[column]) for row in late if column < len(row))
        values = counts["number"] + counts["date"]
        if values and values >= counts["text"]:
            kinds[column] = "date" if counts["date"] >= counts["number"] else "number"
    return kinds


def _agreement(row: Row, kinds: dict[int, str]) -> tuple[int, int]:
    """How many of a row's cells are the values their columns expect, and how many are not."""
    found = [(kind_of(row[at]), kind) for at, kind in kinds.items() if at < len(row)]
    good = sum(kind == wanted or (kind, wanted) == ("number", "date") for kind, wanted in found)
    return good, sum(kind != "empty" for kind, _ in found) - good


def _find_header(rows: list[Row], kinds: dict[int, str]) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first data row."""
    filled = [at for at, row in enumerate(rows) if any(row)]
    clean = (at for at in filled if not is_comment(rows[at]) and _is_data(rows[at], kinds))
    start = next(clean, None)
    if start is None:  # no numbers or dates at all
        first = next(at for at in filled if not is_comment(rows[at]))
        return first, first + 1
    if len(rows[start]) > 1 and [c for c in rows[start] if c] == _counting(rows[start]):
        return start, start + 1  # pandas numbers the columns of an array
    width = _used_width([rows[at] for at in filled if at >= start and not is_comment(rows[at])])
    candidates: list[int] = []
    for at in reversed([at for at in filled if at < start]):
        if _could_be_header(rows[at], width, kinds):
            candidates.append(at)
        elif not (_is_damaged_data(rows[at], kinds) or _is_decoration(rows[at], kinds)):
            break
    if not candidates:
        # A lone year or a pair of coordinates above the header looks like data.
        for at in [at for at in filled if at > start][:4]:
            if width > 1 and _agreement(rows[at], kinds) == (0, len(kinds)) and at < filled[-1]:
                below = _find_header(rows[at:], kinds)
                if below[0] is not None:
                    return at + below[0], at + below[1]
        while start > 0 and _agreement(rows[start - 1], kinds)[0] and len(rows[start - 1]) == width:
            start -= 1
        return None, start
    header = max(candidates, key=lambda at: _header_score(rows[at], kinds))
    damaged = [at for at in range(header + 1, start) if _is_damaged_data(rows[at], kinds)]
    return header, min(damaged, default=start)


def _counting(row: Row) -> Row:
    return [str(number) for number in range(sum(map(bool, row)))]


def _is_data(row: Row, kinds: dict[int, str]) -> bool:
    good, bad = _agreement(row, kinds)
    return good > 0 and bad == 0


def _is_damaged_data(row: Row, kinds: dict[int, str]) -> bool:
    if is_comment(row):
        return False
    if len(kinds) == 1 and sum(map(bool, row)) == 1:
        if "".join(row) in cells.MISSING_TEXT:
            return True
        return (
            re.search(r"(^|[ <>~#])\d|^#[A-Z]|^[-+]?inf", "".join(row), re.IGNORECASE) is not None
        )
    return _agreement(row, kinds)[0] > 0


def _is_decoration(row: Row, kinds: dict[int, str]) -> bool:
    """A comment, a ruler or a row of units."""
    given = [cell for cell in row if cell]
    if len(row) > 1 and len(given) == 1 and names.names_time(given[0]):
        return True  # pandas gives the name of the index a row of its own
    units = sum(_UNIT.fullmatch(cell.lower()) is not None for cell in given)
    return is_comment(row) or (2 * units >= len(given) and not _agreement(row, kinds)[0])


def _used_width(data: list[Row]) -> int:
    """The number of columns that most rows reach."""
    ends = sorted(max(at for at, cell in enumerate(row) if cell) + 1 for row in data[:100])
    return ends[len(ends) // 2]


def _could_be_header(row: Row, width: int, kinds: dict[int, str]) -> bool:
    named = [cell for cell in row if cell.lstrip("#")]
    if (is_comment(row) and len(named) != width) or set(named) <= set(cells.MISSING_TEXT):
        return False
    if sum(map(looks_like_date, named)) == 1:  # data, or a line such as "last,2014-09-30"
        return False
    return (
        len(named) >= min(width, 2, len(kinds))
        and 2 * len(named) >= len(kinds)
        and (len(row) > 1 or width == 1)
    )


def _header_score(row: Row, kinds: dict[int, str]) -> tuple[int, ...]:
    """Higher for the row of names than for groups above it or units below; ties go to the lower."""
    given = {row[at].lstrip("# ").lower() for at in kinds if at < len(row) and row[at]}
    words = {cell for cell in given if not _UNIT.fullmatch(cell)}
    return (
        bool(words) and not is_comment(row),
        not _is_damaged_data(row, kinds),
        any(map(names.names_time, given)),
        len(words),
        -len(given),
    )


def _aligned(header: Row, data: list[Row]) -> Row:
    """The header without a comment mark, and with a blank for R's row names."""
    header = header or [""]
    if header[0] == "#" and len(header) > 1 and data and len(header) > len(data[0]):
        header = header[1:]
    header = [header[0].lstrip("# ") or header[0], *header[1:]]
    one_short = bool(data) and all(len(row) == len(header) + 1 and row[-1] for row in data)
    if one_short and len(data) > 1 and _is_empty_or_row_numbers([row[0] for row in data]):
        return ["", *header]
    return header


def _told_apart(header: Row, neighbours: list[Row]) -> Row:
    """Names that repeat, each joined to its ticker, station or unit from a neighbouring row."""
    counts = Counter(header)
    for row in neighbours:
        pairs = zip(header, accumulate(row + [""] * len(header), _merged_cell), strict=False)
        joined = [f"{name} {label}" if name and counts[name] > 1 else name for name, label in pairs]
        if len(set(filter(None, joined))) == sum(map(bool, header)):
            return joined
    return header


def _merged_cell(left: str, cell: str) -> str:
    return cell or left


def _holds_date_digits(column: list[str]) -> bool:
    """Such as 202401, 20240131 or Unix times."""
    form = r"(1[5-9]|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?|1\d{9}(\.?\d+)?"
    return bool(column) and all(re.fullmatch(form, cell) for cell in column)


def _invented_names(data: list[Row], kinds: dict[int, str]) -> list[str]:
    """`date` and `value` for a plain series, numbered columns otherwise."""
    invented = [f"column_{at + 1}" for at in range(max(map(len, data), default=1))]
    first = [row[0] for row in data]
    if kinds.get(0) == "date":
        invented[0] = "date"
    elif len(invented) > 1 and first == sorted(set(first)):
        if len(first) > 4 and all(re.fullmatch(r"(1[5-9]|20)\d\d", cell) for cell in first):
            invented[0] = "year"
        elif _holds_date_digits(first):
            invented[0] = "date"
    for at in range(min(2, len(invented) - 3)):  # perhaps after a station's number
        if len(data) > 31 and all(
            _YEAR_MONTH_DAY.fullmatch(" ".join(r[at : at + 3])) for r in data
        ):
            invented[: at + 3] = [*["station"] * at, "year", "month", "day"]
    values = [at for at, kind in kinds.items() if kind == "number" and invented[at][:3] == "col"]
    if len(values) == 1:
        invented[values[0]] = "value"
        if values == [1] and len(invented) <= 3 and invented[0] == "date":
            invented[2:] = ["flag"]  # the NRFA adds one to some rows, perhaps only later
    return invented


def _is_empty_or_row_numbers(column: list[str]) -> bool:
    counted = [[str(first + step) for step in range(len(column))] for first in (0, 1)]
    return not any(column) or column in counted
