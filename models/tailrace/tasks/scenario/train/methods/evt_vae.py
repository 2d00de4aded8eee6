"""`evt-vae`: a variational autoencoder, with a weight on the tails of what it generates."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from tailrace.tasks.scenario.options import HybridOptions
from tailrace.tasks.scenario.train.contract import Copula, CopulaGenerator
from tailrace.tasks.scenario.train.networks import Decoder, relu_network
from tailrace.tasks.scenario.train.tail_loss import TailLoss
from tailrace.training.layers.networks import optimise
from tailrace.training.run import Run

_MOST_LATENTS = 16
_DRAWN, _DRAWN_HELD_OUT = 1024, 8192


class Autoencoder(nn.Module):
    """It starts as probabilistic PCA of the rows. Called on noise, it is the decoder alone."""

    def __init__(self, rows: Tensor, width: int, run: Run) -> None:
        super().__init__()
        columns = rows.shape[1]
        self.latents = min(columns, _MOST_LATENTS)
        sizes, axes = np.linalg.eigh((rows.T @ rows / len(rows)).double().cpu().numpy())
        left = max(0.5 * sizes[: max(1, columns - self.latents)].mean(), 0.01)
        kept = np.maximum(sizes[-self.latents :], 1.1 * left)
        loadings = axes[:, -self.latents :] * np.sqrt(kept - left)
        self.decoder = Decoder(run.tensor(loadings.T), width, run)
        self.encoder = Decoder(run.tensor(loadings / kept), width, run)
        self.decoder_spread = relu_network(self.latents, width, columns, run)
        self.encoder_spread = relu_network(columns, width, self.latents, run)
        self.log_noise = nn.Parameter(run.tensor(np.full(columns, np.log(left) / 2)))
        self.log_latent_spread = nn.Parameter(run.tensor(np.log(left / kept) / 2))

    def decode(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        return self.decoder(latent), self.log_noise + 2 * self.decoder_spread(latent).tanh()

    def forward(self, noise: Tensor) -> Tensor:
        mean, log_spread = self.decode(noise[:, : self.latents])
        return mean + log_spread.exp() * noise[:, self.latents :]

    def negative_elbo(self, rows: Tensor, noise: Tensor) -> Tensor:
        """Averaged over columns, so that `tail_weight` means the same for any table."""
        centre, log_latent_spread = (
            self.encoder(rows),
            self.log_latent_spread + self.encoder_spread(rows).tanh(),
        )
        mean, log_spread = self.decode(centre + log_latent_spread.exp() * noise[:, : self.latents])
        misfit = ((rows - mean) * (-log_spread).exp()).square() / 2 + log_spread
        divergence = (centre.square() + (2 * log_latent_spread).exp() - 1) / 2 - log_latent_spread
        return (misfit.sum() + divergence.sum()) / rows.numel()


def fit(
    copula: Copula,
    options: HybridOptions,
    run: Run,
    tail_loss: Callable[[Tensor, Run], Callable[[Tensor], Tensor]] = TailLoss,
) -> CopulaGenerator:
    logits, fitted = copula.logits, copula.logits[run.tensor(copula.fitted)]
    start, tails = Autoencoder(fitted, options.width, run), tail_loss(fitted, run)
    size = start.latents + logits.shape[1]
    fixed = run.noise(_DRAWN_HELD_OUT, size)

    def loss(model: Autoencoder, batch: Tensor) -> Tensor:
        elbo = model.negative_elbo(logits[batch], run.noise(len(batch), model.latents))
        return elbo + options.tail_weight * tails(model(run.noise(_DRAWN, size)))

    def held_out_loss(model: Autoencoder, batch: Tensor) -> Tensor:
        noise = fixed[torch.arange(len(batch), device=run.device) % len(fixed)]
        return model.negative_elbo(logits[batch], noise) + options.tail_weight * tails(model(fixed))

    rows = (copula.fitted, copula.held_out)
    return CopulaGenerator(
        optimise(start, loss, held_out_loss, rows, options.steps, run, 3e-3), size
    )
