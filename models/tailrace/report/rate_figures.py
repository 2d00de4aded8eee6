"""The calibration figure that the cards of several tasks share."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from tailrace.report.style import add_band, add_line, add_points, new_figure


def rates_figure(title: str, stated: Any, realised: Any, band: Any = None) -> go.Figure:
    """Realised against stated rates on log axes. `band` holds the limits of sampling error."""
    figure, stated = new_figure(title, "Stated rate", "Realised rate"), np.array(stated)
    least = stated.min() / 3
    if band is not None:
        add_band(figure, stated, *np.maximum(band, least))
    add_line(figure, stated, stated)
    add_points(figure, stated, realised, "Stated %{x:.3~g}, realised %{y:.3~g}")
    axis = {"type": "log", "dtick": 1, "tickformat": "~g"}
    return figure.update_layout(xaxis=axis, yaxis=axis)
