"""What one column of a training table is, and how it will be encoded."""

import numpy as np
import pandas as pd

from tailrace.bundle.encoder import category_label, numbers_in, plain_column
from tailrace.bundle.manifest import Column
from tailrace.data.names import names_identifier, names_time
from tailrace.data.time.ordering import holds_times
from tailrace.errors import InputError

MOST_CATEGORIES = 200
_FEW_VALUES = 10
_NUMERIC = ("floating", "integer", "mixed-integer-float", "decimal", "complex")


def why_unused(name: str, values: pd.Series, *, counters: bool) -> str | None:
    """Why a column is no use as a feature, if so. `counters` keeps numbers that count time."""
    present = values.dropna()
    if present.empty:
        return "it is empty"
    if holds_times(present):
        return "it holds times"
    named_id = names_identifier(name) or name.endswith(("Id", "ID"))
    if not pd.api.types.is_numeric_dtype(present):
        text = present.astype(str)
        if text.nunique() > len(text) / 2 > _FEW_VALUES and (named_id or not _mostly_numbers(text)):
            return "it holds a different text on most rows"
        return None
    if present.dtype.kind not in "fiu" or len(present) < len(values):
        return None
    numbers = present.to_numpy(dtype=np.float64)
    steps = np.diff(numbers)
    if named_id and present.nunique() > 0.9 * len(present) and (numbers == numbers.round()).all():
        return "it identifies rows"
    in_order = ((steps >= 0).all() or (steps <= 0).all()) and steps.any()
    counts = (steps == 1).all() or (in_order and names_time(name))
    # The columns of an array have no names, and later rows will come with all of them.
    return "it counts rows or time" if counts and not counters and not name.isdigit() else None


def describe(name: str, values: pd.Series, *, generated: bool) -> Column:
    """The encoding of a column. One that is `generated` also records the bounds that it shows."""
    present, nullable = values.dropna(), bool(values.isna().any())
    kind = pd.api.types.infer_dtype(present)
    if present.empty:
        raise InputError(f"column {name!r} is empty")
    if holds_times(present) or kind.startswith("timedelta"):
        raise InputError(f"column {name!r} holds times: turn them into numbers or leave it out")
    if kind not in (*_NUMERIC, "boolean") and (kind == "categorical" or not _is_measured(present)):
        labels = sorted({category_label(value) for value in present})
        if len(labels) > MOST_CATEGORIES:
            raise InputError(
                f"column {name!r} has {len(labels):,} categories, and the most is "
                f"{MOST_CATEGORIES}: group them, or leave it out with `columns`"
            )
        return Column(
            name=name,
            kind="category",
            categories=labels,
            nullable=nullable,
            constant=len(labels) == 1,
        )

    column = Column(name=name, kind="boolean" if kind == "boolean" else "number")
    if kind not in (*_NUMERIC, "boolean"):
        # Text among numbers: point at the cell that is no number, rather than at the first cell.
        parsed = pd.to_numeric(values, errors="coerce")
        if (parsed.isna() & values.notna()).any():
            values = parsed.astype(object).where(parsed.notna(), values)
    numbers = np.asarray(numbers_in(column, plain_column(values)), dtype=np.float64)
    distinct, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    if not len(distinct):
        return column  # The encoder refuses its infinite values by row.
    center, scale = _center_and_scale(numbers[np.isfinite(numbers)])
    facts = {"center": center, "scale": scale, "nullable": nullable, "constant": len(distinct) == 1}
    if generated:
        facts |= _support(distinct, counts)
    return column.model_copy(update=facts)


def _mostly_numbers(values: pd.Series) -> bool:
    return bool(pd.to_numeric(values.astype(str), errors="coerce").notna().mean() > 0.5)


def _is_measured(values: pd.Series) -> bool:
    """Whether a column with text in it is meant as numbers, unlike the labels 1, 2 and 3+."""
    return values.astype(str).nunique() > _FEW_VALUES and _mostly_numbers(values)


def _center_and_scale(numbers: np.ndarray) -> tuple[float, float]:
    """The median, and a standard deviation that a few wild values cannot inflate."""
    center = float(np.quantile(numbers, 0.5, method="lower"))
    halves = numbers / 2 - center / 2
    low = np.quantile(halves, 0.005, method="higher")
    high = np.quantile(halves, 0.995, method="lower")
    held = np.clip(halves, low, high) if low < high else halves
    if size := float(np.abs(held).max()):
        return center, max(2 * float(np.std(held / size)) * size, 1e-300)
    # Any other value in a constant column, beyond rounding, lies very far away.
    return center, max(abs(center), 1e-3) * 1e-7


def _support(distinct: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """The support that the values show: integers, a sign, and point masses at either end."""
    pile = max(5, 0.005 * counts.sum())
    facts: dict[str, float] = {"integer": bool((distinct == distinct.round()).all())}
    for bound, end, inner, sign in (("minimum", 0, 1, 1), ("maximum", -1, -2, -1)):
        few = len(distinct) <= _FEW_VALUES
        if counts[end] >= pile and (few or counts[end] >= 2 * counts[inner]):
            facts[bound] = float(distinct[end])
        elif sign * distinct[end] >= 0:
            facts[bound] = 0.0
    if counts.max() >= pile:
        # The centre alone comes back from float32 exactly, so give it to the commonest value.
        facts["center"] = float(distinct[counts.argmax()])
    return facts
