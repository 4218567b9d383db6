"""Rep4Ex's autoencoder losses. Latents are (copies, rows, latents)."""

import torch
from torch import Tensor, nn

from latentiv.core.sample import Array
from latentiv.nn.loop import Loss
from latentiv.nn.network import tensor
from latentiv.nn.trainer import Trainer

_RIDGE = 1e-3  # a batch may lack a rare level, whose column is then constant


def squared_error(fitted: Tensor, target: Tensor) -> Tensor:
    """The mean of ‖fitted − target‖² over the rows, for each copy."""
    return (fitted - target).square().sum((1, 2)) / len(target)


def moment_restriction(z: Tensor, exogenous: Tensor, bandwidth: float) -> Tensor:
    """Equation 20: the mean of rᵢ' k(aᵢ, aⱼ) rⱼ, where r is the residual of z on a in the batch."""
    a = exogenous - exogenous.mean(0)
    gram = a.T @ a + _RIDGE * torch.eye(a.shape[1]).to(a)
    centred = z - z.mean(1, keepdim=True)
    residual = centred.mT - centred.mT @ a @ torch.linalg.solve_ex(gram, a.T).result
    kernel = torch.exp(torch.cdist(a, a).square() / (-2 * bandwidth**2))
    return (residual @ kernel * residual).sum((1, 2)) / len(a) ** 2


class Decoder(nn.Module):
    """Rebuilds the features from latents and controls, so that no latent is spent on a control."""

    def __init__(
        self, trainer: Trainer, features: int, latents: int, controls: int, copies: int = 1
    ) -> None:
        super().__init__()
        self.network = trainer.network(latents + controls, features, copies=copies, same_start=True)

    def forward(self, z: Tensor, x: Tensor, c: Tensor) -> Tensor:
        """Each copy's squared error."""
        return squared_error(self.network(torch.cat([z, c.expand(len(z), -1, -1)], 2)), x)


class Reconstruction(nn.Module):
    """The squared error of plain autoencoders."""

    def __init__(
        self, trainer: Trainer, features: int, latents: int, controls: int, copies: int = 1
    ) -> None:
        super().__init__()
        self.encoder = trainer.network(features, latents, copies=copies, same_start=True)
        self.decoder = Decoder(trainer, features, latents, controls, copies)

    def forward(self, x: Tensor, c: Tensor) -> Loss:
        error = self.decoder(self.encoder(x), x, c)
        return Loss(error.sum(), {"reconstruction": error})


class PenalisedReconstruction(nn.Module):
    """Equation 21, with one copy of the autoencoder for each penalty."""

    def __init__(self, autoencoder: Reconstruction, penalties: Array, bandwidth: float) -> None:
        super().__init__()
        self.encoder, self.decoder = autoencoder.encoder, autoencoder.decoder
        self.penalties, self.bandwidth = nn.Buffer(tensor(penalties)), bandwidth

    def forward(self, x: Tensor, c: Tensor, exogenous: Tensor) -> Loss:
        z = self.encoder(x)
        error, moment = self.decoder(z, x, c), moment_restriction(z, exogenous, self.bandwidth)
        total = (error + self.penalties * moment).sum()
        return Loss(total, {"reconstruction": error, "moment": moment})


class OracleStart(nn.Module):
    """B.1: trains an autoencoder's two halves apart, to and from the true latents."""

    def __init__(self, autoencoder: Reconstruction) -> None:
        super().__init__()
        self.encoder, self.decoder = autoencoder.encoder, autoencoder.decoder

    def forward(self, x: Tensor, c: Tensor, true_z: Tensor) -> Loss:
        z = self.encoder(x)
        encoding, decoding = squared_error(z, true_z), self.decoder(true_z.expand_as(z), x, c)
        return Loss((encoding + decoding).sum(), {"latents": encoding, "reconstruction": decoding})


class Variational(nn.Module):
    """Squared error plus the divergence of a diagonal Gaussian posterior from a standard prior.

    The encoder's outputs are the means followed by the log standard deviations.
    """

    def __init__(self, trainer: Trainer, features: int, latents: int, controls: int) -> None:
        super().__init__()
        self.encoder = trainer.network(features, 2 * latents)
        self.decoder = Decoder(trainer, features, latents, controls)
        self.generator = trainer.generator()

    def forward(self, x: Tensor, c: Tensor) -> Loss:
        mean, log_sd = self.encoder(x).chunk(2, 2)
        sd = log_sd.exp()
        noise = torch.empty_like(sd).normal_(generator=self.generator)
        error = self.decoder(mean + sd * noise, x, c).sum()
        divergence = ((mean.square() + sd.square() - 1) / 2 - log_sd).sum() / len(x)
        return Loss(error + divergence, {"reconstruction": error, "divergence": divergence})
