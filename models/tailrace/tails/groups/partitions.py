"""Tables larger than memory: Dask brings each group's rows together, and fits them there."""

from collections.abc import Callable
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.callbacks import Callback

from tailrace.data.frames import with_times
from tailrace.data.names import find_name
from tailrace.errors import InputError
from tailrace.tails.fit.fitting import measured_columns
from tailrace.tails.groups.progress import ProgressHook, tracked
from tailrace.tails.groups.result import GroupFits
from tailrace.tails.groups.schema import EACH_COLUMN, GroupPlan

_ORDER = "tailrace row"
_SAMPLE_ROWS = 100_000

TableFitter = Callable[[pd.DataFrame, GroupPlan], GroupFits]


def fit_partitions(
    frame: Any, plan: GroupPlan, fit: TableFitter, progress: ProgressHook
) -> GroupFits:
    """Runs on the active scheduler, such as a cluster's. Only the fits come back."""
    index = frame.index.name
    if index is not None or frame.index.dtype.kind == "M":
        frame = frame.reset_index().rename(columns={} if index else {"index": "time"})
    keys = [find_name(n, frame.columns) for n in plan.by if n != EACH_COLUMN or n in frame.columns]
    together = [key for key in keys if key in plan.settings.pool] if plan.settings.pool else keys
    if not together or (plan.settings.pool and len(keys) == 1):
        raise InputError("a Dask frame needs a column in by, and is pooled only within a region")
    if plan.column is None:  # Every partition must choose the same columns.
        sample = frame.partitions[0].compute().head(_SAMPLE_ROWS).drop(columns=keys)
        plan = plan._replace(column=measured_columns(with_times(sample), plan.settings)[0] or None)
    numbered = frame.map_partitions(_numbered, meta=frame._meta.assign(**{_ORDER: np.int64(0)}))
    tasks = numbered.shuffle(on=together, ignore_index=True).to_delayed()
    parts = _computed([dask.delayed(_fit_part)(part, plan, fit) for part in tasks], progress)
    found = [fits for fits in parts if fits is not None]
    outcomes = [outcome for fits in found for outcome in fits.outcomes]
    outcomes.sort(key=lambda outcome: [(type(label).__name__, label) for label in outcome[0]])
    warnings = (warning for fits in found for warning in fits.warnings)
    return GroupFits(found[0].by if found else [], outcomes, warnings)


def _numbered(part: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
    """A shuffle loses the order of the rows, which is all that a series without times has."""
    return part.assign(**{_ORDER: (partition_info["number"] << 40) + np.arange(len(part))})


def _fit_part(part: pd.DataFrame, plan: GroupPlan, fit: TableFitter) -> GroupFits | None:
    ordered = part.sort_values(_ORDER, ignore_index=True).drop(columns=_ORDER)
    ordered.attrs = {}
    return fit(ordered, plan) if len(ordered) else None


def _computed(tasks: list[Any], progress: ProgressHook) -> tuple[GroupFits | None, ...]:
    """A step of progress is a partition. A cluster reports them only when all are done."""
    steps, keys = tracked(tasks, progress, "Fitting"), {task.key for task in tasks}
    next(steps)
    with Callback(posttask=lambda key, *_: key in keys and next(steps, None)):
        parts = dask.compute(*tasks)
    list(steps)
    return parts
