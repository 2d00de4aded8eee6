"""Extreme quantile regression: the far quantiles of a target, given a row."""

from tailrace.tasks.family import Card, Family, ModelClass, Schema, Skeleton


def _schema() -> Schema:
    from tailrace.tasks.quantile import options, schema

    return Schema(
        schema.QuantileDetails,
        options.METHODS,
        (schema.QUANTILES, schema.FORECAST, schema.EXCEEDANCE),
    )


def _skeleton() -> Skeleton:
    from tailrace.tasks.quantile.train import skeleton

    return skeleton


def _model() -> ModelClass:
    from tailrace.tasks.quantile.model import QuantileModel

    return QuantileModel


def _card() -> Card:
    from tailrace.tasks.quantile import card

    return card


_COMMANDS = {
    "quantiles": "Extreme quantiles for the rows of a file.",
    "forecast": "Extreme quantiles for the step after the end of a file.",
    "exceedance": "The chance of exceeding a level, for the rows of a file.",
}
FAMILY = Family("quantile", "quantile", _schema, _skeleton, _model, _card, _COMMANDS)
