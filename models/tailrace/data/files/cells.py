"""Turns a column of text into numbers, as they are written in any country or ledger."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.data.options import DecimalMark

MISSING_TEXT = ("", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A", "\\N")
# Missing only where a number is due: elsewhere "none" or "M" is a category.
MISSING_NUMBER = frozenset(
    {word.lower() for word in MISSING_TEXT}
    | {"none", "nil", "missing", "m", "mm", "nd", "n.a.", "no data", "nodata", "<na>", "nat"}
    | {"-", "--", "---", "\u2013", "\u2014", ".", "..", "?", "*", "**", "***", "#nv"}
    | {"lücke", "luecke", "fehlwert", "lacune"}
)
# What the USGS writes in place of a value that it could not measure.
UNMEASURED = frozenset(
    {"ice", "eqp", "ssn", "bkw", "dis", "rat", "mnt", "fld", "dry", "zfl", "pr", "pmp", "tst"}
)

# Dashboards and Go write each value in whichever of these units suits its size.
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "min": 60}
_SECONDS |= {"mins": 60, "h": 3600, "hour": 3600, "hours": 3600}
_BYTES = {"B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_BYTES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}

UNIT = (
    r"[mck]?m|ft|in|cfs|cumecs?|[hk]?pa|[mk]?g|[mnuµ]?s|([kmgt]i?)?b|l"
    r"|[km]?wh?|usd|eur|gbp|°[cf]?|deg ?[cf]"
    r"|(m|ft|l)\^?[3³]? ?/ ?s|mm/\w+|km/h|mph|kn|ppb|ppm"
)

_QUANTITY = re.compile(rf"(.{{0,40}}\d)( ?({UNIT}))", re.IGNORECASE)
_SIGNED = re.compile(
    r"(?P<open>\()?(?P<sign>[-+]?)[$€£¥]? ?(?P<inner>-?)(?P<digits>[\d.,' ]*\d[.,]?)"
    r"(?P<exponent>[eE][-+]?\d{1,3})? ?(?P<unit>[%$€£¥]?)(?P<after>-?)(?(open)\))",
    re.ASCII,
)
_DIGITS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([, ']\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?"),
}
_LONGEST_NUMBER = 80
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_GROUP_OR_FRACTION = r"^[-+]?([1-9]\d{0,2}\.\d{3}|\d{1,3})$"


class Readings(NamedTuple):
    """A cell's number if the decimal mark is a point, and if it is a comma; NaN if none."""

    point: float
    comma: float


def readings(text: str) -> Readings:
    found = None
    if len(text) <= _LONGEST_NUMBER:
        plain = text if text.isascii() else unicodedata.normalize("NFKC", text)
        found = _SIGNED.fullmatch(plain.translate(_TYPOGRAPHY).strip())
    if found is None:
        return Readings(np.nan, np.nan)
    minus = found["open"] or "-" in (found["sign"], found["inner"], found["after"])
    factor = (-1 if minus else 1) * (0.01 if found["unit"] == "%" else 1)
    digits, numbers = found["digits"], []
    for mark, form in _DIGITS.items():
        if form.fullmatch(digits):
            whole, _, fraction = digits.partition(mark)
            spelled = f"0{re.sub('[^0-9]', '', whole)}.{fraction}{found['exponent'] or ''}"
            numbers.append(factor * float(spelled))
        else:
            numbers.append(np.nan)
    return Readings(*(number if abs(number) != np.inf else np.nan for number in numbers))


def is_number(text: str) -> bool:
    point, comma = readings(text)
    return point == point or comma == comma


def unit_of(text: str) -> str | None:
    """The unit, with any space before it, of a quantity such as 4.03 m."""
    found = _QUANTITY.fullmatch(text)
    # 5s and 10d are column widths in USGS files.
    is_width = found and found[2] == "s" and found[1].isdigit()
    return found[2] if found and not is_width and is_number(found[1]) else None


def without_unit(texts: Any, unit: str) -> Any:
    """A `cleaned` array without `unit`. Other units of time or of bytes are converted to it."""
    if sizes := next((sizes for sizes in (_SECONDS, _BYTES) if unit.strip() in sizes), None):
        parts = pc.extract_regex(texts, rf"^(?P<n>-?\d+(?:\.\d+)?) ?(?P<u>{'|'.join(sizes)})$")
        factors = pa.array([size / sizes[unit.strip()] for size in sizes.values()], pa.float64())
        factors = factors.take(pc.index_in(pc.struct_field(parts, "u"), pa.array(list(sizes))))
        numbers = pc.multiply(pc.cast(pc.struct_field(parts, "n"), pa.float64()), factors)
        texts = pc.coalesce(pc.cast(numbers, texts.type), texts)
    return pc.replace_substring_regex(texts, rf"(\d)\Q{unit}\E$", r"\1")


@dataclass
class ParsedColumn:
    """A column's distinct cells, parsed with a decimal point and with a decimal comma.

    `codes` indexes them for each row, or is None if every row has its own entry.
    """

    point: NDArray[np.float64]
    comma: NDArray[np.float64] | None = None
    codes: NDArray[Any] | None = None
    words: list[str] | None = None
    mark: DecimalMark | None = None
    """The decimal mark that some cell proves."""
    doubt: int | None = None
    """The first row, such as 1,234, whose value depends on the decimal mark."""

    def values(self, mark: DecimalMark) -> NDArray[np.float64]:
        distinct = self.point if mark == "." or self.comma is None else self.comma
        return distinct if self.codes is None else distinct[self.codes]


def cleaned(array: Any) -> Any:
    """An Arrow array of text without padding, and with null for what is plainly missing."""
    trimmed = pc.utf8_trim_whitespace(array)
    absent = pc.is_in(trimmed, pa.array(MISSING_TEXT, trimmed.type))
    return pc.if_else(absent, None, trimmed) if pc.any(absent).as_py() else trimmed


def parse_numbers(texts: Any, points_may_group: bool) -> ParsedColumn:
    """Parse a `cleaned` array of text."""
    plain = _cast(texts)
    if plain is not None and not (points_may_group and _all_match(texts, _GROUP_OR_FRACTION)):
        return ParsedColumn(plain, mark="." if np.any(plain[:1000] % 1 > 0) else None)
    if plain is None and not pc.any(pc.match_substring(texts, ".")).as_py():
        with_points = pc.replace_substring(texts, ",", ".")
        plain = _cast(with_points)
        if plain is not None and not _all_match(with_points, _GROUP_OR_FRACTION):
            return ParsedColumn(plain, mark=",")
    return _parse_distinct(texts)


def _cast(texts: Any) -> NDArray[np.float64] | None:
    try:
        pc.cast(texts[:100], pa.float64())  # a failing cast is slow when long
        values = pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return None if np.isinf(values).any() else values


def _all_match(texts: Any, pattern: str) -> bool:
    return all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py()
        for part in (texts[:1000], texts)
    )


def _parse_distinct(texts: Any) -> ParsedColumn:
    distinct = pc.unique(texts)
    codes = pc.index_in(texts, distinct).to_numpy(zero_copy_only=False)
    words = [word or "" for word in distinct.to_pylist()]
    point, comma = np.array([readings(word) for word in words]).reshape(-1, 2).T
    counts = np.bincount(codes, minlength=len(words))
    only_point = counts[np.isnan(comma) & ~np.isnan(point)].sum()
    only_comma = counts[np.isnan(point) & ~np.isnan(comma)].sum()
    numbers = ParsedColumn(point, comma, codes, words)
    either = np.abs(point - comma) > 0
    if only_point or only_comma:
        numbers.mark = "." if only_point >= only_comma else ","
        # One 12,5 among hundreds like 1.586 is a slip, and proves nothing about them.
        if max(only_point, only_comma) >= 0.01 * counts[either].sum():
            return numbers
        numbers.mark = None
    if either.any():
        numbers.doubt = int(np.argmax(either[codes]))
    return numbers
