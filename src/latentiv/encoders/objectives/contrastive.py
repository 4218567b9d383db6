"""InfoIV's two contrastive losses. Latents are (1, rows, latents)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, logsigmoid

from latentiv.encoders.objectives.reconstruction import Decoder
from latentiv.nn.loop import Loss
from latentiv.nn.network import Network
from latentiv.nn.trainer import Trainer


class BilinearHead(nn.Module):
    """InfoNCE (A.3.2): the cross-entropy of picking a row's own instruments by z' W a."""

    def __init__(self, trainer: Trainer, latents: int, instruments: int) -> None:
        super().__init__()
        # Its bias adds the same to every candidate's score, and so changes nothing.
        self.keys = trainer.network(instruments, latents, hidden=())

    def forward(self, z: Tensor, a: Tensor) -> Tensor:
        logits = z.bmm(self.keys(a).mT).squeeze(0)
        return cross_entropy(logits, torch.arange(len(a), device=a.device))


class LogisticHead(nn.Module):
    """A.3.1: tells true pairs from shuffled ones by the logit Σᵢ ψᵢ(zᵢ, a)."""

    def __init__(
        self, trainer: Trainer, latents: int, instruments: int, hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.psi = trainer.network(1 + instruments, 1, "tanh", hidden, copies=latents)

    def forward(self, z: Tensor, a: Tensor) -> Tensor:
        # Batches are in random order, so a neighbour's instruments are an independent draw.
        candidates = torch.cat([a, a.roll(1, 0)]).expand(z.shape[2], -1, -1)
        coordinates = torch.cat([z, z], 1).permute(2, 1, 0)
        true, shuffled = self.psi(torch.cat([coordinates, candidates], 2)).sum(0).chunk(2)
        return -(logsigmoid(true) + logsigmoid(-shuffled)).mean()


class Contrastive(nn.Module):
    """A head's loss, plus `weight` times the squared error of a decoder if there is one."""

    def __init__(
        self, head: nn.Module, encoder: Network, decoder: Decoder | None, weight: float
    ) -> None:
        super().__init__()
        self.head, self.encoder, self.decoder, self.weight = head, encoder, decoder, weight

    def forward(self, x: Tensor, a: Tensor, c: Tensor) -> Loss:
        z = self.encoder(x)
        contrastive = self.head(z, a)
        if self.decoder is None:
            return Loss(contrastive, {"contrastive": contrastive})
        error = self.decoder(z, x, c).sum()
        terms = {"contrastive": contrastive, "reconstruction": error}
        return Loss(contrastive + self.weight * error, terms)
