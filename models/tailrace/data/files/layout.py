"""Finds the header and the first row of a table: the largest block of rows that are alike."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, groupby, islice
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

_LARGE_BLOCK = 50
_TIME_FORMS = {
    "year": r"(1[5-9]|20)\d\d",
    "date": r"(1[5-9]|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?|1\d{9}(\.?\d+)?",
}
# GHCN by year or station: station, date, element, value, three flags and the hour.
_GHCN_ROW = re.compile(r"[A-Z]{2}[\w-]{9},\d{8},\w{4},-?\d+(\.\d+)?(,\w?){3},\d*")
_DAMAGED_NUMBER = re.compile(r"(?i)(^|[ <>~#])\d|^#[A-Z]|^[-+]?inf")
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
    fewest: int
    """The fields that a row needs if only spaces part them: one left out would shift the rest."""

    def table(self, arrays: list[Any], rows: Any, row_word: str, delimiter: str | None) -> RawTable:
        """The data rows among these cells. `arrays` has one Arrow array of text for each name."""
        notes = Notes(named=self.header is not None)
        columns = {name: arrays[at] for at, name in enumerate(self.names) if at not in self.unused}
        raw = RawTable(columns, rows, row_word, notes, self.preamble, delimiter)
        header = [cell for at, cell in enumerate(self.header or []) if at not in self.unused]
        if raw.columns:
            trim(raw, header)
        return raw


def find_layout(rows: list[Row], numbers: list[int], header_row: int | None) -> Layout:
    """Read the first rows of a file. `numbers` gives each row's line, for `header_row`."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if max(map(len, rows), default=0) > MOST_COLUMNS:
        raise InputError(f"the table has more than {MOST_COLUMNS:,} columns")
    if not (body := list(filter(_is_filled, rows))):
        raise InputError("the file is empty")
    kinds = _column_kinds(body)
    at, start = _find_header(rows, kinds)
    if header_row and header_row not in numbers:
        raise InputError(f"header_row is {header_row}, but no row of the file starts there")
    if header_row:
        at = numbers.index(header_row)
        below = range(at + 1, len(rows))
        start = next((row for row in below if not _is_decoration(rows[row], kinds)), len(rows))
    data = list(filter(_is_filled, rows[start:]))
    if at is None or header_row == 0:
        preamble = [" ".join(row) for row in rows[:start]]
        given = _invented_names(data, kinds, preamble)
        return Layout(unique_names(given), start, None, preamble, set(), max(kinds, default=0) + 1)
    header = _aligned(rows[at], data)
    given = _told_apart(header, [*rows[at + 1 : start][:3], *rows[max(0, at - 1) : at]])
    unused = {column for column, name in enumerate(header) if not name and _is_unused(data, column)}
    given = unique_names([given[0] or _time_name(data, kinds), *given[1:]])
    return Layout(given, start, header, [",".join(row) for row in rows[:at]], unused, len(given))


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


def _is_filled(row: Row) -> bool:
    return any(row) and not is_comment(row)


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
    given = [(row[at], kind) for at, kind in kinds.items() if at < len(row)]
    good = sum(kind_of(cell) == kind or cell.isdigit() for cell, kind in given)
    return good, sum(kind_of(cell) != "empty" for cell, _ in given) - good


def _first_row(rows: list[Row], kinds: dict[int, str]) -> int | None:
    """Where the largest block starts. Like rows above it belong to it: a stray line is no end."""
    filled = [at for at, row in enumerate(rows) if _is_filled(row)]
    blocks: list[list[int]] = []
    for is_data, run in groupby(filled, lambda at: _is_data(rows[at], kinds)):
        if is_data:
            blocks.append(list(islice(run, _LARGE_BLOCK)))
            if len(blocks[-1]) == _LARGE_BLOCK:
                break
    largest = max(blocks, key=len, default=[])
    shapes = {_shape(rows[at]) for at in largest}
    for block in blocks[: blocks.index(largest)] if blocks else ():
        below = rows[filled[filled.index(block[-1]) + 1]]
        is_header = _agreement(below, kinds) == (0, max(2, len(kinds)))
        is_apart = len(block) < 4 and is_header and below not in rows[: block[0]]
        if not is_apart and any(_shape(rows[at]) in shapes for at in block):
            return block[0]
    return largest[0] if blocks else None


def _shape(row: Row) -> tuple[str | bool, ...]:
    """The form of each date, and which of the other cells are text."""
    return tuple(
        re.sub(r"\w+", "", cell) if kind_of(cell) == "date" else kind_of(cell) == "text"
        for cell in row[:INSPECTED_COLUMNS]
    )


def _find_header(rows: list[Row], kinds: dict[int, str]) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first data row."""
    if (start := _first_row(rows, kinds)) is None:  # no numbers or dates at all
        first = next(at for at, row in enumerate(rows) if _is_filled(row))
        return first, first + 1
    data = list(filter(_is_filled, rows[start:]))
    width, named = _used_width(data), [cell for cell in data[0] if cell]
    if len(data[0]) > 1 and named == [str(number) for number in range(len(named))]:
        return start, start + 1  # pandas numbers the columns of an array
    scores: dict[int, tuple[int, ...]] = {}
    for at in reversed(range(start)):
        is_settled = any(all(score[:2]) for score in scores.values())
        if is_settled and (not any(rows[at]) or _is_data(rows[at], kinds)):
            break
        if _could_be_header(rows[at], width, kinds):
            scores[at] = _header_score(rows[at], width, kinds)
        elif not (_is_damaged_data(rows[at], kinds) or _is_decoration(rows[at], kinds)):
            break
    if scores:
        header = max(scores, key=scores.__getitem__)
        damaged = [at for at in range(header + 1, start) if _is_damaged_data(rows[at], kinds)]
        return header, min(damaged, default=start)
    if len(data) > 1 and [row for row in data if not row[0]] == data[:1]:
        return start, start + 1  # pandas leaves the name of its index blank
    while start > 0 and _agreement(rows[start - 1], kinds)[0] and len(rows[start - 1]) == width:
        start -= 1
    return None, start


def _is_data(row: Row, kinds: dict[int, str]) -> bool:
    good, bad = _agreement(row, kinds)
    return good > 0 and bad == 0


def _is_damaged_data(row: Row, kinds: dict[int, str]) -> bool:
    if is_comment(row):
        return False
    if len(kinds) == 1 and sum(map(bool, row)) == 1:
        return "".join(row) in cells.MISSING_TEXT or bool(_DAMAGED_NUMBER.search("".join(row)))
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
        len(named) + (row[:1] == [""] and len(row) == 2) >= min(width, 2, len(kinds))
        and 2 * len(named) >= len(kinds)
        and (len(row) > 1 or width == 1)
    )


def _header_score(row: Row, width: int, kinds: dict[int, str]) -> tuple[int, ...]:
    """Higher for the row of names than for groups above it or units below; ties go to the lower."""
    given = {row[at].lstrip("# ").lower() for at in kinds if at < len(row) and row[at]}
    words = {cell for cell in given if not _UNIT.fullmatch(cell)}
    return (
        bool(words) and not is_comment(row),
        not _is_damaged_data(row, kinds),
        not all(row) or len(row) <= width + 1,  # Units such as "yyyy mm dd" split at their spaces.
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
    labels = {row[0] for row in data if not re.fullmatch(r"-?\d*\.\d+", row[0])}
    is_indexed = one_short and 1 < len(data) == len(labels) and not names.names_time(header[0])
    return ["", *header] if is_indexed else header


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


def _time_name(data: list[Row], kinds: dict[int, str]) -> str:
    """The name for a first column that has none, if it holds times."""
    first = [row[0] for row in data[:100]]
    for name, form in _TIME_FORMS.items():
        is_enough = len(first) > 4 * (name == "year") and len(data[0]) > 1
        if is_enough and first == sorted(first) and all(re.fullmatch(form, cell) for cell in first):
            return name
    return "date" if kinds.get(0) == "date" else ""


def _invented_names(data: list[Row], kinds: dict[int, str], preamble: list[str]) -> list[str]:
    """`date` and `value` for a plain series. Other columns are left to be numbered."""
    invented = [_time_name(data, kinds), *[""] * (max(map(len, data), default=1) - 1)]
    for number in re.findall(r"(?i)column (\d{1,3})\b.{0,60}flag", "\n".join(preamble)):
        if 1 < int(number) <= len(invented):
            invented[int(number) - 1] = f"column_{number}_flag"
    if data and _GHCN_ROW.fullmatch(",".join(data[0])):
        return [*invented[:5], "qflag", *invented[6:]]
    values = [at for at, kind in kinds.items() if kind == "number" and invented[at:][:1] == [""]]
    if len(values) == 1:
        invented[values[0]] = "value"
        if values == [1] and len(invented) <= 3 and invented[0] == "date":
            invented[2:] = ["flag"]  # the NRFA adds one to some rows, perhaps only later
    return invented


def _is_unused(data: list[Row], at: int) -> bool:
    """Whether a column is empty, or only numbers the rows."""
    column = [row[at] for row in data if at < len(row)]
    counted = [[str(first + step) for step in range(len(column))] for first in (0, 1)]
    return not any(column) or column in counted
