"""What a file says of its own values: flags beside them, and codes and units above the table."""

import re
from collections import Counter, defaultdict
from typing import Any

import pandas as pd

from tailrace.data import names
from tailrace.data.frames import is_label, measurements
from tailrace.data.notes import Notes, listed, shown

_GOOD = {"", "0", "a", "v", "ok", "good", "valid", "verified", "approved", "checked", "false"}
_FLAG_WORDS = {"cd", "flag", "flags", "qc", "qa", "q", "quality", "qualifier", "qualifiers"}
_FLAG_WORDS |= {"attributes", "symbol", "code", "codes", "qflag", "data", "sym", "qcode", "qual"}
_LEGEND_LINE = re.compile(r"[#\s]*(\w{1,3}|[<>])(?: \.\.\. | {2,}| [=-] |: )(\S[^=]*)")
_LEGEND_PAIR = re.compile(r"\b(\w{1,3}) ?= ?'?([^\W\d][^',;)=]*)")
_MOST_CODES = 8
# A flag, or its meaning in the legend, by which a file disowns a value.
_DISOWNING = re.compile(
    r"(?i)(do not|don't|not to be) use|(?<!not )\b(fail|reject|invalid|erroneous|wrong|bad\b|spike)"
    r"|dam.?failure|historic\b|opportunistic"
)
# The same where a convention stands for the legend: the flag's name, and its codes.
_CONVENTIONS = {
    r"peak cd": r"[37O]",  # USGS: dam failure, historic peak, opportunistic value
    r".* attributes|q ?flag": r"[DGIKLMNORSTWXZ]",  # NOAA: the quality check that failed
    r"(.* )?(qartod|qc agg)( .*)?": r"4",
    r"(use|valid) flag": r"0|(?i:false|no?)",
    names.DAYS_IN_TOTAL: r"[2-9]|\d\d+",
}
_DECLARING = re.compile(r"(?i)null|missing|no.?data|fill.?value|fehl|manquant|\bcodes\b|99\d ?=")
_CODE = re.compile(r"(?<![\w.-])((?:-\d+|99\d*)(?:\.\d+)?)(?![\w-]|\.\d)")


def declared_codes(preamble: list[str], columns: pd.Index) -> dict[str | None, list[float]]:
    """The codes that the text above the table gives: for the column that starts a line, or all."""
    found: dict[str | None, list[float]] = defaultdict(list)
    for line in (line[:500] for line in preamble if _DECLARING.search(line[:500])):
        first = re.findall(r"[^\W\d]\w*|$", line)[0]
        found[first if first in columns else None] += map(float, _CODE.findall(line))
    return found


def apply_flags(frame: pd.DataFrame, preamble: list[str], notes: Notes, keep: bool) -> None:
    """Leave out the values that their flags disown, unless told to `keep` them; note the others."""
    flags = [name for name in frame.columns if names.names_flag(name) and is_label(frame[name])]
    measured = [name for name in measurements(frame) if name not in flags] if flags else []
    for flag in flags:
        legend = _legend(flag, preamble)
        codes = {cell: _codes(flag, cell) for cell in frame[flag].value_counts().index[:1000]}
        unfit = [cell for cell in codes if not keep and _disowns(flag, codes[cell], legend)]
        qualified, is_certain = _qualified(flag, measured, list(frame.columns))
        for name in qualified:
            out = (frame[flag].isin(unfit) & frame[name].notna()).to_numpy()
            if out.any() and frame[name].dtype.kind == "f":
                marks = _marks(frame[flag][out], codes, legend, set())
                message = (
                    f"Left out {out.sum():,} of the values of {shown(name)}, which column "
                    f"{shown(flag)} marks ({marks}): {listed(frame[name][out].tolist(), 8)}."
                )
                if re.search("(?i)historic", marks) or (flag == "peak_cd" and "'7'" in marks):
                    message += " Give historic peaks as historical_peaks, with historical_years."
                kind = "historic_peaks" if "historical_peaks" in message else "disowned_values"
                notes.notice(name, kind, message)
                frame[name] = frame[name].mask(out)
            used = frame[flag][frame[name].notna().to_numpy()]
            if is_certain and (marks := _marks(used, codes, legend, _GOOD)):
                message = f"qualifies values of {shown(name)}, which were used as they stand"
                notes.notice(name, "qualified_values", f"Column {shown(flag)} {message}: {marks}.")


def note_units(frame: pd.DataFrame, preamble: list[str], notes: Notes) -> None:
    """ECA&D stores tenths, and says so only above the table."""
    for line in preamble:
        found = re.search(r"(\w+) *:.* in (0\.0*1 ?\S+)", line[:200])
        if found and found[1] in frame.columns:
            message = f"The file gives {shown(found[1])} in units of {found[2]}, and so do answers."
            notes.notice(found[1], "scaled_units", message)


def _qualified(flag: str, measured: list[Any], columns: list[Any]) -> tuple[list[Any], bool]:
    """The columns that a flag is named after, or else those before it; and whether that is sure."""
    stem = [word for word in names.plain(flag).split() if word not in _FLAG_WORDS]
    alike = (name for name in columns if names.plain(name).split() in (stem, [*stem, "va"]))
    if named := [name for name in alike if name != flag]:
        return [name for name in named if name in measured], True
    if not stem and "value" in measured:
        return ["value"], True
    before = [name for name in measured if columns.index(name) < columns.index(flag)]
    found = before[-1:] if stem else before[:_MOST_CODES] or measured[:1]
    return found, not stem or stem[0].isdigit()


def _codes(flag: str, cell: Any) -> list[str]:
    text = f"{cell:g}" if isinstance(cell, float) else str(cell)
    codes = re.split(r"[,: ]", text) if len(text) < 10 or "," in text else [text]
    # NOAA: measurement, quality and source flags. Only the second marks a doubt.
    return codes[1:2] if names.plain(flag).endswith("attributes") else codes


def _disowns(flag: str, codes: list[str], legend: dict[str, str]) -> bool:
    usual = [form for name, form in _CONVENTIONS.items() if re.fullmatch(name, names.plain(flag))]
    by_convention = any(re.fullmatch(form, code) for form in usual for code in codes)
    return by_convention or any(_DISOWNING.search(legend.get(code, code)) for code in codes)


def _marks(flags: pd.Series, codes: dict[Any, Any], legend: dict[str, str], skip: set[str]) -> str:
    """The commonest codes, each with its count and meaning."""
    counts: Counter[str] = Counter()
    for cell, count in flags.value_counts().head(1000).items():
        counts.update({code: count for code in codes.get(cell, ()) if code.lower() not in skip})
    return "; ".join(
        f"{shown(code)} on {count:,}" + (f" ({legend[code]})" if code in legend else "")
        for code, count in counts.most_common(_MOST_CODES)
    )


def _legend(flag: str, preamble: list[str]) -> dict[str, str]:
    """What the text above the table says each code means, from where it last names the column."""
    lines = re.sub(r"\n# {8,}(?=[^\s.]+ [^.])", " ", "\n".join(row[:200] for row in preamble))
    name = re.sub(r"^column_(\d+)_flag$", r"column \1", flag)
    mentions = re.finditer(rf"(?i)\b{re.escape(name)}\b", lines)
    below = lines[max((found.start() for found in mentions), default=0) :].split("\n")
    legend = dict(_LEGEND_PAIR.findall(below[0]))
    for line in () if legend else below:
        found = _LEGEND_LINE.fullmatch(line.rstrip(" ."))
        legend = dict([(found[1], found[2])] if found else _LEGEND_PAIR.findall(line)) | legend
    return legend
