"""Plotly figures of values over a grid."""

import math
from typing import Any

import numpy as np
import plotly.graph_objects as go

from tailrace.data.fields import axis_of
from tailrace.report.style import ACCENT, DIVERGING, RISING, as_text, new_figure
from tailrace.typing import xr

ColourRange = tuple[float, float] | None

_MOST_CELLS_ACROSS = 400
_EASTWARD = ("longitude", "x")


def cell_map(
    values: "xr.DataArray", title: str, *, around_zero: bool = False, limits: ColourRange = None
) -> go.Figure:
    """A map of a grid with two dimensions, and a histogram of any other.

    Parameters
    ----------
    values : DataArray
        Such as a `GridFit`'s `shape`, or its levels for one period.
    title : str
    around_zero : bool, default False
        Use a diverging colour scale, centred on 0.
    limits : (float, float), optional
        The range of the colours. By default the middle 98% of the cells, so that one outlier does
        not flatten the rest.

    Returns
    -------
    plotly.graph_objects.Figure
    """
    values = values.squeeze().where(np.isfinite)
    known = values.to_numpy()[values.notnull().to_numpy()]
    units = as_text(values.attrs.get("units", "")).removeprefix("1")
    low, high = limits or (np.quantile(known, [0.01, 0.99]) if known.size else (0.0, 1.0))
    if values.ndim != 2:
        counts, edges = np.histogram(known.clip(low, high), 30)
        figure = new_figure(title, units, "Cells")
        return figure.add_bar(x=(edges[1:] + edges[:-1]) / 2, y=counts, marker_color=ACCENT)

    if axis_of(values.dims[0]) in _EASTWARD:
        values = values.T
    values = values.thin({d: math.ceil(n / _MOST_CELLS_ACROSS) for d, n in values.sizes.items()})
    y, x = (_positions(values, dim) for dim in values.dims)
    reach = max(-low, high)
    figure = new_figure(title, as_text(values.dims[1]), as_text(values.dims[0]))
    figure.add_heatmap(
        x=x,
        y=y,
        z=values.to_numpy(),
        zmin=-reach if around_zero else low,
        zmax=reach if around_zero else high,
        colorscale=DIVERGING if around_zero else RISING,
        colorbar={"thickness": 10, "outlinewidth": 0, "title": {"text": units, "side": "right"}},
        hoverongaps=False,
        hovertemplate="%{x:.5~g}, %{y:.5~g}: <b>%{z:,.4~r}</b><extra></extra>",
    )
    if axis_of(values.dims[1]) in _EASTWARD:
        _keep_to_scale(figure, values.dims[0], y)
    figure.update_xaxes(showgrid=False, constrain="domain")
    return figure.update_yaxes(showgrid=False, constrain="domain")


def point_map(
    x: tuple[str, Any],
    y: tuple[str, Any],
    values: Any,
    title: str,
    *,
    limits: ColourRange = None,
    to_scale: bool = False,
) -> go.Figure:
    """Values as the colours of points, such as stations. Each axis is a name and its values."""
    figure, (low, high) = new_figure(title, as_text(x[0]), as_text(y[0])), limits or (None, None)
    x_values, y_values = ([as_text(v) if isinstance(v, str) else v for v in a[1]] for a in (x, y))
    colours = {"color": np.array(values, float), "colorscale": RISING, "cmin": low, "cmax": high}
    figure.add_scatter(
        x=x_values,
        y=y_values,
        mode="markers",
        marker=colours | {"size": 9, "colorbar": {"thickness": 10, "outlinewidth": 0}},
        hovertemplate="%{x}, %{y}: <b>%{marker.color:,.4~r}</b><extra></extra>",
    )
    if to_scale:
        _keep_to_scale(figure, *y)
    return figure


def _keep_to_scale(figure: go.Figure, name: object, northings: np.ndarray) -> None:
    # A degree of longitude shrinks towards the poles.
    latitude = float(np.mean(northings)) if axis_of(name) == "latitude" else 0.0
    figure.update_yaxes(scaleanchor="x", scaleratio=1 / max(np.cos(np.radians(latitude)), 0.2))


def _positions(values: "xr.DataArray", dim: object) -> np.ndarray:
    """The coordinate if it is numbers in order, and otherwise the cells' positions."""
    coordinate = values[dim].to_numpy()
    if coordinate.dtype.kind in "fiu":
        steps = np.diff(coordinate.astype(np.float64))
        if (steps > 0).all() or (steps < 0).all():
            return coordinate
    return np.arange(coordinate.size)
