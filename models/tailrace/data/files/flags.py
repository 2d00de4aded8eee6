"""Qualification codes beside a value, such as "estimated" or "regulated", as notices."""

import re
from collections import Counter
from typing import Any

import pandas as pd

from tailrace.data import names
from tailrace.data.frames import is_label, measurements
from tailrace.data.notes import Notes, listed, shown

_GOOD = {"", "0", "a", "v", "ok", "good", "valid", "verified", "approved", "checked", "false"}
_FLAG_WORDS = {"cd", "flag", "flags", "qc", "qa", "q", "quality", "qualifier", "qualifiers"}
_FLAG_WORDS |= {"attributes", "symbol", "code", "codes", "qflag", "data", "sym", "qcode", "qual"}
_LEGEND_LINE = re.compile(r"[#\s]*(\w{1,3}|[<>])(?: \.\.\. | {2,}| = )(\S.*)")
_LEGEND_PAIR = re.compile(r"(\w)='([^']+)'")
_MOST_CODES = 8


def note_qualifiers(frame: pd.DataFrame, preamble: list[str], notes: Notes) -> None:
    flags = [name for name in frame.columns if names.names_flag(name) and is_label(frame[name])]
    measured = measurements(frame) if flags else []
    for flag in flags:
        for name in _qualified(flag, measured, list(frame.columns)):
            counts = _count_codes(frame[flag][frame[name].notna().to_numpy()])
            if not counts:
                continue
            legend = _legend(flag, preamble)
            marks = "; ".join(
                f"{shown(code)} on {count:,}" + (f" ({legend[code]})" if code in legend else "")
                for code, count in counts.most_common(_MOST_CODES)
            )
            notes.notice(
                name,
                "qualified_values",
                f"Column {shown(flag)} qualifies values of {shown(name)}, which were used as they "
                f"stand: {marks}.",
            )


def set_historic_peaks_aside(frame: pd.DataFrame, notes: Notes) -> None:
    """USGS code 7 marks a flood from outside the gauged years, on record because it was large.

    Fitted as one more year, it would stand for all the quiet years that nobody wrote down.
    """
    if not {"peak_va", "peak_cd"} <= {*frame.columns}:
        return
    marked = frame["peak_cd"].astype(str).str.contains(r"\b7\b", na=False).to_numpy()
    peaks = frame["peak_va"][marked].dropna()
    if len(peaks) and frame["peak_va"].dtype.kind in "iuf":
        frame["peak_va"] = frame["peak_va"].mask(marked)
        notes.notice(
            "peak_va",
            "historic_peaks",
            f"Left out as historic peaks (code 7): {listed(peaks.tolist())}. To use them, give "
            "them as historical_peaks, with the historical_years that they stand for.",
        )


def note_units(frame: pd.DataFrame, preamble: list[str], notes: Notes) -> None:
    """ECA&D stores tenths, and says so only above the table."""
    for line in preamble:
        found = re.search(r"(\w+) *:.* in (0\.0*1 ?\S+)", line[:200])
        if found and found[1] in frame.columns:
            message = f"The file gives {shown(found[1])} in units of {found[2]}, and so do answers."
            notes.notice(found[1], "scaled_units", message)


def _qualified(flag: str, measured: list[Any], columns: list[Any]) -> list[Any]:
    """The columns that a flag qualifies: those it is named after, or else those before it."""
    stem = [word for word in names.plain(flag).split() if word not in _FLAG_WORDS]
    if stem and not stem[0].isdigit():
        return [name for name in measured if names.plain(name).split() in (stem, [*stem, "va"])]
    before = [name for name in measured if columns.index(name) < columns.index(flag)]
    return before[-1:] if stem else before[:_MOST_CODES] or measured[:1]


def _count_codes(flags: pd.Series) -> Counter[str]:
    counts: Counter[str] = Counter()
    for cell, count in flags.value_counts().head(1000).items():
        text = f"{cell:g}" if isinstance(cell, float) else str(cell)
        codes = re.split(r"[,: ]", text) if len(text) < 12 or "," in text else [text]
        if names.plain(flags.name).endswith("attributes"):
            # NOAA: measurement, quality and source flags. Only the second marks a doubt.
            codes = codes[1:2]
        counts.update({code: count for code in codes if code.strip().lower() not in _GOOD})
    return counts


def _legend(flag: str, preamble: list[str]) -> dict[str, str]:
    """What the text above the table says each code means, from where it last names the column."""
    lines = [line[:200] for line in preamble]
    start = max(
        (at for at, line in enumerate(lines) if re.search(rf"\b{re.escape(flag)}\b", line)),
        default=0,
    )
    legend: dict[str, str] = {}
    for line, following in zip(lines[start:], [*lines[start + 1 :], ""], strict=False):
        if found := _LEGEND_LINE.fullmatch(line.rstrip()):
            continued = re.match(r"# {8,}(\S.*)", following)
            meaning = f"{found[2]} {continued[1]}" if continued else found[2]
            legend.setdefault(found[1], meaning.strip(" ."))
        for code, meaning in _LEGEND_PAIR.findall(line):
            legend.setdefault(code, meaning)
    return legend
