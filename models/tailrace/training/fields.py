"""A user's fields, masked and described for training exactly as they will be for serving."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tailrace.bundle.fields.encoder import FieldEncoder
from tailrace.bundle.fields.grid import at_cells, is_geographic, own_coordinate, positions
from tailrace.bundle.fields.schema import Coordinate, Grid
from tailrace.bundle.manifest import Column
from tailrace.data.fields import Fields
from tailrace.data.notes import shown
from tailrace.errors import InputError
from tailrace.training.columns import describe
from tailrace.training.run import Run

FEWEST_FIELDS = 20
_FEWEST_VALUES_A_CELL = 10
_FEWEST_CELLS = 3
_MOST_POSITIONS = 2**18
_VALUES_DESCRIBED = 2**21
_KEPT_ATTRIBUTES = ("units", "long_name", "standard_name", "grid_mapping")


class Gridded(NamedTuple):
    """Fields as rows of their unmasked cells."""

    encoder: FieldEncoder
    values: np.ndarray
    """In the user's units, with NaN for gaps."""
    times: np.ndarray | None

    @property
    def usable(self) -> np.ndarray:
        return ~self.encoder.mostly_missing(self.values)

    def only(self, rows: np.ndarray) -> "Gridded":
        times = None if self.times is None else self.times[rows]
        return Gridded(self.encoder, self.values[rows], times)

    def without_empty_rows(self, run: Run) -> "Gridded":
        if dropped := int(np.sum(~self.usable)):
            run.warn("empty_fields", f"{dropped:,} fields lack most cells and were left out.")
        return self.only(self.usable)

    def standard(self, *, filled: bool) -> np.ndarray:
        return self.encoder.standardise(self.encoder.filled(self.values) if filled else self.values)


def check_count(fields: int, kind: str = "fields") -> None:
    if fields < FEWEST_FIELDS:
        raise InputError(
            f"training needs at least {FEWEST_FIELDS} usable {kind}, and there are {fields}"
        )


def gridded(fields: Fields, most_cells: int, run: Run) -> Gridded:
    """Cells with next to no values are masked. All cells share one centre and scale."""
    array, rows, label = fields.array, fields.rows, f"variable {shown(fields.array.name)}"
    counts = np.isfinite(rows).sum(axis=0)
    check_count(int(counts.max()))
    cells = np.flatnonzero(counts >= _FEWEST_VALUES_A_CELL)
    if not _FEWEST_CELLS <= len(cells) <= most_cells or rows.shape[1] > _MOST_POSITIONS:
        raise InputError(
            f"{label} has {len(cells):,} cells with values among {rows.shape[1]:,}, and this "
            f"method takes {_FEWEST_CELLS} to {most_cells:,}: choose a region, or coarsen it"
        )
    values = rows[:, cells]
    grid = Grid(
        variable=str(array.name),
        attributes=_attributes(array.attrs | array.encoding, _KEPT_ATTRIBUTES),
        dims=[str(dim) for dim in array.dims[1:]],
        shape=list(array.shape[1:]),
        coordinates=[
            _coordinate(name, coordinate)
            for name, coordinate in array.coords.items()
            if array.dims[0] not in coordinate.dims and coordinate.dtype.kind not in "Mmc"
        ],
        cells=cells.tolist(),
        means=np.nanmean(values, axis=0).tolist(),
    )
    if not np.isfinite(positions(grid)).all():
        raise InputError(f"{label} has values at a place whose coordinates are missing")
    known = values[np.isfinite(values)]
    known = np.append(known[:: 1 + known.size // _VALUES_DESCRIBED], [known.min(), known.max()])
    shared = describe(grid.variable, pd.Series(known), generated=True)
    if shared.constant:
        raise InputError(f"{label} is constant")
    run.notices.extend(fields.notices)
    _warn_of_gaps(label, counts, values, run)
    return Gridded(FieldEncoder(_columns(grid, shared), grid), values, fields.times)


def paired(inputs: Gridded, outputs: Gridded) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the usable rows of each that belong together: by time, or else by position."""
    if inputs.times is not None and outputs.times is not None:
        mine, theirs = pd.Index(inputs.times), pd.Index(outputs.times)
        if mine.equals(theirs):
            at = np.arange(len(theirs))
        elif mine.is_unique and theirs.is_unique:
            days = [index.normalize() for index in (mine, theirs)]
            # Daily products stamp the same day at midnight or at noon.
            mine, theirs = days if all(index.is_unique for index in days) else (mine, theirs)
            at = mine.get_indexer(theirs)
        else:
            raise InputError("coarse and fine fields are paired by time, and a time is repeated")
    elif len(inputs.values) == len(outputs.values):
        at = np.arange(len(outputs.values))
    else:
        raise InputError(
            f"there are {len(inputs.values):,} coarse and {len(outputs.values):,} fine fields: "
            "give both their times, so that they can be paired"
        )
    both = (at >= 0) & outputs.usable & inputs.usable[at]
    check_count(int(both.sum()), "pairs of fields")
    return at[both], np.flatnonzero(both)


def common_places(coarse: Grid, fine: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The places of both grids' cells on one plane."""
    targets = positions(fine)
    if is_geographic(coarse) and is_geographic(fine):
        sources = positions(coarse, about=fine)
        if not (_overlap(sources, targets) >= 0).all():
            raise InputError("the coarse fields and the fine ones cover different regions")
        return sources, targets
    sources = positions(coarse)
    if (_overlap(sources, targets) >= 0.45 * np.ptp(targets, axis=0)).all():
        return sources, targets
    # Cells are only counted, or in other units, so both grids are taken to cover the same ground.
    spreads = targets.std(axis=0) / np.maximum(sources.std(axis=0), 1e-300)
    return (sources - sources.mean(axis=0)) * spreads + targets.mean(axis=0), targets


def _overlap(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.minimum(one.max(0), other.max(0)) - np.maximum(one.min(0), other.min(0))


def _warn_of_gaps(label: str, counts: np.ndarray, values: np.ndarray, run: Run) -> None:
    if thin := int(np.sum((counts > 0) & (counts < _FEWEST_VALUES_A_CELL))):
        message = f"{thin:,} cells of {label} have under {_FEWEST_VALUES_A_CELL} values"
        run.warn("masked_cells", f"{message} and were masked.")
    gaps = np.isnan(values[~FieldEncoder.mostly_missing(values)])
    if gaps.any():
        run.warn(
            "missing_values",
            f"{gaps.any(axis=1).mean():.0%} of the fields of {label} have gaps, in "
            f"{gaps.any(axis=0).sum():,} of {gaps.shape[1]:,} cells. A gap is left out or, where "
            "a whole field is needed, filled from its neighbours.",
        )


def _columns(grid: Grid, shared: Column) -> list[Column]:
    """A station keeps its name, and a cell is named by its coordinates, as in pr_40.25_-3.75."""
    labels = [at_cells(grid, own_coordinate(grid, dim)).tolist() for dim in grid.dims]
    texts = [[f"{v:.7g}" if isinstance(v, float) else str(v) for v in along] for along in labels]
    prefix = [] if isinstance(labels[0][0], str) and len(labels) == 1 else [grid.variable]
    names = ["_".join([*prefix, *parts]) for parts in zip(*texts, strict=True)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} cells have the same labels: {shown(name)}")
    return [shared.model_copy(update={"name": name, "nullable": True}) for name in names]


def _coordinate(name: Any, coordinate: Any) -> Coordinate:
    values = coordinate.to_numpy().ravel()
    plain = values.tolist() if values.dtype.kind in "fiu" else values.astype(str).tolist()
    return Coordinate(
        name=str(name),
        dims=[str(dim) for dim in coordinate.dims],
        values=[v if isinstance(v, str) or math.isfinite(v) else None for v in plain],
        attributes=_attributes(coordinate.attrs, coordinate.attrs.keys() - {"bounds"}),
    )


def _attributes(given: dict[str, Any], names: Any) -> dict[str, str | float]:
    """Those of the named attributes that are a text or a finite number."""
    kept: dict[str, str | float] = {}
    for name, value in given.items():
        if name in names and isinstance(value, str):
            kept[str(name)] = value
        elif name in names and isinstance(value, int | float | np.number) and np.isfinite(value):
            kept[str(name)] = float(value)
    return kept
