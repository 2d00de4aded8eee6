"""Tells a missing-value code, such as -999 or 9999.9, from a measurement of the same size."""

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
_ALL_CODES = np.array(sorted(USUAL_CODES | _SHORT_CODES))
_IMPOSSIBLE_REACH = 20


class Codes(NamedTuple):
    """Code-like numbers in a column, each with its count."""

    missing: dict[float, int]
    doubtful: dict[float, int]

    def notices(self, label: str) -> list[Notice]:
        return [
            Notice(
                "missing_code",
                f"{label}: {code:.10g} was read as a missing-value code, {_times(count)}.",
            )
            for code, count in self.missing.items()
        ] + [
            Notice(
                "possible_missing_code",
                f"{label}: {code:.10g} ({_times(count)}) was kept as a measurement. If it is a "
                f"missing-value code, replace it with NaN, or read with missing={code:.10g}.",
            )
            for code, count in self.doubtful.items()
        ]


def find_codes(values: NDArray[np.float64], *, in_memory: bool = False) -> Codes:
    """A code-like number is a code if it lies far from the other values, or repeats unlike them.

    Data `in_memory` have no `keep_codes` option, and losing a true maximum lowers every return
    level. So there, a number that occurs once or twice is kept unless it cannot be a measurement.
    """
    found = Codes({}, {})
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    possible = _ALL_CODES[(low <= _ALL_CODES) & (high >= _ALL_CODES)]
    if is_lone := low < 0 < high and low % 1 == 0 and _is_lone_negative(low, values):
        possible = np.append(possible, low)
    if not possible.size:
        return found
    suspect = np.isin(values, possible)
    if not suspect.any():
        return found
    rest = values[~suspect & np.isfinite(values)]
    codes, counts = np.unique(values[suspect], return_counts=True)
    outermost = codes[(codes < rest.min(initial=np.inf)) | (codes > rest.max(initial=-np.inf))]
    for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
        usual = code in USUAL_CODES or (is_lone and code == low)
        if not rest.size:
            if usual:
                found.missing[code] = count
            continue
        reach = _reach(code, rest) if code in outermost else 0.0
        wrong_sign = usual and code < 0 <= rest.min()
        if usual:
            apart = reach > (2 if count == 1 else 1.1) or wrong_sign
        else:
            apart = reach > (4 if count < 3 else 1.5) and _is_measured(rest)
        repeats = 0.0 if apart or count == 1 else count / _most_repeats_near(code, rest)
        if apart or (usual and (repeats >= 3 or _alone_has_decimals(code, rest))):
            plausible = in_memory and count < 3 and reach <= _IMPOSSIBLE_REACH and not wrong_sign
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


def _is_measured(rest: NDArray[np.float64]) -> bool:
    """Whether there are enough other values to say what is far from them."""
    return rest.size >= 10


def _most_repeats_near(code: float, rest: NDArray[np.float64]) -> int:
    low, high = sorted((code / 3, code * 3))
    return int(np.unique(rest[(rest > low) & (rest < high)], return_counts=True)[1].max(initial=1))


def _alone_has_decimals(code: float, rest: NDArray[np.float64]) -> bool:
    return code % 1 != 0 and _is_measured(rest) and np.array_equal(rest, np.round(rest))


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
