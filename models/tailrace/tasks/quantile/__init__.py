"""Extreme quantile regression: the far quantiles of a target, given a row."""

from tailrace.tasks.family import Card, Family, ModelClass, Skeleton
from tailrace.tasks.quantile.options import METHODS
from tailrace.tasks.quantile.schema import QuantileDetails


def _skeleton() -> Skeleton:
    from tailrace.tasks.quantile.train import skeleton

    return skeleton


def _model() -> ModelClass:
    from tailrace.tasks.quantile.model import QuantileModel

    return QuantileModel


def _card() -> Card:
    from tailrace.tasks.quantile import card

    return card


FAMILY = Family("quantile", "quantile", QuantileDetails, METHODS, _skeleton, _model, _card)
