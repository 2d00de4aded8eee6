"""How `test_conformance.py` trains and asks the scenario task's methods."""

CALL = "sample_blocks(2, 0, period=200).__next__()"
TAKES_ROWS = False

_QUICK = {"steps": 20, "width": 8, "couplings": 2, "effort": 0.2}


def quick_options(method):
    return {name: value for name, value in _QUICK.items() if name in method.options.model_fields}


def answer(model, rows):
    return model.sample(len(rows), seed=1).to_numpy()


def answer_unit(units):
    return units.to_numpy()
