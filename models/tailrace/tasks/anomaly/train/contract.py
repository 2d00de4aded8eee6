"""What an anomaly method is given, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor, nn


class Sample(NamedTuple):
    """Ordinary rows in random order, so that the first few are a fair sample of all."""

    rows: Tensor
    """Complete, standardised numbers on the CPU."""
    names: Sequence[str]
    """The names of the columns of `rows`."""
    classes: np.ndarray | None = None
    """Each row's class as a number, for methods that need them."""

    def where(self, chosen: np.ndarray) -> Self:
        classes = None if self.classes is None else self.classes[chosen]
        return self._replace(rows=self.rows[chosen], classes=classes)


class Scorer(NamedTuple):
    module: nn.Module
    """Gives, for rows with values up to 1e15, finite tensors of:

    - the raw score (row, 1), higher when stranger. Its tail should be no heavier than exponential;
    - each column's blame for it (row, column), signed by the direction;
    - with classes or `groups`, the affinity to each (row, class).
    """
    holds_training_rows: bool = False
    rows_per_run: int = 1024
    refit: Callable[[Sample], "Scorer"] | None = None
    """Fits again to fewer rows, keeping the choices of this fit. By default the method is rerun."""
    groups: Sequence[str] = ()
    """The names of the groups that the method itself found, if it gives an affinity to each."""
    tables: Mapping[str, Mapping[str, Any]] = {}
    """For the model card."""
