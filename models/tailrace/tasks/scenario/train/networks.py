"""What the scenario methods with plain networks share."""

import math

import torch
from torch import Tensor, nn

from tailrace.training.layers.networks import dense, random_layer
from tailrace.training.run import Run


def relu_network(
    inputs: int, width: int, outputs: int, run: Run, gain: float = 0.0
) -> nn.Sequential:
    """Two ReLU layers. With no `gain` it starts as the zero function."""
    return nn.Sequential(
        random_layer(inputs, width, run),
        nn.ReLU(),
        dense(run.noise(width, width) * math.sqrt(2 / width)),
        nn.ReLU(),
        dense(run.noise(width, outputs) * (gain / math.sqrt(width))),
    )


class Decoder(nn.Module):
    """A linear map of noise, and a network that corrects it."""

    def __init__(self, mixing: Tensor, width: int, run: Run) -> None:
        super().__init__()
        self.linear = dense(mixing)
        self.correction = relu_network(mixing.shape[0], width, mixing.shape[1], run)

    def forward(self, noise: Tensor) -> Tensor:
        return self.linear(noise) + self.correction(noise)


def energy_distance(generated: Tensor, real: Tensor, power: float = 1.0) -> Tensor:
    """The energy distance, up to a constant. A `power` below 1 suits tails without a mean."""

    def distances(first: Tensor, second: Tensor) -> Tensor:
        squares = first.square().sum(1, keepdim=True) + second.square().sum(1)
        # The floor keeps the root's slope finite where rows meet.
        return (torch.addmm(squares, first, second.T, alpha=-2).relu() + 1e-4) ** (power / 2)

    half = len(generated) // 2
    apart = distances(generated[:half], generated[half:]).mean()
    return 2 * distances(generated, real).mean() - apart
