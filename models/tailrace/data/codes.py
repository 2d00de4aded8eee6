"""Tells a missing-value code, such as -999 or 9999.9, from a measurement of the same size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.errors import Notice


def _with_float32(codes: list[float]) -> frozenset[float]:
    """Also as single precision stores them, unless that rounds 99999.999 up to 100000."""
    stored = {code: float(np.float32(code)) for code in codes}
    return frozenset(codes) | {near for near in stored.values() if near % 1 or abs(near) > 1e19}


_NINES = [
    float("9" * digits + fraction)
    for digits in range(3, 11)
    for fraction in ("", ".9", ".99", ".999", ".9999")
]
_FILL_VALUES = [1e20, 1e30, 1e35, 1e36, 9.96921e36, 9.969209968386869e36, 3.4028235e38, 3.4e38]
USUAL_CODES = _with_float32(
    [sign * code for code in _NINES + _FILL_VALUES for sign in (1, -1)]
    + [-99, -99.9, -99.99, -99.999, -777, -888, -7777, -8888, -9998, -32767, -32768, -2147483648]
)
SCREENED = USUAL_CODES | {-1.0}
"""An array is searched for codes only if its minimum or maximum is one of these."""
# Measurements take these values often enough that they need stronger evidence.
_SHORT_CODES = _with_float32([99, 99.9, 99.99, 99.999, -9, -9.9, -9.99, -9.999, 32767, 65535])
_SHORT_CODES |= {997, 998, 9997, 9998}
_ALL_CODES = np.array(sorted(USUAL_CODES | _SHORT_CODES))
_IMPOSSIBLE_REACH = 20
_FEWEST_OTHERS = 10  # to say what is far from them


class Codes(NamedTuple):
    """Code-like numbers in a column, each with its count."""

    missing: dict[float, int]
    doubtful: dict[float, int]

    def notices(self, label: str) -> list[Notice]:
        kept = (
            "was kept as a measurement. If it is a missing-value code, set it to NaN or --missing."
        )
        return [
            Notice(kind, f"{label}: {code:.10g} ({_times(count)}) {verdict}")
            for kind, codes, verdict in (
                ("missing_code", self.missing, "was read as a missing-value code."),
                ("possible_missing_code", self.doubtful, kept),
            )
            for code, count in codes.items()
        ]


def find_codes(
    values: NDArray[np.float64], declared: Sequence[float] = (), *, in_memory: bool = False
) -> Codes:
    """A code-like number is a code if it lies far from the other values, or repeats unlike them.

    One that the file has `declared` needs only to lie beyond them. Data `in_memory` have no
    `keep_codes` option, so there a number is a code only if it cannot be a measurement.
    """
    found = Codes({}, {})
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    possible = np.append(_ALL_CODES, declared)
    possible = possible[(low <= possible) & (high >= possible)]
    if is_lone := low < 0 < high and low % 1 == 0 and _is_lone_negative(low, values):
        possible = np.append(possible, low)
    if not possible.size or not (suspect := np.isin(values, possible)).any():
        return found
    rest = values[~suspect & np.isfinite(values)]
    codes, counts = np.unique(values[suspect], return_counts=True)
    outermost = codes[(codes < rest.min(initial=np.inf)) | (codes > rest.max(initial=-np.inf))]
    for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
        usual = code in USUAL_CODES or (is_lone and code == low)
        if (code in declared and (usual or code in outermost)) or (usual and not rest.size):
            found.missing[code] = count
        if code in found.missing or not rest.size:
            continue
        reach = _reach(code, rest) if code in outermost else 0.0
        wrong_sign = usual and code < 0 <= rest.min()
        if usual:
            apart = reach > (2 if count == 1 else 1.1) or wrong_sign
        else:
            apart = reach > (4 if count < 3 else 1.5) and rest.size >= _FEWEST_OTHERS
        repeats = 0.0 if apart or count == 1 else count / _most_repeats_near(code, rest)
        if apart or (usual and (repeats >= 3 or _alone_has_decimals(code, rest))):
            farthest = _IMPOSSIBLE_REACH if count < 3 else 6
            plausible = in_memory and reach <= farthest and not wrong_sign
            (found.doubtful if plausible else found.missing)[code] = count
        elif reach > (1 if usual else 1.5) or repeats >= (2 if usual else 10):
            found.doubtful[code] = count
    return found


def without_codes(values: NDArray[np.float64], codes: list[float]) -> NDArray[np.float64]:
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


def _is_lone_negative(low: float, values: NDArray[np.float64]) -> bool:
    """Whether `low` repeats as the only negative value, apart from the others: -1 as a flow."""
    count = np.count_nonzero(values == low)
    if not 3 <= count < values.size / 2 or count < np.count_nonzero(values < 0):
        return False
    rest = np.unique(values[values >= 0][:100_000])
    return rest.size >= 20 and (rest[0] - low) > 4 * np.median(np.diff(rest[:20]))


def _reach(code: float, rest: NDArray[np.float64]) -> float:
    """The code's distance from the middle of the data, over that of the farthest other value."""
    middle = float(np.median(rest[:: 1 + rest.size // 10_000]))
    edge = float(rest.max() if code > middle else rest.min())
    farthest = max(abs(edge - middle), float(rest.std()) if abs(edge) < 1e100 else 0.0)
    return abs(code - middle) / farthest if farthest else np.inf


def _most_repeats_near(code: float, rest: NDArray[np.float64]) -> int:
    low, high = sorted((code / 3, code * 3))
    return int(np.unique(rest[(rest > low) & (rest < high)], return_counts=True)[1].max(initial=1))


def _alone_has_decimals(code: float, rest: NDArray[np.float64]) -> bool:
    return code % 1 != 0 and rest.size >= _FEWEST_OTHERS and np.array_equal(rest, np.round(rest))


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
