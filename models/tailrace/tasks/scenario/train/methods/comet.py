"""`comet`: a coupling flow for the copula, on the logit scale (McDonald, Tan and Luo, 2022).

Training rows get a random amount of noise, and the couplings are told how much. That keeps the
likelihood finite when extremes lie along a line. Scenarios are drawn at the least amount.
"""

from torch import Tensor

from tailrace.tasks.scenario.options import FlowOptions
from tailrace.tasks.scenario.train.contract import Copula, CopulaGenerator
from tailrace.tasks.scenario.train.flow import Flow
from tailrace.training.layers.networks import optimise
from tailrace.training.run import Run

_LEAST_BLUR, _MOST_BLUR = 0.005, 0.1
# z sqrt(2.5 + z^2 / 4) is within 2% of logit(Phi(z)), and has an inverse in closed form.
_LINEAR, _QUADRATIC = 2.5, 0.25


class CopulaFlow(Flow):
    """It starts as a Gaussian copula with logistic margins."""

    def from_normal(self, normal: Tensor) -> tuple[Tensor, Tensor]:
        bend = _QUADRATIC * normal * normal
        factor = (_LINEAR + bend).sqrt()
        return normal * factor, (factor + bend / factor).log()

    def to_normal(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        root = (_LINEAR**2 + 4 * _QUADRATIC * rows.square()).sqrt()
        factor = ((_LINEAR + root) / 2).sqrt()
        return rows / factor, (factor / root).log()


def fit(copula: Copula, options: FlowOptions, run: Run) -> CopulaGenerator:
    logits = copula.logits

    def loss(flow: CopulaFlow, batch: Tensor) -> Tensor:
        blur = run.tensor(run.random.random((len(batch), 1)))
        spread = _LEAST_BLUR + blur * (_MOST_BLUR - _LEAST_BLUR)
        rows = logits[batch] + spread * run.noise(len(batch), logits.shape[1])
        return -flow.log_density(rows, blur).mean()

    def held_out_loss(flow: CopulaFlow, batch: Tensor) -> Tensor:
        return -flow.log_density(logits[batch]).mean()

    start = CopulaFlow(logits[run.tensor(copula.fitted)], options, run)
    rows = (copula.fitted, copula.held_out)
    flow = optimise(start, loss, held_out_loss, rows, options.steps, run, rate=3e-3)
    return CopulaGenerator(flow, noise_size=logits.shape[1], second_output="log_density")
