"""A small table, and each method trained briefly on it, once for all tests."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module

import numpy as np
import pandas as pd
import torch

import tailrace
from tailrace.tasks.table import family_of

ROWS = 600


def table(seed=0):
    random = np.random.default_rng(seed)
    a, b = random.standard_t(5, (2, ROWS))
    return pd.DataFrame({"a": a, "b": a + b, "y": a + np.exp(b / 4) * random.standard_t(4, ROWS)})


def contract(subject):
    """That of a line of the method table, or of a manifest."""
    family = getattr(subject, "family", None) or family_of(subject)
    return import_module(f"testbed.contracts.{family.name}")


def table_for(method, seed=0):
    """`table`, or the contract's own with the same columns."""
    return getattr(contract(method), "table", table)(seed)


def train(method, frame, trainer=tailrace.train, **more):
    options = contract(method).quick_options(method) | more
    if labelled := getattr(contract(method), "labelled", None):
        frame = labelled(method, frame)
    return trainer(frame, task=method.task, method=method.name, **options)


def answer(model, rows):
    """The model's main answer, with one row for each of `rows`."""
    return contract(model.manifest).answer(model, rows)


@dataclass
class Case:
    method: object
    model: object
    reports: list
    random_state_kept: bool

    def table(self, seed=0):
        return table_for(self.method, seed)


@cache
def trained_case(method):
    def random_state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()

    before, reports = random_state(), []
    model = train(method, table_for(method), progress=lambda *report: reports.append(report))
    return Case(method, model, reports, random_state() == before)
