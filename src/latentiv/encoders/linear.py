"""Canonical correlation analysis: the linear directions of X that the instruments move most."""

import numpy as np

from latentiv.encoders.base import Encoder, Latents, Representation
from latentiv.linalg import canonical, residualise
from latentiv.networks import Scaler
from latentiv.records import record
from latentiv.sample import Array, Context, Sample


@record("linear_encoder")
class LinearEncoder(Encoder):
    scaler: Scaler
    directions: Array

    def encode_block(self, x: Array, c: Array) -> Array:
        return self.scaler(x) @ self.directions


class Linear:
    """Canonical correlation analysis of the features and the instruments, given the controls."""

    def fit(self, sample: Sample, context: Context) -> Representation:
        scaler = Scaler.fit(sample.x)
        x, a = (residualise(v, sample.c, sample.weights) for v in (scaler(sample.x), sample.a))
        correlations, directions = canonical(x, a, sample.weights)
        encoder = LinearEncoder(scaler, directions[:, : context.latent_dim or len(correlations)])
        z = encoder.encode(sample.x, sample.c)
        return Representation(encoder, Latents(z, np.ones(len(z), dtype=bool)))
