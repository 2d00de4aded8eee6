"""The labelled rows and the pool of eta-learning, from tables or from fields."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailrace.bundle.encoder import Encoder
from tailrace.bundle.fields.encoder import FieldEncoder
from tailrace.bundle.fields.schema import Grid
from tailrace.bundle.manifest import Column
from tailrace.data.fields import as_fields, holds_fields, variables
from tailrace.data.frames import as_frame
from tailrace.data.names import pick_field
from tailrace.data.notes import listed, refuse_damaged
from tailrace.data.time.ordering import time_order, times_of
from tailrace.errors import InputError
from tailrace.tasks.eta.options import EtaOptions
from tailrace.training import dataset
from tailrace.training.columns import describe
from tailrace.training.dataset import Needs, TrainingTable, as_table, encode_table
from tailrace.training.fields import FEWEST_FIELDS, check_count, gridded, paired
from tailrace.training.naming import errors_about
from tailrace.training.options import TaskOptions
from tailrace.training.run import Run

MOST_CELLS = 16_384
MOST_COARSE_CELLS = 2048
NEEDS = Needs(rows=FEWEST_FIELDS, categories=True, counters=False)


@dataclass(frozen=True, kw_only=True)
class EtaData(TrainingTable):
    """`rows` are the labelled inputs."""

    targets: Encoder
    values: np.ndarray
    """Their targets in the user's units, with NaN for gaps."""
    pool: np.ndarray
    """Standardised as `rows` are."""
    pool_times: Any
    grid: Grid | None = None

    @property
    def ranked_columns(self) -> list[Column]:
        return self.targets.columns


def prepare(data: Any, options: EtaOptions, run: Run) -> EtaData:
    if options.coordinates is not None or holds_fields(data):
        return _from_fields(data, options, run)
    frame = as_table(data)
    if options.target is None:
        raise InputError("task 'predict' needs a target: the column to predict")
    target = options.target
    names = [target] if isinstance(target, str) else [*dict.fromkeys(target)]
    dataset.check_apart(options.columns or [], names)
    refuse_damaged(frame, names)
    inputs = frame.drop(columns=names)
    table = _table(inputs, options, run)
    targets = Encoder([_target(name, frame) for name in names], any_gaps=True)
    values, order = targets.table(frame), time_order(inputs)
    values = values if order is None else values[order]
    return _labelled(table, targets, values, np.isfinite(values).all(axis=1), options)


def _table(inputs: Any, options: EtaOptions, run: Run) -> TrainingTable:
    return encode_table(inputs, TaskOptions(columns=options.columns), NEEDS, run)


def _target(name: str, frame: Any) -> Column:
    column = describe(name, frame[name], generated=True)
    dataset.check_target(column)
    return column.model_copy(update={"integer": False})


def _labelled(
    table: TrainingTable,
    targets: Encoder,
    values: np.ndarray,
    known: np.ndarray,
    options: EtaOptions,
) -> EtaData:
    """From a table of inputs. Without `unlabelled`, all of its rows are the pool."""
    check_count(int(known.sum()), "labelled rows")
    pool, pool_times = table.rows, table.times
    if options.unlabelled is not None:
        with errors_about("unlabelled"):
            encoder = Encoder(table.columns)
            pool = encoder.standardise(encoder.table(options.unlabelled))
            pool_times = times_of(as_frame(options.unlabelled))
    return EtaData(
        columns=table.columns,
        rows=table.rows[known],
        target=targets.columns[0] if len(targets.columns) == 1 else None,
        target_values=np.empty(0),
        timed=table.timed,
        sha256=hashlib.sha256(table.sha256.encode() + values.tobytes()).hexdigest(),
        targets=targets,
        values=values[known],
        pool=pool,
        pool_times=table.times if pool_times is None else pool_times,
    )


def _from_fields(data: Any, options: EtaOptions, run: Run) -> EtaData:
    found = variables(data, options.coordinates)
    if isinstance(options.target, list):
        raise InputError("target: name one field")
    fine = gridded(
        as_fields(found.pop(pick_field(found, options.target, "target"))), MOST_CELLS, run
    )
    means = [column.model_copy(update={"integer": False}) for column in fine.encoder.columns]
    targets = FieldEncoder(means, fine.encoder.grid)
    if options.columns is not None:
        found = {name: found[pick_field(found, name, "columns")] for name in options.columns}
    if found and all(variable.ndim == 1 for variable in found.values()):
        return _from_numbers(found, fine.values, targets, options, run)

    elsewhere: Any = None
    if options.unlabelled is not None:
        with errors_about("unlabelled"):
            others = variables(options.unlabelled)
            name = pick_field(found, None, "columns") if found else None
            elsewhere = others[pick_field(others, name if name in others else None, "columns")]
    if not found and elsewhere is None:
        raise InputError(
            "there are no inputs: give coarse fields beside the target, or as unlabelled"
        )
    beside = found[pick_field(found, None, "columns")] if found else elsewhere
    coarse = pool = gridded(as_fields(beside), MOST_COARSE_CELLS, run)
    if found and elsewhere is not None:
        with errors_about("unlabelled"):
            given = as_fields(elsewhere)
            pool = coarse._replace(values=coarse.encoder.with_gaps(given.array), times=given.times)
    pool = pool.without_empty_rows(run)
    inputs, outputs = paired(coarse, fine)
    rows, values = coarse.only(inputs).standard(filled=True), fine.values[outputs]
    return EtaData(
        columns=coarse.encoder.columns,
        rows=rows,
        target=None,
        target_values=np.empty(0),
        timed=fine.times is not None,
        sha256=hashlib.sha256(rows.tobytes() + values.tobytes()).hexdigest(),
        targets=targets,
        values=values,
        pool=pool.standard(filled=True),
        pool_times=pool.times,
        grid=coarse.encoder.grid,
    )


def _from_numbers(
    found: dict[str, Any],
    values: np.ndarray,
    targets: FieldEncoder,
    options: EtaOptions,
    run: Run,
) -> EtaData:
    """Fields from a few numbers a row, such as a storm's track and depth."""
    import xarray as xr

    inputs = xr.Dataset(found)
    if [*inputs.sizes.values()] != [len(values)]:
        raise InputError(f"the variables {listed(found)} must have one value for each field")
    # Fields are in time order already, and the table is put in the same.
    table = _table(as_frame(inputs), options, run)
    labelled = _labelled(table, targets, values, ~targets.mostly_missing(values), options)
    return replace(labelled, target=None)
