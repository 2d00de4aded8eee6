"""Anomaly detection: a calibrated p-value for each row."""

from tailrace.tasks.anomaly.options import METHODS
from tailrace.tasks.anomaly.schema import AnomalyDetails
from tailrace.tasks.family import Card, Family, ModelClass, Skeleton


def _skeleton() -> Skeleton:
    from tailrace.tasks.anomaly.train import skeleton

    return skeleton


def _model() -> ModelClass:
    from tailrace.tasks.anomaly.model import AnomalyModel

    return AnomalyModel


def _card() -> Card:
    from tailrace.tasks.anomaly import card

    return card


FAMILY = Family("anomaly", "anomaly", AnomalyDetails, METHODS, _skeleton, _model, _card)
