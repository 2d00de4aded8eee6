"""How `test_conformance.py` trains and asks the quantile task's methods."""

CALL = "quantiles([dict(a=0, b=1, y=2)] * 12, [0.9])"
TAKES_ROWS = True
READ_EARLIER_ROWS = ("eqrn-recurrent", "garch-gpd")
"""Methods that take the rows as one series, so that the order of the rows matters."""


def quick_options(method):
    return {"target": "y", "steps": 40}


def answer(model, rows):
    return model.quantiles(rows, [0.01, 0.5, 0.999])


def answer_unit(units):
    return units["y"]
