"""What the papers' encoders share: a perceptron on scaled features, and rows held out from it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from latentiv.core.layers import Dense, Scaler
from latentiv.core.sample import Array, Context, Sample, chunks
from latentiv.encoders.base import Encoder, Latents, Representation
from latentiv.encoders.linear import linear_start
from latentiv.nn.settings import Training
from latentiv.records import record

if TYPE_CHECKING:
    from latentiv.nn.trainer import Trainer


@record("network_encoder")
class NetworkEncoder(Encoder):
    scaler: Scaler
    network: Dense

    def encode_block(self, x: Array, c: Array) -> Array:
        return self.network(self.scaler(x))


@dataclass(frozen=True)
class Task:
    """One encoder to train. `x` (scaled), `a`, `c` and `weights` hold its training rows only."""

    sample: Sample
    unseen: Array
    latent_dim: int
    trainer: Trainer
    scaler: Scaler
    x: Array
    a: Array
    c: Array
    weights: Array

    @property
    def widths(self) -> tuple[int, int, int]:
        """The numbers of features, latents and controls."""
        return self.x.shape[1], self.latent_dim, self.c.shape[1]

    def finish(self, network: Dense, curves: dict[str, Array], copy: int = 0) -> Representation:
        encoder = NetworkEncoder(self.scaler, network)
        latents = Latents(encoder.encode(self.sample.x, self.sample.c), self.unseen)
        return Representation(encoder, latents, {k: v[:, copy].tolist() for k, v in curves.items()})


class NeuralEncoder(Training):
    """`holdout` is the fraction of rows, or of clusters, kept from training for the diagnostics."""

    holdout: float = Field(0.2, ge=0, le=0.5)

    def _task(self, sample: Sample, context: Context) -> Task:
        from latentiv.nn.trainer import Trainer

        ranks = sample.folds(len(sample), context.rng("holdout"))
        unseen = ranks < min(self.holdout * (ranks.max() + 1), ranks.max())
        rows = np.flatnonzero(~unseen)
        scaler = Scaler.fit(sample.x)
        x = np.empty((len(rows), len(scaler.mean)), np.float32)
        for block in chunks(*x.shape):
            x[block] = scaler(sample.x[rows[block]])
        trainer = Trainer(self, context, "encoder", x.shape[1])
        latent_dim = context.latent_dim or linear_start(sample, context).latent_dim
        a, c, weights = sample.a[rows], sample.c[rows], sample.weights[rows]
        return Task(sample, unseen, latent_dim, trainer, scaler, x, a, c, weights)
