"""Scenario generation for fields: storms on a grid or over a network of stations."""

from tailrace.tasks.family import Card, Family, ModelClass, Schema, Skeleton


def _schema() -> Schema:
    from tailrace.tasks.scenario.schema import SCENARIOS
    from tailrace.tasks.storm import options, schema

    return Schema(schema.StormDetails, options.METHODS, (SCENARIOS,))


def _skeleton() -> Skeleton:
    from tailrace.tasks.storm.train import skeleton

    return skeleton


def _model() -> ModelClass:
    from tailrace.tasks.storm.model import StormModel

    return StormModel


def _card() -> Card:
    from tailrace.tasks.storm import card

    return card


FAMILY = Family("storm", "scenario", _schema, _skeleton, _model, _card, takes_fields=True)
