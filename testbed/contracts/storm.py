"""How `test_conformance.py` trains and asks the generators of fields: on three stations."""

import numpy as np
import pandas as pd

from testbed.contracts.scenario import CALL, TAKES_ROWS, answer_unit
from testbed.tiny import ROWS

__all__ = ["CALL", "TAKES_ROWS", "answer", "answer_unit", "quick_options", "table"]


def table(seed):
    """Block maxima, since two of the methods give their stations GEV margins."""
    storms = np.random.default_rng(seed).gumbel(size=(4, ROWS))
    return pd.DataFrame(np.maximum(storms[0], storms[1:]).T, columns=["a", "b", "y"])


def quick_options(method):
    places = {"coordinates": {"a": [0, 0], "b": [1, 0], "y": [0.3, 1.2]}}
    return places | ({"steps": 20} if "steps" in method.options.model_fields else {})


def answer(model, rows):
    return model.sample(len(rows), seed=1)[model.encoder.names].to_numpy()
