"""Prediction of a value, a class or a rare event beyond the range of the data."""

from tailrace.tasks.family import Card, Family, ModelClass, Schema, Skeleton


def _schema() -> Schema:
    from tailrace.tasks.predict import options, schema

    return Schema(schema.PredictDetails, options.METHODS, (schema.PREDICT,))


def _skeleton() -> Skeleton:
    from tailrace.tasks.predict.train import skeleton

    return skeleton


def _model() -> ModelClass:
    from tailrace.tasks.predict.model import PredictModel

    return PredictModel


def _card() -> Card:
    from tailrace.tasks.predict import card

    return card


_COMMANDS = {"predict": "Predictions for the rows or fields of a file."}
FAMILY = Family("predict", "predict", _schema, _skeleton, _model, _card, _COMMANDS)
