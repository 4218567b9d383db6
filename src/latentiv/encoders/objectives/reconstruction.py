"""Rep4Ex's autoencoder losses, each with its gradient."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from latentiv.nn.loop import Trainer

_RIDGE = 1e-3  # a batch may lack a rare level, whose column is then constant


def squared_error(fitted: Tensor, target: Tensor, weight: float = 1.0) -> tuple[Tensor, Tensor]:
    """The mean of ‖fitted − target‖² for each copy, and the slope of `weight` times it."""
    error, rows = fitted.sub_(target), fitted.shape[1]
    return error.square().sum((1, 2)).div_(rows), error.mul_(2 * weight / rows)


class Decoder:
    """Rebuilds the features from latents and controls, so that no latent is spent on a control."""

    def __init__(
        self,
        trainer: Trainer,
        latents: int,
        controls: int,
        features: int,
        copies: int = 1,
        weight: float = 1.0,
    ) -> None:
        self.network = trainer.network(latents + controls, features, copies=copies, same_start=True)
        self.weight = weight

    def step(self, z: Tensor, x: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """The squared error, and the weighted error's slope in z."""
        inputs = torch.cat([z, c.expand(len(z), -1, -1)], 2) if c.shape[1] else z
        loss, slope = squared_error(self.network.forward(inputs), x, self.weight)
        slope = self.network.to_inputs(self.network.backward(slope))
        return loss, slope[..., : z.shape[2]]


class MomentPenalty:
    """Equation 20: the mean of rᵢ' k(aᵢ, aⱼ) rⱼ, where r is the residual of z on a in the batch."""

    def __init__(self, exogenous: Tensor, bandwidth: float, penalties: Tensor) -> None:
        ones = torch.ones_like(exogenous[:, :1])
        # With these two columns added, the Gaussian kernel is 2 to the power of one product.
        points = exogenous * (math.sqrt(math.log2(math.e)) / bandwidth)
        half_norm = -0.5 * points.square().sum(1, keepdim=True)
        self.columns = [
            torch.cat([exogenous, ones], 1),
            torch.cat([points, half_norm, ones], 1),
            torch.cat([points, ones, half_norm], 1),
        ]
        self.penalties = penalties[:, None, None]
        self.ridge = _RIDGE * torch.eye(exogenous.shape[1] + 1, device=exogenous.device)
        self.ridge[-1, -1] = 0  # the latents' mean must not leak into the residual

    def step(self, z: Tensor, design: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        """The moment of each copy, and the slope in z of its penalty times it."""
        copies, rows, latents = z.shape
        solver = torch.linalg.inv_ex(torch.addmm(self.ridge, design.T, design))[0] @ design.T

        def residual_of(values: Tensor) -> Tensor:  # (copies x latents, rows)
            return torch.addmm(values, values @ design, solver, alpha=-1)

        residual = residual_of(z.mT.reshape(-1, rows))
        smoothed = (residual @ (left @ right.T).exp2_()).div_(rows**2)
        moment = (residual * smoothed).view(copies, -1).sum(1)
        return moment, residual_of(smoothed).view(copies, latents, rows).mT * (2 * self.penalties)


class Reconstruction:
    """Equation 21, with one autoencoder for each penalty; a plain one without a `moment`."""

    def __init__(
        self,
        trainer: Trainer,
        latents: int,
        x: Tensor,
        c: Tensor,
        moment: MomentPenalty | None = None,
    ) -> None:
        copies = len(moment.penalties) if moment else 1
        self.encoder = trainer.network(x.shape[1], latents, copies=copies, same_start=True)
        self.decoder = Decoder(trainer, latents, c.shape[1], x.shape[1], copies)
        self.moment = moment
        self.networks = [self.encoder, self.decoder.network]
        self.columns = [x, c, *(moment.columns if moment else [])]

    def step(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        x, c, *for_moment = batch
        z = self.encoder.forward(x)
        loss, slope = self.decoder.step(z, x, c)
        terms = {"reconstruction": loss}
        if self.moment:
            terms["moment"], from_moment = self.moment.step(z, *for_moment)
            slope += from_moment
        self.encoder.backward(slope)
        return terms


class OracleStart:
    """B.1: trains an autoencoder's two halves apart, to and from the true latents."""

    def __init__(self, autoencoder: Reconstruction, z: Tensor) -> None:
        self.encoder, self.decoder = autoencoder.encoder, autoencoder.decoder
        self.networks = autoencoder.networks
        self.columns = [*autoencoder.columns[:2], z]

    def step(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        x, c, z = batch
        loss, slope = squared_error(self.encoder.forward(x), z)
        self.encoder.backward(slope)
        rebuilt, _ = self.decoder.step(z.expand(self.encoder.copies, -1, -1), x, c)
        return {"latents": loss, "reconstruction": rebuilt}


class Variational:
    """Squared error plus the divergence of a diagonal Gaussian posterior from a standard prior.

    The encoder's outputs are the means followed by the log standard deviations.
    """

    def __init__(self, trainer: Trainer, latents: int, x: Tensor, c: Tensor) -> None:
        self.encoder = trainer.network(x.shape[1], 2 * latents)
        self.decoder = Decoder(trainer, latents, c.shape[1], x.shape[1])
        self.networks = [self.encoder, self.decoder.network]
        self.columns = [x, c]
        self.generator = trainer.generator()

    def step(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        x, c = batch
        mean, log_sd = self.encoder.forward(x).chunk(2, 2)
        sd = log_sd.exp()
        noise = sd * torch.randn(sd.shape, generator=self.generator, device=sd.device)
        loss, slope = self.decoder.step(mean + noise, x, c)
        excess = sd.square_().sub_(1)
        divergence = (0.5 * (mean.square() + excess) - log_sd).sum() / len(x)
        in_mean, in_log_sd = slope + mean / len(x), slope * noise + excess / len(x)
        self.encoder.backward(torch.cat([in_mean, in_log_sd], 2))
        return {"reconstruction": loss, "divergence": divergence}
