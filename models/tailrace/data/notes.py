"""The reader's warnings, kept in `frame.attrs` as plain JSON so that they survive Parquet.

`attrs["tailrace"]` holds `notices` (a list of [column or null, code, message]), `problems` (column
to the message to raise when it is used), `named` (false when the file had no header) and
`stacked` (null, or the message to raise when several series are used as one, and the most rows that
one of them may have). A grid's variable has only the text `attrs["tailrace_left_out"]`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tailrace.errors import InputError, Notice

KEY, LEFT_OUT = "tailrace", "tailrace_left_out"
_MOST_NOTICES = 200  # pandas copies attrs on every operation

Place = Callable[[int], str]
"""Names a row for the user, given its position: "line 12", "row 3"."""


@dataclass
class Notes:
    notices: list[list[Any]] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    named: bool = True
    stacked: tuple[str, int] | None = None

    def notice(self, column: str | None, code: str, message: str) -> None:
        entry = [column, code, message]
        if (column is None or len(self.notices) < _MOST_NOTICES) and entry not in self.notices:
            self.notices.append(entry)

    def about(self, *columns: Any) -> tuple[Notice, ...]:
        """The notices on the whole file and on these columns."""
        wanted = {None, *columns}
        return tuple(Notice(code, text) for name, code, text in self.notices if name in wanted)


def notes_of(data: Any) -> Notes:
    """The notes on a frame or on one of its columns; empty unless it came from the reader."""
    attrs = getattr(data, "attrs", {})
    if isinstance(stored := attrs.get(KEY), dict):
        return Notes(**{key: stored[key] for key in stored.keys() & Notes.__annotations__})
    return Notes([[None, "disowned_values", attrs[LEFT_OUT]]] if attrs.get(LEFT_OUT) else [])


def refuse_damaged(data: Any, columns: Iterable[Any]) -> None:
    """Raise for the first of `columns` that the reader found to be numbers with stray text."""
    problems = notes_of(data).problems
    for name in columns if problems else ():
        if name in problems and (data if data.ndim == 1 else data[name]).dtype.kind not in "iuf":
            raise InputError(problems[name])


def position(row: int) -> str:
    return f"position {row}"


def shown(value: Any, most: int = 60) -> str:
    """A user's value, short and on one line, for a message."""
    text = repr(str(value) if isinstance(value, str) else value)
    return text if len(text) <= most else text[:most] + "..."


def listed(names: Iterable[Any], most: int = 20) -> str:
    texts = [shown(name) for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more
