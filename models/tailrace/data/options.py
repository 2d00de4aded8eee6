"""The options that resolve an ambiguous file."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypedDict

from pydantic import AfterValidator, BeforeValidator, Field

from tailrace.schema import Count, Options

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
ChangeKind = Literal["difference", "relative", "log", "counter"]

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _as_words(value: Any) -> Any:
    if isinstance(value, str | int | float):
        return tuple(word.strip() for word in str(value).split(","))
    if isinstance(value, list | tuple):
        return tuple(word for item in value for word in _as_words(str(item)))
    return value


def _one_character(given: str) -> str:
    mark = _DELIMITER_NAMES.get(given.lower(), given)
    if len(mark) != 1 or not (mark == "\t" or " " <= mark <= "~") or mark == '"':
        raise ValueError("should be one ASCII character, or tab, space, comma or semicolon")
    return mark


def _known_encoding(given: str) -> str:
    try:
        "a".encode(given or "utf-8").decode(given or "utf-8", "replace")
    except (LookupError, ValueError):
        raise ValueError("is not a known text encoding") from None
    return given


def _conditions(given: tuple[str, ...]) -> tuple[str, ...]:
    if not all("=" in condition for condition in given):
        raise ValueError("should look like column=value")
    return given


OptionText = Annotated[str, Field(max_length=500)]
Words = Annotated[tuple[OptionText, ...], BeforeValidator(_as_words), Field(max_length=50)]


class ReadOptions(Options):
    """How to read a file. An option that is left out is detected from the content."""

    date_order: DateOrder | None = None
    """Order of day, month and year in dates such as 01/02/2024."""
    decimal: DecimalMark | None = None
    """The decimal mark in numbers such as 1,234. The other mark then groups thousands."""
    delimiter: Annotated[OptionText, AfterValidator(_one_character)] | None = None
    """The character between fields, or `tab`, `space`, `comma`, `semicolon`."""
    encoding: Annotated[OptionText, AfterValidator(_known_encoding)] | None = None
    """The text encoding, such as `utf-8` or `cp1252`."""
    header_row: Annotated[Count, Field(ge=0, le=1000)] | None = None
    """The line or sheet row that holds the column names, from 1. 0 says that there is none."""
    sheet: OptionText | None = None
    """The sheet of a workbook, or the member of a zip archive."""
    time_column: OptionText | None = None
    """The column that holds the times. `none` reads the table without times."""
    missing: Words = ()
    """More words or numbers that stand for a missing value, such as `-1,M`."""
    keep_codes: bool = False
    """Keep numbers that look like missing-value codes, such as -999, and historic peaks."""
    where: Annotated[Words, AfterValidator(_conditions)] = ()
    """Keep only the rows that match each `column=value`, such as `ELEMENT=PRCP`."""
    changes: ChangeKind | None = None
    """Read each value's change from the row before: `relative` or `log` for prices, `difference`,
    or `counter` for the increase per second of a count that may be reset."""


class ReadArguments(TypedDict, total=False):
    """`ReadOptions` as keyword arguments."""

    date_order: DateOrder | None
    decimal: DecimalMark | None
    delimiter: str | None
    encoding: str | None
    header_row: int | None
    sheet: str | None
    time_column: str | None
    missing: str | float | Sequence[str | float]
    keep_codes: bool
    where: str | Sequence[str]
    changes: ChangeKind | None
