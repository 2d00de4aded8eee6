"""Figures that the cards of several tasks share."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import plotly.graph_objects as go


def rates_figure(title: str, stated: Any, realised: Any, band: Any = None) -> "go.Figure":
    """Realised against stated rates on log axes. `band` holds the limits that chance allows."""
    from tailrace.report.style import ACCENT, INK, add_band, new_figure

    figure, stated = new_figure(title, "Stated rate", "Realised rate"), np.array(stated)
    least = stated.min() / 3
    if band is not None:
        add_band(figure, stated, *np.maximum(band, least))
    figure.add_scatter(x=stated, y=stated, mode="lines", line={"color": ACCENT}, hoverinfo="skip")
    figure.add_scatter(
        x=stated,
        y=realised,
        mode="markers",
        marker={"color": INK, "size": 6},
        hovertemplate="Stated %{x:.3~g}, realised %{y:.3~g}<extra></extra>",
    )
    axis = {"type": "log", "dtick": 1, "tickformat": "~g"}
    return figure.update_layout(xaxis=axis, yaxis=axis)
