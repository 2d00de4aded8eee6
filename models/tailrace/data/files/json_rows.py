"""JSON objects, one to a line or in an array, as rows."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.data.files.columns import RawTable
from tailrace.data.files.layout import MOST_COLUMNS, unique_names
from tailrace.data.files.source import LONGEST_RECORD
from tailrace.errors import InputError

_BETWEEN = re.compile(r"(?:[\s,\[\]\ufeff]|(?://|```)[^\n]*)*+")
_DECODER = json.JSONDecoder(strict=False)
_WRAPPERS = frozenset({"data", "rows", "items", "features", "Datapoints", "MetricDataResults"})
_NEXT_PAGE = re.compile(r'(?i)"rel": "next"|"next_?(page|token|cursor|link|url)*\w{0,6}": "[^"]')
_TOTAL = re.compile(r'(?:"numberMatched|"total_?[cC]ount|"resultset": [^}]*"count)": (\d{1,15})')
_FEWEST_ROWS = 10  # of a table under a key that is not one of the wrappers
_MOST_EMPTY_CELLS = 100  # for each given one


def starts_as_json(text: str) -> bool:
    start = _skip(text, 0)
    return re.match(r'\{\s*["}]', text[start : start + 1000]) is not None


def read_records(texts: Iterator[str], whole: bool) -> Iterator[RawTable]:
    columns: dict[str, dict[int, Any]] = {}
    lines: list[int] = []
    for batch in _objects(texts):
        for line, record in batch:
            for key, value in record.items():
                columns.setdefault(key, {})[len(lines)] = value
            lines.append(line)
            if len(columns) > MOST_COLUMNS:
                raise InputError(f"the objects have more than {MOST_COLUMNS:,} different keys")
        if lines and not whole:
            yield _table(columns, lines)
            columns, lines = {key: {} for key in columns}, []
    if whole:
        yield _table(columns, lines)


def _skip(text: str, at: int) -> int:
    found = _BETWEEN.match(text, at)
    return found.end() if found else at


def _objects(texts: Iterator[str]) -> Iterator[list[tuple[int, dict[str, Any]]]]:
    """The complete objects of each piece of text, with their lines."""
    rest, line, failure, count = "", 1, "", 0
    reply: dict[str, Any] = {}
    for piece in texts:
        text, at, batch = rest + piece, 0, []
        while True:
            start = _skip(text, at)
            line += text.count("\n", at, start)
            try:
                record, at = _DECODER.raw_decode(text, start)
            except json.JSONDecodeError as error:
                failure = f"line {line + text.count(chr(10), start, error.pos)}: {error.msg}"
                unfinished = error.pos > len(text) - 10 or error.msg.startswith("Unterminated")
                if not unfinished or len(text) - start > 4 * LONGEST_RECORD:
                    raise InputError(f"the file is not valid JSON at {failure}") from None
                break
            except (RecursionError, ValueError):
                cause = "the JSON is nested or sized beyond reason"
                raise InputError(f"line {line}: {cause}") from None
            if not isinstance(record, dict):
                raise InputError(f"line {line}: expected a JSON object")
            rows = _rows_within(record, not count and _skip(text, at) == len(text))
            reply, count = {} if rows[0] is record else record, count + len(rows)
            batch += [(line, row) for row in rows]
            line += text.count("\n", start, at)
        rest = text[start:]
        yield batch
    if rest:
        raise InputError(f"the file is not valid JSON at {failure}")
    _refuse_page(reply, count)


def _rows_within(record: dict[str, Any], is_alone: bool) -> list[dict[str, Any]]:
    """The object itself, or the rows that an API has wrapped in it."""
    if not is_alone and _WRAPPERS.isdisjoint(record):
        return [record]
    match record:
        case {"type": "FeatureCollection", "features": [*features]}:
            rows = [each.get("properties") for each in _objects_only(features)]
        case {"data": {"resultType": "matrix", "result": [*found]}}:
            rows = _by_time(map(_prometheus_series, _objects_only(found)))
        case {"MetricDataResults": [*found]}:
            rows = _by_time(map(_cloudwatch_series, _objects_only(found)))
        case {"data": [{}, *_] as rows} | {"rows": [*rows]} | {"Datapoints": [*rows]}:
            pass
        case {"meta": _, "items": [*rows]}:
            pass
        case _:
            inside = _tables(record) if is_alone else ()
            tables = [each for each in inside if len(each) >= _FEWEST_ROWS]
            if len(tables) > 1:
                raise InputError("the JSON holds several tables; save one of them, or all as CSV")
            rows = tables[0] if tables else []
    return _objects_only(rows) or [record]


def _tables(node: Any, depth: int = 8) -> Iterator[list[Any]]:
    """Every list of objects, and every object of equally long columns, inside `node`."""
    parts = list(node.values()) if isinstance(node, dict) else node
    if not depth or not isinstance(parts, list) or not parts:
        return
    lengths = {len(part) if isinstance(part, list | dict) else 0 for part in parts}
    if node is parts and len(parts) >= _FEWEST_ROWS and _objects_only(parts):
        yield parts
    elif node is not parts and 0 < min(lengths) == max(lengths) and (rows := _from_columns(node)):
        yield rows
    else:
        yield from (table for part in parts for table in _tables(part, depth - 1))


def _from_columns(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Rows from columns that are lists of values, or objects that map each row's key to one."""
    rows: dict[Any, dict[str, Any]] = {}
    for name, cells in columns.items():
        for key, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            if isinstance(cell, list | dict):
                return []
            # A key is a row's time, unless it is as short as a row number.
            rows.setdefault(key, {"time": key} if len(str(key)) > 7 else {})[name] = cell
    return list(rows.values())


def _refuse_page(record: dict[str, Any], count: int) -> None:
    """Raise if the last reply of a file links to a next page, or counts more rows than came."""
    about = json.dumps({key: part for key, part in record.items() if key not in _WRAPPERS})
    total = max(map(int, _TOTAL.findall(about)), default=0)
    if total > count or _NEXT_PAGE.search(about):
        raise InputError(
            f"the file is incomplete: its {count:,} rows are one page of a longer reply; ask for "
            "all rows at once, or join the pages in one file"
        )


def _objects_only(items: list[Any]) -> list[dict[str, Any]]:
    return items if all(isinstance(item, dict) for item in items) else []


def _prometheus_series(found: dict[str, Any]) -> tuple[str, Any]:
    labels = dict(found.get("metric", {}))
    words = [labels.pop("__name__", ""), *(f"{key}={text}" for key, text in labels.items())]
    return " ".join(words).strip(), found.get("values", [])


def _cloudwatch_series(found: dict[str, Any]) -> tuple[str, Any]:
    points = zip(found.get("Timestamps", []), found.get("Values", []), strict=True)
    return found.get("Label", ""), points


def _by_time(series: Iterator[tuple[str, Any]]) -> list[Any]:
    """A row for each time, with a column for each named series of (time, value) pairs."""
    rows: dict[Any, dict[str, Any]] = {}
    try:
        named = list(series)
        labels = unique_names([name or "value" for name, _ in named])
        for label, (_, points) in zip(labels, named, strict=True):
            for time, value in points:
                rows.setdefault(time, {"time": time})[label] = value
        return [rows[time] for time in sorted(rows)]
    except (TypeError, ValueError, AttributeError):
        raise InputError("a series in the JSON is not a list of times with values") from None


def _table(columns: dict[str, dict[int, Any]], lines: list[int]) -> RawTable:
    if len(columns) * len(lines) > 1e6 + _MOST_EMPTY_CELLS * sum(map(len, columns.values())):
        raise InputError("the objects share too few keys to form a table")
    arrays = [_array([cells.get(row) for row in range(len(lines))]) for cells in columns.values()]
    named = dict(zip(unique_names(list(columns)), arrays, strict=True))
    return RawTable(named, np.array(lines, np.int64))


def _array(values: list[Any]) -> Any:
    """Numbers or booleans as such; a mixture as text, so that a stray cell's line is named."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} and all(not value or not abs(value) > 1e308 for value in values):
        return pa.array(np.array(values, np.float64))
    if kinds == {bool}:
        return pa.array(values)
    texts = (value if isinstance(value, str) else json.dumps(value) for value in values)
    return pa.array([text.encode(errors="replace") for text in texts], pa.large_string())
