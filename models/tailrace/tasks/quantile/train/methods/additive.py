"""`linear` and `gam`: log scale and shape as sums of one function per column.

After Chavez-Demoulin and Davison (2005) and Youngman (2019).
"""

from tailrace.tasks.quantile.options import LinearOptions, QuantileOptions
from tailrace.tasks.quantile.train.contract import Excesses, TailHead
from tailrace.tasks.quantile.train.learners.splines import fit_additive, fit_lasso
from tailrace.training.run import Run


def fit_linear(excesses: Excesses, options: LinearOptions, run: Run) -> TailHead:
    module, lasso = fit_lasso(excesses.problem, options.lasso, run)
    return TailHead([module], settings={"lasso": lasso})


def fit_gam(excesses: Excesses, options: QuantileOptions, run: Run) -> TailHead:
    return TailHead([fit_additive(excesses.problem, run)])
