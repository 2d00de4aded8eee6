"""A backtest in words, tables and a figure."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tailrace.report.wording import Panel, Summary, Table, brief, printable

if TYPE_CHECKING:
    import plotly.graph_objects as go

    from tailrace.tasks.quantile.backtest.refits import Backtest

_MOST_POINTS = 4000
_TESTS = ("kupiec", "christoffersen", "conditional_coverage")


def summarise(summary: dict[str, Any]) -> Summary:
    tests, settings = summary["tests"], summary["settings"]
    headers = ["Probability", "Breaches", "Expected", "Kupiec p", "Christoffersen p", "Both p"]
    rows = [
        [f"{test['probability']:g}", f"{test['breaches']:,}", brief(test["expected"])]
        + [brief(test[name]["p_value"], 2) for name in _TESTS]
        for test in tests
    ]
    ahead = f"{settings['horizon']} ahead" if settings["horizon"] else "from its own row"
    facts = [
        ("Target", f"{printable(settings['target'])}, {settings['tail']} tail, {ahead}"),
        ("Method", f"{settings['method']}, fitted {settings['refits']} times"),
    ]
    if years := tests[0].get("breaches_by_year"):
        worst = max(years, key=years.get)
        facts.append(("Worst year", f"{worst}, with {years[worst]} breaches of the first quantile"))
    return Summary(
        answer=f"The forecasts {'pass' if summary['passed'] else 'fail'} the backtest",
        aside=f"on {summary['rows']:,} rows.",
        meaning="Kupiec's test asks whether breaches are as frequent as claimed, and "
        "Christoffersen's whether they come in runs. The two together fail below p = 0.05.",
        tables=[Table("Breaches", headers, rows)],
        facts=facts,
        warnings=[printable(note["message"]) for note in summary["warnings"]],
    )


def panels(result: "Backtest") -> list[Panel]:
    caption = "The first quantile that was asked for. Each breach is marked."
    return [Panel(partial(_forecasts, result), caption)]


def _forecasts(result: "Backtest") -> "go.Figure":
    from tailrace.report.style import ACCENT, MARK, as_text, new_figure

    values, levels = result.values.to_numpy(), result.quantiles[:, 0]
    index = result.values.index
    when = index.to_numpy() if index.dtype.kind in "iuf" else index.astype(str).to_numpy()
    settings: Any = result.summary["settings"]
    beyond = values > levels if settings["tail"] == "upper" else values < levels
    shown, marked = (
        rows[:: 1 + len(rows) // _MOST_POINTS]
        for rows in (np.arange(len(values)), np.flatnonzero(beyond))
    )
    figure = new_figure("Forecasts", "", as_text(result.values.name))
    for name, series, color in (("Observed", values, "#b9c4cd"), ("Quantile", levels, ACCENT)):
        line = {"color": color, "width": 1}
        figure.add_scatter(x=when[shown], y=series[shown], mode="lines", name=name, line=line)
    marker = {"color": MARK, "size": 6}
    figure.add_scatter(
        x=when[marked], y=values[marked], mode="markers", name="Breach", marker=marker
    )
    return figure.update_layout(showlegend=True)
