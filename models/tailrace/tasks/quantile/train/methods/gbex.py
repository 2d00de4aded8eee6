"""`gbex`: gradient boosting of the GPD likelihood (Velthoen, Dombry, Cai and Engelke, 2023).

With one tree it is a GPD regression tree, after Farkas, Lopez and Thomas (2021).
"""

import math

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from tailrace.tasks.quantile.options import GbexOptions
from tailrace.tasks.quantile.train.contract import Excesses, TailHead
from tailrace.tasks.quantile.train.learners.boosting import fit_boosted
from tailrace.tasks.quantile.train.learners.contract import FOLDS, LearnerProblem
from tailrace.tasks.quantile.train.learners.rules import MOST_RULES, rule_module, tree_rules
from tailrace.tasks.quantile.train.methods import constant
from tailrace.training.run import Run

_RATES = (0.1, 0.04)
_FEWEST_IN_LEAF = 30


def fit(excesses: Excesses, options: GbexOptions, run: Run) -> TailHead:
    if options.trees == 1:
        return _fit_tree(excesses, options, run)
    rounds = math.ceil(options.trees * options.effort)
    rules = math.ceil(MOST_RULES * options.effort)
    module, lost = fit_boosted(excesses.problem, rounds, options.depth, _RATES, rules, run)
    return TailHead([module], figures={"distillation_loss": lost})


def scores(problem: LearnerProblem) -> np.ndarray:
    """The standardised likelihood scores at the constant fit, which the trees split on."""
    start = np.zeros((len(problem.values), 2))
    gradient, curvature = problem.likelihood.slopes(start, problem.values)
    return np.clip(gradient / np.sqrt(curvature), -4, 4)


def _fit_tree(excesses: Excesses, options: GbexOptions, run: Run) -> TailHead:
    problem, wordings = excesses.problem, excesses.tail.wordings
    rows, own = len(problem.values), problem.inputs[:, : len(wordings)]
    grower = DecisionTreeRegressor(
        max_depth=options.depth,
        min_samples_leaf=max(_FEWEST_IN_LEAF, rows // 50),
        # A score test that allows for having tried every column and cut.
        min_impurity_decrease=(6 + math.log(len(wordings))) / rows,
        random_state=int(run.random.integers(2**31)),
    ).fit(own, scores(problem))
    reached = grower.apply(own)
    leaves = [pair for pair in tree_rules(grower.tree_, options.depth) if pair[1] in reached]
    values = np.array([problem.among(reached == leaf).intercepts() for _, leaf in leaves])
    scale, shape = excesses.gpd.parameters(values.mean(axis=1))
    table = {
        "rule": [
            " and ".join(wordings[at](cut, above) for at, cut, above in rule) or "all rows"
            for rule, _ in leaves
        ],
        "rows": [np.sum(reached == leaf) for _, leaf in leaves],
        "relative_scale": scale / excesses.gpd.scale,
        "shape": shape,
    }
    if len(leaves) == 1:
        return TailHead(constant.fit(excesses, options, run).modules, tables={"tree": table})
    flat = np.vstack([values.reshape(len(leaves), -1), np.zeros(2 * FOLDS)])
    module = rule_module([rule for rule, _ in leaves], flat, problem.inputs.shape[1], run)
    return TailHead([module], tables={"tree": table})
