"""`unconditional` and `garch-gpd`: one GPD for all scaled excesses.

With excesses scaled by a volatility, this is the method of McNeil and Frey (2000).
"""

from tailrace.tasks.quantile.options import QuantileOptions
from tailrace.tasks.quantile.train.contract import Excesses, TailHead
from tailrace.tasks.quantile.train.learners.contract import constant_module
from tailrace.training.run import Run


def fit(excesses: Excesses, options: QuantileOptions, run: Run) -> TailHead:
    problem = excesses.problem
    return TailHead([constant_module(problem.intercepts(), problem.inputs.shape[1], run)])
