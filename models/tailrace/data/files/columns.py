"""Gives each column of a raw table its type, and finds its times, codes and flags."""

import re
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.data import names
from tailrace.data.codes import find_codes, without_codes
from tailrace.data.files import cells, flags
from tailrace.data.frames import MOST_FLAGS, is_label
from tailrace.data.notes import KEY, Notes, shown
from tailrace.data.options import DecimalMark, ReadOptions
from tailrace.data.time.axis import TimeAxis, holds_dates
from tailrace.data.time.calendars import unfold_days
from tailrace.errors import InputError
from tailrace.typing import Floats

_SAMPLE = 200
_NUMBER_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
_LISTED_FLAGS = re.compile(r"\d?(,\d?)+|0\d+")  # The USGS lists several, as in 2,5.
# A number that shows its decimal mark: 47.25, 0,1234 or -999.000, but not 1.234 or 31.01.2024.
_SHOWN_MARK = re.compile(r"(?<![\d.,])(?:\d+([.,])(?:\d\d|\d{4,})|-9{3,}([.,])0+)(?![\d.,])")
_PADDED_OR_LONG = re.compile(r"0\d+|\d{16,}")
_PRECIPITATION = re.compile(r"precip|prcp|rain|snow|snwd")


@dataclass
class RawTable:
    """A table, or a piece of one, as its file holds it."""

    columns: dict[str, Any]
    """Arrow arrays, of text unless the format has types. Emptied when the table is typed."""
    rows: NDArray[np.integer]
    """Each row's number in the file."""
    row_word: str = "line"
    notes: Notes = field(default_factory=Notes)
    preamble: list[str] = field(default_factory=list)
    delimiter: str | None = ","

    def place(self, row: int) -> str:
        return f"{self.row_word} {self.rows[row]}"

    def keep(self, wanted: NDArray[np.bool_]) -> None:
        if not wanted.all():
            self.columns = {name: array.filter(wanted) for name, array in self.columns.items()}
            self.rows = self.rows[wanted]


class ColumnTyper:
    """Converts the chunks of one table in turn. The first chunk fixes the columns' types."""

    def __init__(self, options: ReadOptions, strays_are_gaps: bool = False) -> None:
        self.options = options
        self._strays_are_gaps = strays_are_gaps
        self._axis = TimeAxis(options)
        self._kinds: dict[str, str] = {}
        self._units: dict[str, str | None] = {}
        self._marks: dict[str, DecimalMark] = {}
        self._codes: dict[str, set[float]] = defaultdict(set)
        self._missing_words = {*map(str.lower, options.missing), *cells.MISSING_NUMBER}
        self._missing_words |= cells.UNMEASURED

    def frame(self, raw: RawTable) -> pd.DataFrame:
        for condition in self.options.where:
            raw.keep(_matches(raw, condition))
        frame = pd.DataFrame(self._typed(raw), index=pd.RangeIndex(raw.rows.size), copy=False)
        frame = self._axis.index(frame, raw.place, raw.notes) if len(frame) else frame
        declared = flags.declared_codes(raw.preamble, frame.columns)
        for name in frame.columns:
            if frame[name].dtype == np.float64 and not is_label(frame[name]):
                values = frame[name].to_numpy()
                own = declared[None] + declared[name]
                if codes := self._missing_codes(name, values, own, raw.notes):
                    frame[name] = without_codes(values, codes)
        frame.attrs[KEY] = asdict(raw.notes)
        flags.apply_flags(frame, raw.preamble, raw.notes, self.options.keep_codes)
        flags.note_units(frame, raw.preamble, raw.notes)
        frame.attrs[KEY] = asdict(raw.notes)
        return frame if self.options.time_column else unfold_days(frame)

    def _typed(self, raw: RawTable) -> dict[str, Any]:
        typed: dict[str, Any] = {}
        parsed: dict[str, cells.ParsedColumn] = {}
        # With commas between fields, nobody writes one thousand as 1.000.
        points_may_group = raw.delimiter != "," or self.options.decimal == ","
        for name in list(raw.columns):
            array = raw.columns.pop(name)
            if not (pa.types.is_string(array.type) or pa.types.is_large_string(array.type)):
                typed[name] = _from_typed(array)
                continue
            kind = self._kinds.get(name) or self._kind(name, array, raw)
            if kind in ("dates", "text"):
                typed[name] = _as_text(array, trim=kind == "text")
            elif kind == "booleans":
                typed[name] = _as_booleans(cells.cleaned(array))
            else:
                typed[name] = array = cells.cleaned(array)
                parsed[name] = cells.parse_numbers(array, points_may_group, self._units.get(name))
                self._units.setdefault(name, parsed[name].unit)
        marks = {numbers.mark for numbers in parsed.values()} - {None} or {*self._marks.values()}
        for name, numbers in parsed.items():
            values = self._numbers(name, numbers, marks, raw)
            typed[name] = _as_text(typed[name]) if values is None else values
        return typed

    def _kind(self, name: str, array: Any, raw: RawTable) -> str:
        if not (texts := _sample(array)):
            return "numbers"  # as far as this piece shows
        words = [text for text in texts if text.lower() not in self._missing_words]
        numbers = [text for text in words if cells.is_number(cells.split_unit(text)[0])]
        if holds_dates(words):
            kind = "dates"
        elif {text.lower() for text in texts} <= {"true", "false"}:
            kind = "booleans"
        elif _holds_text_labels(name, array, numbers, raw.delimiter) or (
            not words and "m" in {text.lower() for text in texts}
        ):
            kind = "text"
        else:
            # A few levels, some of them words that recur, as in 0, 1, 2, 3+, are categories.
            strays = len(words) - len(numbers)
            is_category = len(set(words)) <= 12 and strays >= max(3, 0.05 * len(words))
            traces = _PRECIPITATION.search(name.lower()) and "T" in words
            numeric = 2 * len(numbers) >= len(words) and not is_category
            kind = "numbers" if numeric or traces else "text"
        self._kinds[name] = kind
        return kind

    def _numbers(
        self, name: str, numbers: cells.ParsedColumn, marks: set[Any], raw: RawTable
    ) -> Floats | None:
        """The column's values, or None with a problem noted if a cell is not one number."""
        label = f"column {shown(name)}"
        mark = self.options.decimal or self._marks.get(name) or numbers.mark
        if mark is None and (row := numbers.doubt) is not None:
            mark = next(iter(marks)) if len(marks) == 1 else _likely_mark(name, numbers, row, raw)
            if mark is None:
                return None
        if mark is not None:
            self._marks[name] = mark
        values = numbers.values(mark or ".")
        if not numbers.words:
            return values
        unread = np.flatnonzero(np.isnan(values))
        found = zip(*np.unique(numbers.codes[unread], True, return_counts=True), strict=True)
        for code, first, count in sorted(found, key=lambda entry: entry[1]):
            word = numbers.words[code]
            if word.lower() in cells.UNMEASURED:
                message = f"{label}: cells marked {shown(word)} were read as missing."
                raw.notes.notice(name, "unmeasured_values", message)
            elif word.lower() in self._missing_words:
                continue
            elif word == "T" and _PRECIPITATION.search(name.lower()):
                values[numbers.codes == code] = 0.0
                raw.notes.notice(name, "traces", f"{label}: {count:,} traces (T) were read as 0.")
            else:
                stray = f"{label}, {raw.place(unread[first])}: {shown(word)} is not a number"
                if not self._strays_are_gaps:
                    # A cell such as ">500" holds a value, and perhaps the largest.
                    has_value = re.search(r"[1-9]", word) and not word.startswith("-99")
                    cure = "" if has_value else ", or list it under --missing"
                    raw.notes.problems.setdefault(name, f"{stray}; correct it{cure}")
                    return None
                raw.notes.notice(name, "stray_cell", f"{stray}, and was taken as a gap.")
        return values

    def _missing_codes(
        self, name: str, values: Floats, declared: list[float], notes: Notes
    ) -> list[float]:
        known = self._codes[name]
        given = [cells.readings(word)[0] for word in self.options.missing if cells.is_number(word)]
        if not self.options.keep_codes:
            codes = find_codes(without_codes(values, given), declared)
            for code in known & set(codes.doubtful):
                codes.missing[code] = codes.doubtful.pop(code)
            known.update(codes.missing)
            for notice in codes.notices(f"column {shown(name)}"):
                notes.notice(name, *notice)
        return [*known, *given]


def _holds_text_labels(name: str, array: Any, numbers: list[str], delimiter: str | None) -> bool:
    """Whether a flag or an identifier has cells that would be lost or damaged as numbers."""
    if not names.names_flag(name):
        return names.names_identifier(name) and any(map(_PADDED_OR_LONG.fullmatch, numbers))
    # Flags are rare, so a sample of the rows may miss them.
    distinct = pc.unique(cells.cleaned(array)).drop_null()[:_SAMPLE].to_pylist()
    words = [text for text in distinct if not re.fullmatch(r"-?(0|[1-9]\d*)", text)]
    numbers = [text for text in words if cells.is_number(text)]
    is_listed = all(map(_LISTED_FLAGS.fullmatch, numbers)) and (delimiter != ";" or not numbers)
    is_word = any(word == "M" or word.lower() not in cells.MISSING_NUMBER for word in words)
    return is_listed and is_word and len(distinct) - len(words) + len(numbers) <= MOST_FLAGS


def _likely_mark(
    name: str, numbers: cells.ParsedColumn, row: int, raw: RawTable
) -> DecimalMark | None:
    """The decimal mark of a column in which every mark is followed by three digits."""
    example = numbers.words[numbers.codes[row]]
    seen: DecimalMark = "," if "," in example else "."
    other: DecimalMark = "." if seen == "," else ","
    marked = [word for word in numbers.words if seen in word]
    bare = [word for word in numbers.words if word.lstrip("-").isdigit()]
    if not any(word.startswith("-") for word in marked):
        bare = [word for word in bare if word[0] != "-" and word != "999"]  # those are codes
    # 987 beside 1,234 is a smaller number; 2 beside 1,234 may be one without decimals.
    hundreds = any(len(word.lstrip("-")) == 3 for word in bare)
    rounded = 2 * sum(word.endswith("0") for word in marked) > len(marked)
    above = {"".join(marks) for marks in _SHOWN_MARK.findall(" ".join(raw.preamble + marked))}
    place = f"column {shown(name)}, {raw.place(row)}"
    if (seen == "," and raw.delimiter == ",") or (hundreds and (seen == "," or rounded)):
        mark = other
    elif above == {seen} or not (hundreds or rounded or (seen == "," and raw.delimiter != ";")):
        mark = seen
    else:
        raw.notes.problems[name] = (
            f"{place}: in {shown(example)} the mark could start decimals or group thousands; "
            "set decimal (--decimal) to '.' or ','"
        )
        return None
    if mark != seen or ((seen == "," or raw.delimiter == ";") and above != {seen}):
        value = numbers.values(mark)[row]
        message = f"{shown(example)} was read as {value:.10g}; if that is wrong, set decimal."
        raw.notes.notice(name, "decimal_mark", f"{place}: {message}")
    return mark


def _sample(array: Any) -> list[str]:
    """Cells from all along the column, none empty."""
    # Not `take`, which first copies a chunked array into one piece.
    rows = range(0, len(array), 1 + len(array) // _SAMPLE)
    spread = pa.array([array[row] for row in rows], array.type)
    texts = cells.cleaned(spread).drop_null()
    return (texts if len(texts) > 10 else cells.cleaned(array).drop_null()[:_SAMPLE]).to_pylist()


def _as_text(array: Any, trim: bool = True) -> Any:
    if trim:
        array = cells.cleaned(array)
        if not pc.all(pc.string_is_ascii(array), min_count=0).as_py():
            array = pc.utf8_normalize(pc.replace_substring(array, "\xa0", " "), "NFC")
    elif pc.any(pc.less(pc.binary_length(array), 5)).as_py():
        array = cells.cleaned(array)
    return pd.array(array, dtype="str")


def _as_booleans(array: Any) -> Any:
    lower = pc.utf8_lower(array)
    if not set(pc.unique(lower).to_pylist()) <= {"true", "false", None}:
        return _as_text(array)
    return _from_typed(pc.equal(lower, "true"))


def _from_typed(array: Any) -> Any:
    kind = array.type
    if pa.types.is_dictionary(kind) and not pa.types.is_nested(kind.value_type):
        return _from_typed(pc.cast(array, kind.value_type))
    if any(is_kind(kind) for is_kind in _NUMBER_TYPES):
        return pc.cast(array, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if pa.types.is_boolean(kind):
        return pd.array(array, dtype="boolean") if array.null_count else np.asarray(array)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        # Arrow keeps zoned times in UTC, so dropping the zone converts them.
        return pc.cast(array, pa.timestamp("us"), safe=False).to_numpy(zero_copy_only=False)
    texts = [None if cell is None else str(cell) for cell in array.to_pylist()]
    return pd.array(texts, dtype="str")


def _matches(raw: RawTable, condition: str) -> NDArray[np.bool_]:
    wanted_name, _, wanted = (part.strip() for part in condition.partition("="))
    array = raw.columns[names.find_name(wanted_name, raw.columns)]
    if pa.types.is_nested(array.type):
        raise InputError(f"where: column {shown(wanted_name)} does not hold single values")
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(pc.cast(array, pa.string())))
    return np.asarray(pc.fill_null(pc.equal(texts, wanted.lower()), False))
