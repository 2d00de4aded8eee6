"""The directions of the columns that drive a target's extremes, as scikit-learn transformers."""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field, StrictFloat, StrictInt
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from tailrace.errors import InputError
from tailrace.schema import Options, Tail, sign_of
from tailrace.typing import Floats, SeriesLike, TableLike

_ROWS_AT_ONCE = 512
_MOST_FOR_SECOND_ORDER = 20_000


class _Parameters(Options):
    """The parameters of both transformers. As scikit-learn asks, only `fit` checks them."""

    n_components: StrictInt = Field(ge=1)
    tail_fraction: StrictFloat | None = Field(gt=0, le=1)
    tail: Tail
    order: StrictInt = Field(1, ge=1, le=2)
    sparsity: StrictFloat = Field(0.0, ge=0, lt=1)


class _Directions(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """After `fit`, `components_` holds one direction of length 1 in each row."""

    _TAIL_FACTOR: ClassVar[float] = 1.0
    components_: Floats

    def fit(self, X: TableLike, y: SeriesLike) -> Self:
        """Find the directions of the columns of `X` along which the target `y` is extreme."""
        # A parameter search passes NumPy's numbers.
        _Parameters.checked({k: np.asarray(v).tolist() for k, v in self.get_params().items()})
        rows, target = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=3
        )
        if self.n_components > (width := rows.shape[1]):
            raise InputError(f"n_components is {self.n_components}, with {width} feature(s)")
        target = target.astype(np.float64) * sign_of(self.tail)
        if target.min() == target.max():
            raise InputError("the target is constant")
        usual = min(self._TAIL_FACTOR * len(target) ** -0.3, 0.5)
        count = max(round(len(target) * (self.tail_fraction or usual)), 2)
        # Values tied with the smallest, such as dry days, are in no tail.
        count = min(count, max(np.sum(target > target.min()), 2))
        largest = np.argsort(-target, kind="stable")[:count]
        self.mean_ = rows.mean(axis=0)
        centred = rows - self.mean_
        found = self._directions(centred, target, largest)
        found /= np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-300)
        self.components_ = np.where(found @ centred[largest].sum(axis=0) < 0, -found.T, found.T).T
        self._n_features_out = self.n_components
        return self

    def transform(self, X: TableLike) -> Floats:
        """Project the rows of `X` on the directions, giving one column for each."""
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return (rows - self.mean_) @ self.components_.T

    def _directions(self, centred: np.ndarray, y: np.ndarray, largest: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class TIREX(_Directions):
    """Tail inverse regression (Aghbalou, Portier, Sabourin and Zhou, 2024).

    A scikit-learn transformer that finds the directions along which a target is extreme.

    Parameters
    ----------
    n_components : int, default 1
        How many directions to find.
    order : {1, 2}, default 1
        1 finds where the columns' mean moves as the target grows extreme. 2 finds where their
        spread does, so it also sees symmetric effects, and needs more rows.
    tail_fraction : float, optional
        The share of rows that count as extreme. By default rows ** -0.3.
    tail : {"upper", "lower"}, default "upper"
        Which extremes of the target matter.

    Attributes
    ----------
    components_ : array
        After `fit`, one direction of length 1 in each row.

    Examples
    --------
    >>> import numpy as np
    >>> from tailrace import TIREX
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> int(TIREX().fit(X, np.exp(X[:, 1])).components_.argmax())
    1
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        order: int = 1,
        tail_fraction: float | None = None,
        tail: Tail = "upper",
    ) -> None:
        self.n_components, self.order = n_components, order
        self.tail_fraction, self.tail = tail_fraction, tail

    def _directions(self, centred: np.ndarray, y: np.ndarray, largest: np.ndarray) -> np.ndarray:
        spread = np.where(np.ptp(centred, axis=0) > 0, centred.std(axis=0), np.inf)
        standard = centred / spread
        values, vectors = np.linalg.eigh(standard.T @ standard / len(y))
        # Directions without variance, as of indicators that sum to 1, are dropped.
        real = values > 1e-10
        whitening = vectors[:, real] / np.sqrt(values[real])
        white = standard[largest] @ whitening
        if self.order == 1:
            sums = white.cumsum(axis=0)
            matrix = sums.T @ sums
        else:
            matrix = _squared_sums_of_spread(white[:_MOST_FOR_SECOND_ORDER])
        leading = (whitening @ np.linalg.eigh(matrix)[1][:, ::-1]).T[: self.n_components] / spread
        return np.pad(leading, ((0, self.n_components - len(leading)), (0, 0)))


def _squared_sums_of_spread(white: np.ndarray) -> np.ndarray:
    """The sum over j of T_j squared, where T_j sums z z' - I over the first j rows.

    Rows i and l meet in as many of the T_j as there are rows from the later of the two on.
    """
    count, width = white.shape
    matrix, rank = np.zeros((width, width)), np.arange(count)
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = white[start : start + _ROWS_AT_ONCE]
        meetings = count - np.maximum(rank[start : start + _ROWS_AT_ONCE, None], rank)
        inner = (meetings * (rows @ white.T)) @ white - 2 * meetings.sum(axis=1)[:, None] * rows
        matrix += rows.T @ inner + meetings.sum() * np.eye(width)
    return matrix


class ExtremePLS(_Directions):
    """Extreme partial least squares (Bousebata, Enjolras and Girard, 2023).

    A scikit-learn transformer. Its first direction has the most covariance with the target where
    that is extreme, and further ones do so for the residuals. Columns are not whitened, so their
    units matter.

    Parameters
    ----------
    n_components : int, default 1
        How many directions to find.
    sparsity : float, default 0
        Shrinks each weight towards 0 by this share of the largest.
    tail_fraction : float, optional
        The share of rows that count as extreme. By default 3 * rows ** -0.3, since a covariance
        within the tail needs more rows than a mean does.
    tail : {"upper", "lower"}, default "upper"
        Which extremes of the target matter.

    Attributes
    ----------
    components_ : array
        After `fit`, one direction of length 1 in each row.

    Examples
    --------
    >>> import numpy as np
    >>> from tailrace import ExtremePLS
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> int(ExtremePLS().fit(X, np.exp(X[:, 1])).components_.argmax())
    1
    """

    _TAIL_FACTOR = 3.0

    def __init__(
        self,
        n_components: int = 1,
        *,
        sparsity: float = 0.0,
        tail_fraction: float | None = None,
        tail: Tail = "upper",
    ) -> None:
        self.n_components, self.sparsity = n_components, sparsity
        self.tail_fraction, self.tail = tail_fraction, tail

    def _directions(self, centred: np.ndarray, y: np.ndarray, largest: np.ndarray) -> np.ndarray:
        x, found = centred[largest] - centred[largest].mean(axis=0), []
        for _ in range(self.n_components):
            pull = (y[largest] - y[largest].mean()) @ x
            pull = np.sign(pull) * (np.abs(pull) - self.sparsity * np.abs(pull).max()).clip(min=0)
            scores = x @ (pull / max(np.abs(pull).max(), 1e-300))
            x = x - np.outer(scores, scores @ x) / max(scores @ scores, 1e-300)
            found.append(pull)
        return np.array(found)
