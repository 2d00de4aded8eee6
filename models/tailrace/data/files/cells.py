"""Turns a column of text into numbers, as they are written in any country or ledger."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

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

# Dashboards write each value in whichever unit of one family suits its size.
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "min": 60}
_SECONDS |= {"mins": 60, "h": 3600, "hour": 3600, "hours": 3600}
_PREFIXES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_PREFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_BASES = ("B", "B/s", "Bps", "b", "b/s", "bps", "bit/s", "W", "Wh", " req/s", " ops/s", "req/s")
_COUNTS = _PREFIXES | {"Mil": 1e6, "B": 1e9, "Bil": 1e9, "bn": 1e9}
_FAMILIES = [_SECONDS, *({(p + b).strip(): n for p, n in _PREFIXES.items()} for b in _BASES)]

UNIT = (
    r"[mck]?m|ft|in|cfs|cumecs?|[hk]?pa|[mk]?g|[mnuµ]?s|([kmgt]i?)?b|l"
    r"|[km]?wh?|usd|eur|gbp|°[cf]?|deg ?[cf]"
    r"|(m|ft|l)\^?[3³]? ?/ ?s|mm/\w+|km/h|mph|kn|ppb|ppm"
)

_SCALED = "|".join(filter(None, chain(_COUNTS, *_FAMILIES)))
_QUANTITY = re.compile(rf"(.{{0,40}}\d) ?((?i:{UNIT})|{_SCALED})")
_SIGNED = re.compile(
    r"(?P<open>\()?(?P<sign>[-+]?)[$€£¥]? ?(?P<inner>-?)(?P<digits>[\d.,' ]*\d[.,]?)"
    r"(?P<exponent>[eE][-+]?\d{1,3})? ?(?P<unit>[%$€£¥]?)(?P<after>-?)(?(open)\))[*#]?",
    re.ASCII,
)
_DIGITS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([, ']\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?"),
}
_PLAIN = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
_LONGEST_NUMBER = 80
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_GROUP_OR_FRACTION = r"^[-+]?([1-9]\d{0,2}\.\d{3}|\d{1,3})$"


def readings(text: str) -> tuple[float, ...]:
    """A cell's number if the decimal mark is a point, and if it is a comma; NaN if none."""
    found = None
    if len(text) <= _LONGEST_NUMBER:
        plain = text if text.isascii() else unicodedata.normalize("NFKC", text)
        found = _SIGNED.fullmatch(plain.translate(_TYPOGRAPHY).strip())
    if found is None:
        return np.nan, np.nan
    minus = found["open"] or "-" in (found["sign"], found["inner"], found["after"])
    factor = (-1 if minus else 1) * (0.01 if found["unit"] == "%" else 1)
    digits, numbers = found["digits"], []
    for mark, form in _DIGITS.items():
        whole, _, fraction = digits.partition(mark)
        spelled = f"0{re.sub('[^0-9]', '', whole)}.{fraction}{found['exponent'] or ''}"
        numbers.append(factor * float(spelled) if form.fullmatch(digits) else np.nan)
    return tuple(number if abs(number) != np.inf else np.nan for number in numbers)


def is_number(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text)) or any(number == number for number in readings(text))


def split_unit(text: str) -> tuple[str, str]:
    """The number and the unit of a quantity such as 4.03 m; else the text, and no unit."""
    found = _QUANTITY.fullmatch(text)
    # 5s and 10d are column widths in USGS files.
    is_quantity = found and not re.fullmatch(r"\d+s", text) and is_number(found[1])
    return (found[1], found[2]) if found and is_quantity else (text, "")


def _unit_sizes(units: Counter[str], unit: str | None) -> tuple[str, dict[str, float]]:
    """A column's unit, by default its commonest, and the size in it of each that converts to it."""
    # K alone may be kelvin, and M alone a flag.
    if {"k", "K"} & units.keys() and len(units) > 1 and units.keys() <= _COUNTS.keys():
        return "", _COUNTS
    unit = max(units, key=units.__getitem__, default="") if unit is None else unit
    sizes = next((family for family in _FAMILIES if unit in family), {unit: 1})
    return unit, {"": 1} | {other: size / sizes[unit] for other, size in sizes.items()}


@dataclass
class ParsedColumn:
    """A column's distinct cells, parsed with a decimal point and with a decimal comma.

    `codes` indexes them for each row, or is None if every row has its own entry.
    """

    point: NDArray[np.float64]
    comma: NDArray[np.float64] | None = None
    codes: Any = None
    words: list[str] = field(default_factory=list)
    mark: DecimalMark | None = None
    """The decimal mark that some cell proves."""
    doubt: int | None = None
    """The first row, such as 1,234, whose value depends on the decimal mark."""
    unit: str | None = None

    def values(self, mark: DecimalMark) -> NDArray[np.float64]:
        distinct = self.point if mark == "." or self.comma is None else self.comma
        return distinct if self.codes is None else distinct[self.codes]


def cleaned(array: Any) -> Any:
    """An Arrow array of text without padding, and with null for what is plainly missing."""
    trimmed = pc.utf8_trim_whitespace(array)
    absent = pc.is_in(trimmed, pa.array(MISSING_TEXT, trimmed.type))
    return pc.if_else(absent, None, trimmed) if pc.any(absent).as_py() else trimmed


def parse_numbers(texts: Any, points_may_group: bool, unit: str | None = None) -> ParsedColumn:
    """Parse a `cleaned` array of text."""
    plain = _cast(texts)
    if plain is not None and not (points_may_group and _all_match(texts, _GROUP_OR_FRACTION)):
        return ParsedColumn(plain, mark="." if np.any(plain[:1000] % 1 > 0) else None)
    if plain is None and not pc.any(pc.match_substring(texts, ".")).as_py():
        with_points = pc.replace_substring(texts, ",", ".")
        plain = _cast(with_points)
        if plain is not None and not _all_match(with_points, _GROUP_OR_FRACTION):
            return ParsedColumn(plain, mark=",")
    return _parse_distinct(texts, unit)


def _cast(texts: Any) -> NDArray[np.float64] | None:
    try:
        pc.cast(texts[:100], pa.float64())  # a failing cast is slow when long
        values = pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return None if np.isinf(values).any() else values


def _all_match(texts: Any, pattern: str) -> bool:
    matches = (pc.match_substring_regex(part, pattern) for part in (texts[:1000], texts))
    return all(pc.all(found, min_count=0).as_py() for found in matches)


def _parse_distinct(texts: Any, unit: str | None) -> ParsedColumn:
    distinct = pc.unique(texts)
    codes = pc.index_in(texts, distinct).to_numpy(zero_copy_only=False)
    words = [word or "" for word in distinct.to_pylist()]
    counts = np.bincount(codes, minlength=len(words))
    quantities, units = list(map(split_unit, words)), Counter[str]()
    pairs = np.array([readings(number) for number, _ in quantities]).reshape(-1, 2)
    for at in np.flatnonzero(~np.isnan(pairs).all(axis=1)):
        units[quantities[at][1]] += counts[at]
    unit, sizes = _unit_sizes(units, unit)
    point, comma = pairs.T * [sizes.get(own, np.nan) for _, own in quantities]
    only_point = counts[np.isnan(comma) & ~np.isnan(point)].sum()
    only_comma = counts[np.isnan(point) & ~np.isnan(comma)].sum()
    numbers = ParsedColumn(point, comma, codes, words, unit=unit)
    either = np.abs(point - comma) > 0
    # One 12,5 among hundreds like 1.586 is a slip, and proves nothing about them.
    if max(only_point, only_comma) >= max(1, 0.01 * counts[either].sum()):
        numbers.mark = "." if only_point >= only_comma else ","
    elif either.any():
        numbers.doubt = int(np.argmax(either[codes]))
    return numbers
