"""Eta-learning: prediction whose extremes are constrained to follow a reference law."""

from tailrace.tasks.family import Card, Family, ModelClass, Schema, Skeleton


def _schema() -> Schema:
    from tailrace.tasks.eta import options, schema
    from tailrace.tasks.predict.schema import PREDICT

    return Schema(schema.EtaDetails, options.METHODS, (PREDICT,))


def _skeleton() -> Skeleton:
    from tailrace.tasks.eta.train import skeleton

    return skeleton


def _model() -> ModelClass:
    from tailrace.tasks.eta.model import EtaModel

    return EtaModel


def _card() -> Card:
    from tailrace.tasks.eta import card

    return card


FAMILY = Family("eta", "predict", _schema, _skeleton, _model, _card, takes_fields=True)
