"""Shared by the tests of anomaly models."""

import numpy as np

from tailrace.tasks.train import draft


def detector(data, **options):
    return draft(data, task="anomaly", **{"folds": 5} | options)


def rate_error(p_values, rate, training_rows):
    """In standard errors. The realised rate is as uncertain as a count in each of two samples."""
    error = np.sqrt((1 - rate) / rate * (1 / training_rows + 1 / len(p_values)))
    return np.log(max(np.mean(p_values < rate), 1e-9) / rate) / error


def assert_rate(p_values, rate, training_rows):
    assert abs(rate_error(p_values, rate, training_rows)) < 3.5


def assert_rate_at_most(p_values, rate, training_rows):
    assert rate_error(p_values, rate, training_rows) < 3.5


def warning_codes(model):
    return [notice.code for notice in model.warnings]
