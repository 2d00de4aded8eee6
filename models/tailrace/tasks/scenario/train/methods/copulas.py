"""`gaussian-copula` and `student-copula`: the baselines, and right for many tables."""

import math
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, gammainccinv, gammaln, ndtr, ndtri, stdtrit
from torch import Tensor, nn

from tailrace.tasks.scenario.train.contract import Copula, CopulaGenerator, refittable
from tailrace.tasks.scenario.train.margins import ANCHORS
from tailrace.training.layers.curve import Interpolator
from tailrace.training.run import Run

_FREEDOM = (2.0, 100.0)
_MOST_VALUES = 400_000
_REWEIGHTINGS = 3


def normal_scores(logits: np.ndarray) -> np.ndarray:
    return -np.sign(logits) * ndtri(expit(-np.abs(logits)))


def ridge(rows: int, columns: int) -> float:
    """Shrinkage to the identity, which keeps correlations invertible for copies and wide tables."""
    return 0.5 / rows + min(0.1 * (columns / rows) ** 2, 1.0)


def correlation(scores: np.ndarray) -> np.ndarray:
    """The shrunk correlation matrix of scores whose mean is taken to be zero."""
    moments, added = scores.T @ scores, ridge(*scores.shape)
    sizes = np.sqrt(np.diag(moments))
    return (moments / np.outer(sizes, sizes) + added * np.eye(len(sizes))) / (1 + added)


def mixing_of(scores: np.ndarray) -> np.ndarray:
    """The matrix that gives rows of standard normal noise the correlation of `scores`."""
    return np.linalg.cholesky(correlation(scores)).T


def asinh(values: Tensor) -> Tensor:
    """Brings heavy tails to about the logit scale. CUDA has no kernel for the operator itself."""
    return values.sign() * (values.abs() + (values * values + 1).sqrt()).log()


class GaussianCopula(nn.Module):
    def __init__(self, mixing: Tensor) -> None:
        super().__init__()
        self.mixing = nn.Buffer(mixing)

    def forward(self, noise: Tensor) -> Tensor:
        return noise @ self.mixing


class StudentCopula(GaussianCopula):
    def __init__(self, mixing: Tensor, freedom: float) -> None:
        super().__init__(mixing)
        self.log_scale = Interpolator(
            lambda noise: -np.log(gammainccinv(freedom / 2, ndtr(noise)) * 2 / freedom) / 2,
            -7.0,
            7.0,
        )

    def forward(self, noise: Tensor) -> Tensor:
        return asinh(noise[:, 1:] @ self.mixing * self.log_scale(noise[:, :1]).exp())


@refittable
def fit_gaussian(copula: Copula, options: Any, run: Run) -> CopulaGenerator:
    mixing = mixing_of(normal_scores(copula.table()))
    quantiles = np.tile(normal_scores(ANCHORS)[:, None], len(mixing))
    return CopulaGenerator(GaussianCopula(run.tensor(mixing)), len(mixing), quantiles=quantiles)


@refittable
def fit_student(copula: Copula, options: Any, run: Run) -> CopulaGenerator:
    """The degrees of freedom maximise the likelihood, with the correlation refitted for each."""
    logits = copula.table()
    some = logits[run.random.permutation(len(logits))[: max(_MOST_VALUES // logits.shape[1], 5000)]]

    def loss(inverse_freedom: float) -> float:
        run.report(0)
        return -_student_fit(some, 1 / inverse_freedom)[1]

    bounds = (1 / _FREEDOM[1], 1 / _FREEDOM[0])
    freedom = 1 / float(minimize_scalar(loss, bounds=bounds, options={"xatol": 3e-3}).x)
    mixing = _student_fit(logits, freedom)[0]
    return CopulaGenerator(
        StudentCopula(run.tensor(mixing), freedom).to(run.device),
        len(mixing) + 1,
        quantiles=np.tile(_student_anchors(freedom)[:, None], len(mixing)),
        settings={"degrees_of_freedom": round(freedom, 3)},
    )


def _student_anchors(freedom: float) -> np.ndarray:
    return np.arcsinh(-np.sign(ANCHORS) * stdtrit(freedom, expit(-np.abs(ANCHORS))))


def _student_fit(logits: np.ndarray, freedom: float) -> tuple[np.ndarray, float]:
    """The mixing matrix, and the copula's mean log density."""
    scores = np.sinh(np.interp(logits, ANCHORS, _student_anchors(freedom)))
    columns, mixing = logits.shape[1], mixing_of(np.tanh(logits / 3))

    def distances() -> np.ndarray:
        return np.square(scores @ np.linalg.inv(mixing)).sum(axis=1)

    for _ in range(_REWEIGHTINGS):
        mixing = mixing_of(scores / np.sqrt(freedom + distances())[:, None])

    def log_density(squares: np.ndarray, size: int) -> float:
        constant = gammaln((freedom + size) / 2) - gammaln(freedom / 2)
        constant -= size / 2 * math.log(freedom)
        return float(constant - (freedom + size) / 2 * np.log1p(squares / freedom).mean())

    joint = log_density(distances(), columns) - np.log(np.diag(mixing)).sum()
    return mixing, joint - columns * log_density(scores * scores, 1)
