"""Files in [sections]: the UK National River Flow Archive's annual maxima (.AM) and peaks (.PT)."""

import re

import numpy as np

from tailrace.data.notes import Notes
from tailrace.data.time.times import as_times
from tailrace.errors import InputError


def as_table_text(text: str, notes: Notes) -> str:
    """The same lines as CSV, with the other sections and rejected peaks blank; else unchanged."""
    if text.startswith("[IDT;"):
        raise InputError("the DONAR format (.dia) is not read; export the series as CSV")
    if not text.startswith("[") or not (found := re.search(r"(?m)^\[(AM|POT) Values]$", text)):
        return text
    lines = [line.strip() for line in text.split("\n")]
    values = _section(lines, found[0])
    times = as_times([lines[at].split(",")[0] for at in values])
    if found[1] == "AM":  # A water year takes the name of the year of its first month, October.
        times = (times.astype("datetime64[M]") - 9).astype("datetime64[Y]")
    rejected = np.zeros(len(values), bool)
    for at in _section(lines, f"[{found[1]} Rejected]"):
        span = as_times(lines[at].split(","))
        rejected |= (times >= span[0]) & (times <= span[-1])
    if rejected.any():
        listing = ", ".join(np.datetime_as_string(times[rejected], "auto"))
        message = f"Left out the peaks that the file rejects: {listing}."
        notes.notice(None, "rejected_years", message)
    if _section(lines, "[POT Gaps]") or _section(lines, "[POT Rejected]"):
        notes.notice(None, "declared_gaps", "The file lists gaps: give the rest as record_years.")
    kept = {at: lines[at] for at, out in zip(values, rejected, strict=True) if not out}
    kept[lines.index(found[0])] = "date,flow,stage"
    return "".join(kept.get(at, "") + "\n" for at in range(len(lines)))


def _section(lines: list[str], title: str) -> list[int]:
    start = lines.index(title) + 1 if title in lines else len(lines)
    end = next((at for at in range(start, len(lines)) if lines[at].startswith("[")), len(lines))
    return [at for at in range(start, end) if lines[at]]
