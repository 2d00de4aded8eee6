"""Fits a method, and scores every training row by a fit that has not seen it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailrace.tasks.anomaly.options import AnomalyOptions
from tailrace.tasks.anomaly.schema import GapModel
from tailrace.tasks.anomaly.train.calibrator import FEWEST_TIES
from tailrace.tasks.anomaly.train.contract import Sample, Scorer
from tailrace.tasks.anomaly.train.gaps import with_each_gap
from tailrace.tasks.anomaly.train.graph import Inputs
from tailrace.tasks.anomaly.train.neighbours import row_keys
from tailrace.training.dataset import TrainingTable
from tailrace.training.layers.networks import in_chunks
from tailrace.training.run import Run

# A method is fitted to at most this many rows. Calibration uses all of them.
_MOST_ROWS_FITTED = 2**18
_ROWS_PROBED = 400
_GAPS_PROBED = 12_000


class HeldOut(NamedTuple):
    raw_scores: np.ndarray
    classes: np.ndarray
    """The class given to each row. It means nothing for a method without classes."""
    gap_probes: np.ndarray
    """For a few hundred rows, the raw score as they are, and then with a gap in each column."""


def cross_fit(
    dataset: TrainingTable,
    classes: np.ndarray | None,
    inputs: Inputs,
    gaps: GapModel,
    fit: Callable[[Sample, Any, Run], Scorer],
    options: AnomalyOptions,
    run: Run,
) -> tuple[Scorer, HeldOut]:
    rows = inputs(torch.from_numpy(np.ascontiguousarray(dataset.rows)))
    # One order for all fits: each takes its first rows, and so they differ as little as can be.
    everything, order = Sample(rows, inputs.names, classes), run.random.permutation(len(rows))
    scorer = fit(everything.where(order[:_MOST_ROWS_FITTED]), options, run.part(0, 0.1))
    quiet = replace(run, progress=None, notices=[])
    refit = scorer.refit or (lambda sample: fit(sample, options, quiet))

    folds, scoring = _folds(dataset, classes, options.folds, run), run.part(0.1, 1, "scoring")
    probed = math.ceil(min(_ROWS_PROBED, _GAPS_PROBED / len(dataset.columns)) / options.folds)
    raw_scores, guesses, probes = np.empty(len(rows)), np.empty(len(rows)), []
    for fold in np.unique(folds).tolist():
        scoring.report(fold / options.folds)
        held, others = order[folds[order] == fold], order[folds[order] != fold]
        without = refit(everything.where(others[:_MOST_ROWS_FITTED]))
        raw_scores[held], guesses[held] = _answers(without, rows[held], run)
        filled = inputs(torch.from_numpy(with_each_gap(dataset.rows[held[:probed]], gaps)))
        with_gap = _answers(without, filled, run)[0].reshape(-1, len(dataset.columns))
        probes.append(np.column_stack([raw_scores[held[:probed]], with_gap]))

    # A row with many copies scores as its next copy will. The folds would only blur that value.
    _, first, which, copies = np.unique(
        row_keys(rows), return_index=True, return_inverse=True, return_counts=True
    )
    if (common := copies >= FEWEST_TIES).any():
        exact = np.empty(len(copies))
        exact[common] = _answers(scorer, rows[first[common]], run)[0]
        raw_scores = np.where(common[which], exact[which], raw_scores)
    return scorer, HeldOut(raw_scores, guesses, np.concatenate(probes))


def _folds(dataset: TrainingTable, classes: np.ndarray | None, count: int, run: Run) -> np.ndarray:
    """Each class is spread over the folds, even one that was only seen for a short time."""
    if classes is None:
        return dataset.folds(count, run.random)
    folds = np.empty(len(classes), dtype=np.int64)
    for members in (classes == label for label in np.unique(classes)):
        folds[members] = replace(dataset, rows=dataset.rows[members]).folds(count, run.random)
    return folds


def _answers(scorer: Scorer, rows: Tensor, run: Run) -> np.ndarray:
    """The rows' raw scores, and their classes if the method gives any."""
    module = scorer.module.to(run.device)

    def answer(part: Tensor) -> Tensor:
        raw_scores, *_, affinity = module(part.to(run.device))
        return torch.cat([raw_scores, affinity.argmax(dim=1, keepdim=True)], dim=1)

    return in_chunks(answer, rows, scorer.rows_per_run).cpu().numpy().T
