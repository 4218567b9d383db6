"""InfoIV's two contrastive losses, each with its gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus

from latentiv.encoders.objectives.reconstruction import Decoder
from latentiv.nn.loop import Trainer
from latentiv.nn.network import Network


class BilinearHead:
    """InfoNCE (A.3.2): the cross-entropy of picking a row's own instruments by z' W a."""

    def __init__(self, trainer: Trainer, latents: int, instruments: int) -> None:
        # Its bias adds the same to every candidate's score, and so changes nothing.
        self.network = trainer.network(instruments, latents, hidden=())

    def step(self, z: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and its slope in z."""
        keys = self.network.forward(a)
        log_shares = torch.bmm(z, keys.mT).log_softmax(2)
        loss = -log_shares.diagonal(0, 1, 2).mean()
        slope = log_shares.exp_()
        slope.diagonal(0, 1, 2).sub_(1)
        slope /= len(a)
        self.network.backward(torch.bmm(slope.mT, z))
        return loss, torch.bmm(slope, keys)


class LogisticHead:
    """A.3.1: tells true pairs from shuffled ones by the logit Σᵢ ψᵢ(zᵢ, a)."""

    def __init__(
        self, trainer: Trainer, latents: int, instruments: int, hidden: Sequence[int]
    ) -> None:
        self.network = trainer.network(1 + instruments, 1, "tanh", hidden, copies=latents)

    def step(self, z: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and its slope in z."""
        rows, latents = z.shape[1:]
        # Batches are in random order, so a neighbour's instruments are an independent draw.
        both = torch.cat([a, a.roll(1, 0)]).expand(latents, -1, -1)
        pairs = torch.cat([torch.cat([z, z], 1).permute(2, 1, 0), both], 2)
        mistake = self.network.forward(pairs).sum(0)
        mistake[:rows].neg_()
        loss = softplus(mistake).sum() / rows
        slope = mistake.sigmoid_().div_(rows)
        slope[:rows].neg_()
        in_pairs = self.network.to_inputs(self.network.backward(slope.repeat(latents, 1, 1)))
        return loss, (in_pairs[:, :rows, :1] + in_pairs[:, rows:, :1]).permute(2, 1, 0).contiguous()


class Contrastive:
    """A head's loss, plus `reconstruction` times the squared error of a decoder."""

    def __init__(
        self,
        trainer: Trainer,
        head: BilinearHead | LogisticHead,
        latents: int,
        reconstruction: float,
        x: Tensor,
        a: Tensor,
        c: Tensor,
    ) -> None:
        self.encoder, self.head = trainer.network(x.shape[1], latents), head
        self.networks: list[Network] = [self.encoder, head.network]
        self.columns = [x, a]
        self.decoder = None
        if reconstruction:
            self.decoder = Decoder(trainer, latents, c.shape[1], x.shape[1], weight=reconstruction)
            self.networks.append(self.decoder.network)
            self.columns.append(c)

    def step(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        z = self.encoder.forward(batch[0])
        loss, slope = self.head.step(z, batch[1])
        terms = {"contrastive": loss}
        if self.decoder:
            terms["reconstruction"], from_decoder = self.decoder.step(z, batch[0], batch[2])
            slope += from_decoder
        self.encoder.backward(slope)
        return terms
