"""Encoded rows as plain numbers, for methods that know neither categories nor gaps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tailrace.bundle.manifest import Column


class Features(nn.Module):
    """Numbers pass through, categories become indicators, and gaps become 0 with an indicator.

    Constant columns are dropped, as nothing can be learned from them.
    A table of complete numbers adds no node to the graph.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        numbers, coded = [], []
        codes: list[int] = []
        for at, column in enumerate(columns):
            if column.kind == "category":
                known = len(column.categories)
                coded += [at] * known
                codes += range(known)
            elif not column.constant:
                numbers.append(at)
        nullable = [at for at, column in enumerate(columns) if column.nullable]
        self.numbers, self.nullable, self.coded = (
            nn.Buffer(torch.tensor(at, dtype=torch.int64)) for at in (numbers, nullable, coded)
        )
        self.codes = nn.Buffer(torch.tensor(codes, dtype=torch.float32))

    def forward(self, rows: Tensor) -> Tensor:
        numbers = rows if len(self.numbers) == rows.shape[1] else rows.index_select(1, self.numbers)
        parts = [numbers] if len(self.numbers) else []
        if len(self.nullable):
            parts = [part.masked_fill(part.isnan(), 0.0) for part in parts]
            parts.append(rows.index_select(1, self.nullable).isnan().float())
        if len(self.coded):
            parts.append((rows.index_select(1, self.coded) == self.codes).float())
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
