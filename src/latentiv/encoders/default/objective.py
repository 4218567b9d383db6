"""The default encoder's objective and its gradient, for all members at once.

Tensors are (members, rows, columns). docs/method.md states the objective, and the tests compare
this gradient with autograd's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from latentiv.core.sample import Array
from latentiv.nn.network import Network

START_LOG_SD = -1.5
COUPLING = 0.3  # scales the posterior's off-diagonal entries
FIT_FLOOR = 0.01  # keeps the log of the outcome's squared error from running away
_NOISE_EVERY = 4


@dataclass(frozen=True)
class Shape:
    """Column counts. `batches` are the controls that the encoder and decoder see."""

    features: int
    latents: int
    spare: int
    instruments: int
    controls: int
    batches: int


class Residual:
    """A linear map, started at a closed form, plus a perceptron started at zero."""

    def __init__(
        self,
        start: Array,
        hidden: Sequence[int],
        outputs: int,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        members, inputs, self.width = start.shape
        self.linear = linear_map(start, rng, device)
        self.bend = Network([inputs, *hidden, outputs], "silu", rng, device, members)
        for weight, _ in self.bend.layers:
            weight *= np.sqrt(3)
        for part in self.bend.layers[-1]:
            part.zero_()

    def forward(self, values: Tensor) -> Tensor:
        outputs = self.bend.forward(values)
        outputs[..., : self.width] += self.linear.forward(values)
        return outputs

    def backward(self, slope: Tensor) -> tuple[Tensor, Tensor]:
        return self.bend.backward(slope), self.linear.backward(slope[..., : self.width])

    def backward_to_inputs(self, slope: Tensor) -> Tensor:
        bent, straight = self.backward(slope)
        return self.bend.to_inputs(bent).add_(self.linear.to_inputs(straight))


def linear_map(start: Array, rng: np.random.Generator, device: torch.device) -> Network:
    network = Network(start.shape[1:], "silu", rng, device, len(start))
    weight, bias = network.layers[0]
    weight.copy_(torch.from_numpy(np.array(start)))
    bias.zero_()
    return network


@dataclass
class LatentModel:
    """Z | A, C ~ N(M A + B C, I), spare factors ~ N(0, I), and X = g(both) + Gaussian noise."""

    shape: Shape
    encoder: Residual
    decoder: Residual
    prior: Network  # instruments, free of the controls, then the controls -> the mean of Z
    outcome: Network  # f for every member, then h
    spread: Tensor  # of the starting latents, which the decoder and f divide by
    contrast_weight: float

    def __post_init__(self) -> None:
        size, device = self.shape.latents + self.shape.spare, self.spread.device
        pairs = torch.tril_indices(size, size, -1, device=device)
        picks = torch.eye(size, device=device)
        self.pair_rows, self.pair_columns = COUPLING * picks[pairs[0]], picks[pairs[1]].T.clone()
        self.noise_covariance: Tensor | None = None
        self.steps = 0

    def step(self, batch: Tensor, noise: Tensor, floor: float, report: bool) -> dict[str, Tensor]:
        """Set the gradients of the loss summed over rows. `floor` is X's least noise variance."""
        shape, d = self.shape, self.shape.latents
        size, seen = d + shape.spare, shape.features + shape.batches
        inputs, target, exogenous, y = batch.split(
            [seen, shape.features, shape.instruments + shape.controls, 1], 2
        )
        outputs = self.encoder.forward(inputs)
        mean = outputs[..., :size].contiguous()
        z, expected = mean[..., :d], self.prior.forward(exogenous)
        v = z - expected

        # The posterior is mean + sd * (I + L) noise, with L strictly lower triangular.
        log_sd, coupling = outputs[..., size : 2 * size] + START_LOG_SD, outputs[..., 2 * size :]
        sd, partners = log_sd.clamp_(-9, 2).exp(), noise @ self.pair_columns
        offset = ((coupling * partners) @ self.pair_rows).add_(noise).mul_(sd)
        squared = sd.square()
        variance = (coupling.square() @ self.pair_rows).mul_(COUPLING).add_(1).mul_(squared)
        drawn = (mean + offset).div_(self.spread)
        if shape.batches:
            drawn = torch.cat([drawn, inputs[..., shape.features :]], 2)
        error = self.decoder.forward(drawn).sub_(target)
        precision = self._precision(error, floor)
        in_drawn = self.decoder.backward_to_inputs(error @ precision)[..., :size] / self.spread

        in_mean = in_drawn + mean
        in_mean[..., :d] -= expected
        in_log_sd = torch.addcmul(variance, in_drawn, offset).sub_(1)
        in_coupling = ((in_drawn * sd) @ self.pair_rows.T).mul_(partners)
        in_coupling.addcmul_(squared @ self.pair_rows.T, coupling, value=COUPLING)

        # Instruments are contrasted at the row's own controls.
        loadings = self.prior.layers[0][0][:, : shape.instruments]
        a = exogenous[..., : shape.instruments]
        moved = a @ loadings
        free = v + moved
        scores = torch.baddbmm(moved.square().sum(2)[:, None], free, moved.mT, beta=-0.5)
        chances = scores.softmax(2)
        own = chances.diagonal(0, 1, 2)
        contrast = -own.clamp(min=1e-30).log().mean() if report else own
        own.sub_(1)
        in_free = (chances @ moved).mul_(self.contrast_weight)
        in_moved = (chances.mT @ free).addcmul_(chances.sum(1)[..., None], moved, value=-1)

        fit, in_z, in_v = self._outcome(z, v, exogenous[..., shape.instruments :], y)
        in_v += in_free
        in_mean[..., :d] += in_z + in_v
        self.encoder.backward(torch.cat([in_mean, in_log_sd, in_coupling], 2))
        self.prior.backward(in_v.add_(v).neg_())
        in_loadings = a.mT @ in_free.add_(in_moved, alpha=self.contrast_weight)
        self.prior.layer_gradients[0][0][:, : shape.instruments] += in_loadings
        if not report:
            return {}
        distance = v.square().sum(2) + mean[..., d:].square().sum(2)
        divergence = 0.5 * (distance + (variance - 1 - 2 * log_sd).sum(2))
        return {
            "decoder error": error.square().mean(),
            "divergence": divergence.mean(),
            "contrastive": contrast,
            "outcome": fit.mean(),
        }

    def surprise(self, batch: Tensor) -> Tensor:
        """Each row's squared distance from its prior mean, as a share of the latents' variance."""
        seen = self.shape.features + self.shape.batches
        z = self.encoder.forward(batch[..., :seen])[..., : self.shape.latents]
        v = z - self.prior.forward(batch[..., seen + self.shape.features : -1])
        return v.square().sum(2) / z.var(1).sum(1, keepdim=True)

    def _precision(self, error: Tensor, floor: float) -> Tensor:
        """The noise's full covariance is profiled out: it absorbs what is linear and unmoved."""
        if self.steps % _NOISE_EVERY == 0:
            latest = error.mT @ error / error.shape[1]
            running = latest if self.noise_covariance is None else self.noise_covariance
            self.noise_covariance = running.lerp(latest, 0.3)
            floored = self.noise_covariance + floor * torch.eye(error.shape[2], device=error.device)
            self.precision = torch.linalg.inv_ex(floored)[0]
        self.steps += 1
        return self.precision

    def _outcome(self, z: Tensor, v: Tensor, c: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The squared error of f(z) + h(v, c), and the slopes of half its log in z and v."""
        d, spread = self.shape.latents, self.spread[..., : self.shape.latents]
        points = torch.cat([pad(z / spread, (0, c.shape[2])), torch.cat([v, c], 2)])
        error = self.outcome.forward(points).view(2, *y.shape).sum(0).sub_(y)
        fit = error.square().mean(1, keepdim=True)
        slope = error.div_(fit + FIT_FLOOR).repeat(2, 1, 1)
        in_z, in_v = self.outcome.to_inputs(self.outcome.backward(slope))[..., :d].chunk(2)
        return fit, in_z / spread, in_v.contiguous()
