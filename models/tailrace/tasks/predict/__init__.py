"""Prediction of a value, a class or a rare event beyond the range of the data."""

from tailrace.tasks.family import Card, Family, ModelClass, Skeleton
from tailrace.tasks.predict.options import METHODS
from tailrace.tasks.predict.schema import PredictDetails


def _skeleton() -> Skeleton:
    from tailrace.tasks.predict.train import skeleton

    return skeleton


def _model() -> ModelClass:
    from tailrace.tasks.predict.model import PredictModel

    return PredictModel


def _card() -> Card:
    from tailrace.tasks.predict import card

    return card


FAMILY = Family("predict", "predict", PredictDetails, METHODS, _skeleton, _model, _card)
