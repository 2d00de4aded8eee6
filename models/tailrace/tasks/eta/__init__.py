"""Eta-learning: prediction whose extremes are constrained to follow a reference law."""

from tailrace.tasks.eta.options import METHODS
from tailrace.tasks.eta.schema import EtaDetails
from tailrace.tasks.family import Card, Family, ModelClass, Skeleton


def _skeleton() -> Skeleton:
    from tailrace.tasks.eta.train import skeleton

    return skeleton


def _model() -> ModelClass:
    from tailrace.tasks.eta.model import EtaModel

    return EtaModel


def _card() -> Card:
    from tailrace.tasks.eta import card

    return card


FAMILY = Family("eta", "predict", EtaDetails, METHODS, _skeleton, _model, _card, takes_fields=True)
