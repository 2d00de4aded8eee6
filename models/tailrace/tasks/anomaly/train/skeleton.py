"""Train an anomaly model: cross-fit a method's raw scores, and calibrate them to p-values.

A method is `fit(sample, options, run) -> Scorer`; see `contract.py`. It is fitted to all ordinary
rows, and again without each fold.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tailrace.tasks.anomaly.gaps import GapFiller
from tailrace.tasks.anomaly.options import AnomalyOptions, EvmOptions
from tailrace.tasks.anomaly.schema import AnomalyDetails
from tailrace.tasks.anomaly.train.calibrator import Calibrator
from tailrace.tasks.anomaly.train.contract import Sample, Scorer
from tailrace.tasks.anomaly.train.cross_fitting import cross_fit
from tailrace.tasks.anomaly.train.gaps import discounts, fit_gaps
from tailrace.tasks.anomaly.train.graph import AnomalyGraph, Inputs
from tailrace.tasks.anomaly.train.labels import AnomalyTable, prepare
from tailrace.tasks.anomaly.train.screening import contaminating_rows
from tailrace.tasks.anomaly.validation import validate
from tailrace.training.layers.networks import in_chunks
from tailrace.training.run import Run, Trained

__all__ = ["prepare", "train"]

_CHECKED_PARTS = 4


@torch.no_grad()
def train(
    dataset: AnomalyTable,
    fit: Callable[[Sample, Any, Run], Scorer],
    options: AnomalyOptions,
    run: Run,
) -> Trained:
    gaps = fit_gaps(dataset.rows, dataset.columns, run.random)
    GapFiller(gaps).fill(dataset.rows)
    if options.trim and (foreign := contaminating_rows(dataset, dataset.labels == "", run)).any():
        dataset = replace(dataset, rows=dataset.rows[~foreign], labels=dataset.labels[~foreign])
        gaps = fit_gaps(dataset.rows, dataset.columns, run.random)
    names, classes = list[str](), None
    if isinstance(options, EvmOptions):
        distinct, classes = np.unique(dataset.labels, return_inverse=True)
        names = distinct.tolist()

    inputs = Inputs(dataset.columns, dataset.rows)
    scorer, held = cross_fit(dataset, classes, inputs, gaps, fit, options, run.part(0.05, 1))
    calibrator = Calibrator(held.raw_scores)
    if calibrator.tail is None:
        run.warn(
            "no_tail",
            "The rows take too few distinct values to fit a tail, so p-values below "
            f"1/{len(dataset.rows):,} only rank rows.",
        )
    graph = AnomalyGraph(inputs, scorer.module, calibrator).cpu()
    GapFiller(gaps).fill(dataset.anomalies)
    known = torch.from_numpy(dataset.anomalies)
    validation = validate(
        _held_out_scores(held.raw_scores, dataset.timed, run),
        dataset.timed,
        in_chunks(lambda part: graph(part)[0], known, scorer.rows_per_run).double().numpy(),
        None if classes is None else held.classes == classes,
    )
    probes = _calibrated(calibrator, held.gap_probes)
    detector = AnomalyDetails(
        classes=[*names, *scorer.groups],
        label_column=options.target,
        ordinary_labels=dataset.ordinary_labels,
        gaps=gaps,
        gap_discounts=discounts(probes[:, 0], probes[:, 1:]),
    )
    outputs: dict[str, tuple[str, ...]] = {"score": ("row",), "blame": ("row", "column")}
    return Trained(
        module=graph,
        examples=torch.from_numpy(dataset.rows[dataset.examples(run.random)]),
        outputs=outputs | ({"affinity": ("row", "class")} if detector.classes else {}),
        tied_outputs=("blame", "affinity"),
        validation=validation.extended({}, scorer.tables),
        tail_parameters={"raw_score": calibrator.tail._asdict()} if calibrator.tail else {},
        details={"detector": detector, "training_rows": len(dataset.rows)},
        holds_training_rows=scorer.holds_training_rows,
        rows_per_run=scorer.rows_per_run,
    )


def _calibrated(calibrator: Calibrator, raw_scores: np.ndarray) -> np.ndarray:
    scores = in_chunks(calibrator, torch.tensor(raw_scores.reshape(-1, 1)).float())
    return scores.double().numpy().reshape(raw_scores.shape)


def _held_out_scores(raw_scores: np.ndarray, timed: bool, run: Run) -> np.ndarray:
    """Each part's scores, calibrated on the other parts. With times, only the last part's."""
    parts = np.array_split(
        raw_scores if timed else run.random.permutation(raw_scores), _CHECKED_PARTS
    )
    return np.concatenate(
        [
            _calibrated(Calibrator(np.concatenate(parts[:at] + parts[at + 1 :])), parts[at])
            for at in range(len(parts) - 1 if timed else 0, len(parts))
        ]
    )
