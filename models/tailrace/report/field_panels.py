"""What the cards of eta maps and of field generators share."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import plotly.graph_objects as go

from tailrace.bundle.fields.grid import at_cells, plane_coordinates, to_xarray
from tailrace.bundle.fields.schema import Grid
from tailrace.report.maps import cell_map, point_map
from tailrace.report.style import ACCENT, INK, MARK, MUTED, new_figure
from tailrace.report.wording import Panel, printable

_TICKS = [first * 10**power for power in range(7) for first in (1, 3)]


def grid_fact(grid: Grid) -> str:
    sizes = " by ".join(f"{size} {dim}" for dim, size in zip(grid.dims, grid.shape, strict=True))
    sizes = sizes if len(grid.dims) == 2 else f"{grid.shape[0]:,} stations"
    units = f" in {grid.attributes['units']}" if "units" in grid.attributes else ""
    return printable(f"{grid.variable}{units} on {sizes}; {len(grid.cells):,} have values")


def map_panels(grid: Grid, maps: Sequence[tuple[str, Any, str]]) -> list[Panel]:
    """A panel for each title, value by cell and caption, all on one scale of colours."""
    values = np.array([cells for _, cells, _ in maps], dtype=float)
    limits = float(np.nanmin(values)), float(np.nanmax(values))
    return [
        Panel(partial(_map, grid, cells, title, limits), caption)
        for (title, _, caption), cells in zip(maps, values, strict=True)
    ]


def _map(grid: Grid, cells: np.ndarray, title: str, limits: tuple[float, float]) -> go.Figure:
    if len(grid.dims) == 2:
        return cell_map(to_xarray(grid, cells[None])[0], title, limits=limits)
    x, y = ((axis.name, at_cells(grid, axis)) for axis in plane_coordinates(grid))
    return point_map(x, y, cells, title, limits=limits, to_scale=True)


def curves_figure(
    title: str, x: tuple[str, Any], y_title: str, curves: Mapping[str, Any], *, rarity: bool = True
) -> go.Figure:
    """Named curves over one axis, which with `rarity` holds rates. Real values are points."""
    looks: dict[str, dict[str, Any]] = {
        "real": {"mode": "markers", "marker": {"color": INK, "size": 6}},
        "reference": {"line": {"color": MARK, "width": 2}},
        "plain map": {"line": {"color": MUTED}},
        "lighter tail": {"line": {"color": ACCENT, "dash": "dot", "width": 1}},
        "heavier tail": {"line": {"color": ACCENT, "dash": "dash", "width": 1}},
    }
    figure = new_figure(title, x[0], y_title)
    along = 1 / np.array(x[1]) if rarity else x[1]
    for name, values in curves.items():
        look = {"mode": "lines"} | looks.get(name, {"line": {"color": ACCENT}})
        figure.add_scatter(x=along, y=values, name=name, **look)
    if rarity:
        figure.update_xaxes(type="log", tickformat=",d", tickvals=_TICKS)
    return figure.update_layout(showlegend=True)
