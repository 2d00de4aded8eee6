"""`rare-event`: the probability that the target exceeds a level, and the alarm of least risk.

The risk (Legrand, Naveau and Oesting, 2025) is the share of errors among events or alarms. The rule
that minimises it cuts the event's probability somewhere, so that cut is what is searched for.
"""

from functools import partial

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from tailrace.errors import InputError
from tailrace.schema import sign_of
from tailrace.tasks.predict.options import RareEventOptions
from tailrace.tasks.predict.schema import RareEvent
from tailrace.tasks.predict.train.contract import Predictor, PredictProblem
from tailrace.tasks.predict.train.methods.ordinary import fit_network
from tailrace.tasks.predict.train.region import Box
from tailrace.tasks.predict.validation import happened
from tailrace.training.layers.networks import dense, in_chunks
from tailrace.training.run import Run

_FEWEST_EVENTS = 10
_USUAL_RATE = 0.01
_USUAL_EVENTS = 30
_COMMONEST_HELPER = 0.3


class EventProbability(nn.Module):
    def __init__(self, network: nn.Module, box: Box) -> None:
        super().__init__()
        self.network, self.box = network, box

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(inputs)[:, 0].sigmoid(), self.box(inputs)[1]


def fit(problem: PredictProblem, options: RareEventOptions, run: Run) -> Predictor:
    event, target = _event(problem, options), problem.target
    events = happened(problem.values, event.level, event.tail, target)
    if min(events.sum(), (~events).sum()) < _FEWEST_EVENTS:
        raise InputError(
            f"{events.sum():,} of the {len(events):,} rows of {target.name!r} are events, and "
            f"learning takes {_FEWEST_EVENTS} rows with one and {_FEWEST_EVENTS} without; for a "
            "level beyond the data, ask a model of task quantile for its exceedance"
        )
    return _fit_event(event, options, problem, run)


def _event(problem: PredictProblem, options: RareEventOptions) -> RareEvent:
    target, values = problem.target, problem.values
    if problem.classes:
        if problem.classes != 2 or options.level is not None:
            raise InputError(
                f"the target {target.name!r} holds {problem.classes} classes, and rare-event takes "
                "two classes, or else numbers and a level"
            )
        return RareEvent(
            level=None, tail="upper" if values.mean() <= 0.5 else "lower", alarm_from=0
        )
    level = options.level
    if level is None:
        sign, rate = sign_of(options.tail), _USUAL_EVENTS / len(values)
        edge = sign * np.quantile(sign * values.astype(np.float64), 1 - max(_USUAL_RATE, rate))
        level = target.center + float(edge) * target.scale
        level = round(level, 3) if target.integer else level
    return RareEvent(level=level, tail=options.tail, alarm_from=0)


def _fit_event(
    event: RareEvent, options: RareEventOptions, problem: PredictProblem, run: Run
) -> Predictor:
    events = happened(problem.values, event.level, event.tail, problem.target)
    if events.all() or not events.any():
        raise InputError("the events all fall in one stretch of rows, so none can be held out")
    exceeded, rates = _ladder(problem, events, event)
    gaps, weights = run.tensor(logit(rates) - logit(rates[0])), run.tensor(rates**-0.5)
    rungs = run.tensor(np.arange(len(rates), 0.0, -1))

    def loss(outputs: Tensor, counts: Tensor) -> Tensor:
        logits = outputs[:, :1] + gaps * outputs[:, 1:].clamp(max=4).exp()
        beyond = (counts[:, None] >= rungs).float()
        return nn.functional.binary_cross_entropy_with_logits(logits, beyond, weights)

    start = np.array([logit(rates[0]), 0])
    network = fit_network(problem.with_values(exceeded), start, loss, options, run)
    scores = in_chunks(network, run.tensor(problem.inputs))[:, :1].cpu().numpy().astype(np.float64)
    scaling = LogisticRegression(C=10).fit(scores, events)
    slope, intercept = scaling.coef_[0, 0], scaling.intercept_[0]
    scaled = nn.Sequential(network, dense(run.tensor([[slope], [0]]), run.tensor([intercept])))
    cut = _least_risk(expit(slope * scores[:, 0] + intercept), events)
    return Predictor(
        EventProbability(scaled, Box(problem, options.tail_fraction, run)),
        event=event.model_copy(update={"alarm_from": cut}),
        settings={"level": event.level},
        refit=partial(_fit_event, event, options),
    )


def _ladder(
    problem: PredictProblem, events: np.ndarray, event: RareEvent
) -> tuple[np.ndarray, np.ndarray]:
    """How many levels each row exceeds, and the levels' exceedance rates, the event's first.

    Near misses are informative, so lower levels are learned together with the event's.
    """
    exceeded, rates = events.astype(np.float32), [events.mean()]
    values = problem.values * sign_of(event.tail)
    rate = 3 * rates[0]
    while not problem.classes and rate <= _COMMONEST_HELPER:
        beyond = values > np.quantile(values, 1 - rate)
        if beyond.mean() > rates[-1]:
            exceeded += beyond
            rates.append(beyond.mean())
        rate *= 3
    return exceeded, np.array(rates)


def _least_risk(chances: np.ndarray, events: np.ndarray) -> float:
    """The alarm threshold of least risk, averaging observed events and predicted probabilities."""
    order = np.argsort(-chances, kind="stable")
    hits = np.cumsum((events + chances)[order]) / 2
    either = np.arange(1, len(hits) + 1) + hits[-1] - hits
    last = int((hits / either).argmax())
    lower = chances[chances < chances[order[last]] * (1 - 1e-4)]
    return float(chances[order[last]] + lower.max(initial=0)) / 2
