"""A small table, and each method trained briefly on it, once for all tests.

A family's module in `testbed.contracts` says how to train its methods and what to ask them.
"""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pandas as pd
import torch

import tailrace
from tailrace.tasks.table import METHODS, family_of
from testbed.training_cache import trained_once_with_notes

ROWS = 600


def has_contract(family):
    return find_spec(f"testbed.contracts.{family.name}") is not None


COVERED_METHODS = [method for method in METHODS if has_contract(family_of(method))]


def table(seed=0):
    random = np.random.default_rng(seed)
    a, b = random.standard_t(5, (2, ROWS))
    return pd.DataFrame({"a": a, "b": a + b, "y": a + np.exp(b / 4) * random.standard_t(4, ROWS)})


def contract(subject):
    """The contract module for a line of the method table, or for a manifest."""
    family = getattr(subject, "family", None) or family_of(subject)
    return import_module(f"testbed.contracts.{family.name}")


def name_of(method):
    return f"{method.task}-{method.name}"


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
    """A trained model, and what was observed while it trained."""

    method: object
    model: object
    reports: list
    random_state_kept: bool
    answer_before_saving: list

    def table(self, seed=0):
        return table_for(self.method, seed)


@cache
def trained_case(method):
    def random_state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()

    def observed_training():
        before, reports = random_state(), []
        model = train(method, table_for(method), progress=lambda *report: reports.append(report))
        return model, [reports, random_state() == before, answer(model, table()).tolist()]

    model, notes = trained_once_with_notes(name_of(method), observed_training)
    return Case(method, model, *notes)
