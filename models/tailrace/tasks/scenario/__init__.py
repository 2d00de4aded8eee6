"""Scenario generation: new rows like those of a table, joint extremes included."""

from tailrace.tasks.family import Card, Family, ModelClass, Skeleton
from tailrace.tasks.scenario.options import METHODS
from tailrace.tasks.scenario.schema import ScenarioDetails


def _skeleton() -> Skeleton:
    from tailrace.tasks.scenario.train import skeleton

    return skeleton


def _model() -> ModelClass:
    from tailrace.tasks.scenario.model import ScenarioModel

    return ScenarioModel


def _card() -> Card:
    from tailrace.tasks.scenario import card

    return card


FAMILY = Family("scenario", "scenario", ScenarioDetails, METHODS, _skeleton, _model, _card)
