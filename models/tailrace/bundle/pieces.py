"""Answering many rows a piece at a time, which bounds memory and keeps arrays in the cache."""

from collections.abc import Callable, Sequence

import numpy as np

Arrays = dict[str, np.ndarray]
"""Arrays by name. The first axis of each runs over the same rows."""


def in_pieces(answer: Callable[[np.ndarray], Arrays], rows: np.ndarray, most: int) -> Arrays:
    if len(rows) <= most:
        return answer(rows)
    return joined([answer(rows[at : at + most]) for at in range(0, len(rows), most)])


def joined(pieces: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
