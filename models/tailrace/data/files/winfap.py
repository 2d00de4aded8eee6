"""The annual-maximum files (.AM) of the UK National River Flow Archive, which come in sections."""

import re

import numpy as np

from tailrace.data.notes import Notes
from tailrace.data.time.times import as_times

_VALUES = "[AM Values]"


def as_table_text(text: str, notes: Notes) -> str:
    """The same lines as CSV, with the other sections and rejected years blank; else unchanged."""
    if not text.startswith("[") or _VALUES not in text:
        return text
    lines = [line.strip() for line in text.split("\n")]
    values, rejections = _section(lines, _VALUES), _section(lines, "[AM Rejected]")
    # A water year runs from October, and takes the name of the year in which it starts.
    months = as_times([lines[at].split(",")[0] for at in values]).astype("datetime64[M]")
    years = (months - 9).astype("datetime64[Y]").astype(np.int64) + 1970
    rejected = np.zeros(len(values), bool)
    for first, last in re.findall(r"(\d{4}), ?(\d{4})", " ".join(lines[at] for at in rejections)):
        rejected |= (years >= int(first)) & (years <= int(last))
    if rejected.any():
        listing = ", ".join(map(str, years[rejected]))
        notes.notice(
            None, "rejected_years", f"Left out the years that the file rejects: {listing}."
        )
    kept = {at: lines[at] for at, out in zip(values, rejected, strict=True) if not out}
    if _VALUES in lines:
        kept[lines.index(_VALUES)] = "date,flow,stage"
    return "".join(kept.get(at, "") + "\n" for at in range(len(lines)))


def _section(lines: list[str], title: str) -> list[int]:
    start = lines.index(title) + 1 if title in lines else len(lines)
    end = next((at for at in range(start, len(lines)) if lines[at].startswith("[")), len(lines))
    return [at for at in range(start, end) if lines[at]]
