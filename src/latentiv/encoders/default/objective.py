"""The default encoder's objective, as docs/method.md states it, for all members at once.

Tensors are (members, rows, columns).
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from latentiv.core.sample import Array
from latentiv.nn.loop import Loss
from latentiv.nn.network import Layer, Network, SkipNetwork, tensor

START_LOG_SD = -1.5  # a narrow posterior, so that the linear start can be decoded
COUPLING = 0.3  # slows the posterior's off-diagonal entries, of which there are many
CANDIDATES = 128  # for each row to pick among; the cost grows with their number
OUTCOME_FLOOR = 0.01  # keeps the log of the outcome's squared error from running away
_LOG_SD_RANGE = (-9, 2)  # an extreme row must not overflow the variance
_OUTCOME_WIDTH = 24  # f and h only guide the encoder; the second stage fits its own
# Σ is a running mean, since one batch estimates it badly. Few steps pay for its inverse.
_NOISE_EVERY, _NOISE_RATE = 4, 0.3


@dataclass(frozen=True)
class Shape:
    """Column counts. `batch_controls` are the controls that the encoder and decoder see."""

    features: int
    latents: int
    nuisances: int
    instruments: int
    controls: int
    batch_controls: int


class Posterior(nn.Module):
    """N(mean, R Rᵀ) with R = diag(sd) (I + L), for a strictly lower triangular L.

    L's entries stay in a list, since a matrix for each row would be half zeros.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        rows, columns = np.tril_indices(size, -1)
        self.widths = [size, len(rows)]
        self.to_rows = nn.Buffer(tensor(np.eye(size)[rows]))
        self.from_columns = nn.Buffer(tensor(np.eye(size)[:, columns]))

    def forward(self, scales: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """R noise, and the divergence from N(mean, I), summed over the rows."""
        log_sd, lower = scales.split(self.widths, 2)
        log_sd, lower = (log_sd + START_LOG_SD).clamp(*_LOG_SD_RANGE), COUPLING * lower
        sd = log_sd.exp()
        offset = sd * (noise + (lower * (noise @ self.from_columns)) @ self.to_rows)
        variance = sd.square() * (1 + lower.square() @ self.to_rows)
        return offset, (variance.sum() - variance.numel()) / 2 - log_sd.sum()


class NoiseModel(nn.Module):
    """X's Gaussian noise, whose full covariance Σ absorbs what is linear and unrelated to A.

    With Σ profiled out the loss is ½ log det(Σ + floor · I) a row. This is its tangent at the
    running Σ, up to a constant.
    """

    def __init__(self) -> None:
        super().__init__()
        self.floor, self.steps = 0.0, 0

    def forward(self, error: Tensor) -> Tensor:
        if self.steps % _NOISE_EVERY == 0:
            self._update(error.detach())
        self.steps += 1
        return (error.bmm(self.precision) * error).sum() / 2

    def _update(self, error: Tensor) -> None:
        latest = error.mT @ error / error.shape[1]
        self.covariance: Tensor = (
            self.covariance.lerp(latest, _NOISE_RATE) if self.steps else latest
        )
        floor = self.floor * torch.eye(error.shape[2]).to(error)
        self.precision = torch.linalg.inv_ex(self.covariance + floor).inverse


def contrastive_loss(v: Tensor, shift: Tensor) -> Tensor:
    """The summed cross-entropy of picking a row's own a, by logits −½‖zᵢ − M aⱼ − B cᵢ‖².

    With `shift` s = M a they are (vᵢ + sᵢ)·sⱼ − ½‖sⱼ‖², up to a term that all candidates share.
    """
    size = min(CANDIDATES, v.shape[1])
    v, shift = (values.reshape(-1, size, v.shape[2]) for values in (v, shift))
    queries = pad(v + shift, (0, 1), value=-0.5)
    keys = torch.cat([shift.mT, shift.mT.square().sum(1, keepdim=True)], 1)
    own = torch.arange(size, device=v.device).repeat(len(v))
    return cross_entropy(queries.bmm(keys).flatten(0, 1), own, reduction="sum")


@dataclass(frozen=True)
class LinearSolution:
    """Where the model starts. Each array has the members along its first axis."""

    encoder: Array
    decoder: Array
    prior: Array  # M above B
    spread: Array  # of the latents, which the decoder and f divide by

    def of(self, members: Array) -> LinearSolution:
        return LinearSolution(*(values[members] for values in astuple(self)))


class LatentModel(nn.Module):
    """Z | A, C ~ N(M A + B C, I), nuisance latents U ~ N(0, I), X = g(Z, U) + Gaussian noise."""

    def __init__(
        self,
        shape: Shape,
        start: LinearSolution,
        encoder_hidden: Sequence[int],
        decoder_hidden: Sequence[int],
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.shape, self.contrastive_weight = shape, 1.0
        sources = shape.latents + shape.nuisances
        self.posterior, self.noise = Posterior(sources), NoiseModel()
        with_scales = np.pad(start.encoder, ((0, 0), (0, 0), (0, sum(self.posterior.widths))))
        self.encoder = SkipNetwork(with_scales, encoder_hidden, "silu", rng)
        self.decoder = SkipNetwork(start.decoder, decoder_hidden, "relu", rng)
        self.prior = Layer(start.prior)
        # Every member's f and then every member's h, in one stack to halve the operations.
        widths = [sources + shape.controls, _OUTCOME_WIDTH, 1]
        self.outcome = Network(widths, "silu", rng, 2 * len(start.prior))
        self.spread = nn.Buffer(tensor(start.spread))

    def forward(
        self, inputs: Tensor, target: Tensor, a: Tensor, c: Tensor, y: Tensor, noise: Tensor
    ) -> Loss:
        """The loss, summed over rows and members. `noise` is standard normal."""
        shape, (members, rows, _) = self.shape, y.shape
        mean, scales = self.encoder(inputs).split([noise.shape[2], sum(self.posterior.widths)], 2)
        z, u = mean.split([shape.latents, shape.nuisances], 2)
        v = z - self.prior(torch.cat([a, c], 2))

        offset, divergence = self.posterior(scales, noise)
        unmoved = torch.cat([v, u], 2)
        divergence = divergence + unmoved.square().sum() / 2
        drawn = torch.cat([(mean + offset) / self.spread, inputs[..., shape.features :]], 2)
        error = self.decoder(drawn) - target

        contrastive = contrastive_loss(v, a.bmm(self.prior.weight[:, : shape.instruments]))

        scaled = pad(z / self.spread[..., : shape.latents], (0, shape.nuisances + shape.controls))
        # h reads the nuisance latents, or any other cause of Y in X would be pulled into z.
        f, h = self.outcome(torch.cat([scaled, torch.cat([unmoved, c], 2)])).chunk(2)
        outcome_error = (f + h - y).square().mean(1)
        outcome = rows / 2 * (outcome_error + OUTCOME_FLOOR).log().sum()

        total = divergence + self.noise(error) + self.contrastive_weight * contrastive + outcome
        with torch.no_grad():
            terms = {
                "reconstruction": error.square().mean(),
                "divergence": divergence / (members * rows),
                "contrastive": contrastive / (members * rows),
                "outcome": outcome_error.mean(),
            }
        return Loss(total, terms)

    @torch.no_grad()
    def first_stage_loss(self, inputs: Tensor, a: Tensor, c: Tensor) -> Tensor:
        """Each member's ‖v‖² for each of the same rows, over the variance of its latents."""
        z = self.encoder(inputs)[..., : self.shape.latents]
        v = z - self.prior(torch.cat([a, c], 1))
        return v.square().sum(2) / z.var(1).sum(1, keepdim=True)
