"""A severity in the user's units, as a function of standardised values with a size near 1."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from tailrace.bundle.fields.severity import Severity
from tailrace.bundle.manifest import Column
from tailrace.training.layers.tail import standard_bounds
from tailrace.training.run import Run


class Observable(nn.Module):
    """The severity, signed so that the tail is the upper one, and independent of the units."""

    def __init__(
        self, severity: Severity, columns: Sequence[Column], sign: int, absolute: bool, run: Run
    ) -> None:
        super().__init__()
        self.severity, self.sign, self.absolute = severity, sign, absolute
        centers, scales = np.transpose([(column.center, column.scale) for column in columns])
        origin = np.full_like(centers, 0.0 if absolute else centers[0])
        size = np.abs(severity.weights) @ scales if severity.kind == "weights" else scales.max()
        self._origin, self._size = sign * float(severity(origin)), float(size)
        low, high = np.transpose([standard_bounds(column, 1) for column in columns])
        self.stretch, self.shift, self.low, self.high = (
            nn.Buffer(run.tensor(values.clip(-1e30, 1e30)))
            for values in (scales / size, (centers - origin) / size, low, high)
        )

    def forward(self, standard: Tensor) -> Tensor:
        values = standard * self.stretch + self.shift
        return self.sign * self.severity(values.abs() if self.absolute else values)

    def of_flat(self, standard: float) -> float:
        """The observable of a row that has this value in every column."""
        return float(self(self.low.new_full(self.low.shape, standard)))

    def bounded(self, standard: Tensor) -> Tensor:
        """Clip to the bounds that the training columns showed."""
        return standard.maximum(self.low).minimum(self.high)

    def standard(self, levels: np.ndarray) -> np.ndarray:
        """A reference distribution's levels on this scale."""
        return (levels - self._origin) / self._size

    def in_units(self, observed: Tensor) -> np.ndarray:
        """Values of this function as severities, in the user's units and sign."""
        return self.sign * (observed.cpu().double().numpy() * self._size + self._origin)
