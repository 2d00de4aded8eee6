"""How `test_conformance.py` trains and asks the anomaly task's methods."""

CALL = "score([[0, 1, 2]])"
TAKES_ROWS = True


def quick_options(method):
    return {"folds": 5} | ({"target": "side"} if method.name == "evm" else {})


def labelled(method, frame):
    """With the classes that `evm` needs."""
    if method.name != "evm" or isinstance(frame, str):
        return frame
    return frame.assign(side=frame.a > 0)


def answer(model, rows):
    return model.score(rows).score[:, None]


def answer_unit(units):
    return 1
