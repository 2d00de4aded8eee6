"""Anomaly detection: a calibrated p-value for each row."""

from tailrace.tasks.family import Card, Family, ModelClass, Schema, Skeleton


def _schema() -> Schema:
    from tailrace.tasks.anomaly import options, schema

    return Schema(schema.AnomalyDetails, options.METHODS, (schema.SCORE,))


def _skeleton() -> Skeleton:
    from tailrace.tasks.anomaly.train import skeleton

    return skeleton


def _model() -> ModelClass:
    from tailrace.tasks.anomaly.model import AnomalyModel

    return AnomalyModel


def _card() -> Card:
    from tailrace.tasks.anomaly import card

    return card


_COMMANDS = {"score": "Anomaly p-values for the rows of a file."}
FAMILY = Family("anomaly", "anomaly", _schema, _skeleton, _model, _card, _COMMANDS)
