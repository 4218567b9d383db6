"""The encoder for a treatment that is observed: the features are the latents."""

import numpy as np
from scipy.linalg import qr

from latentiv.core import limits
from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, Context, Sample
from latentiv.encoders.base import Encoder, Latents, Representation
from latentiv.errors import InputError
from latentiv.linalg import residualise
from latentiv.records import record


@record("identity_encoder")
class IdentityEncoder(Encoder):
    """Returns the features in their own units. A missing value becomes its column's mean."""

    fill: Array

    def encode_block(self, x: Array, c: Array) -> Array:
        flat = x.reshape(len(x), len(self.fill))
        return np.where(np.isnan(flat), self.fill, flat)

    def decode(self, z: Array) -> Array:
        return z


def redundant_columns(sample: Sample) -> list[int]:
    """Features that are constant, or a linear function of other features and the controls."""
    scaled, c = Scaler.fit(sample.x)(sample.x), sample.c
    if sample.c_levels is not None:
        scaled, c = sample.c_levels.within(scaled), sample.c_levels.within(c)
    scaled = residualise(scaled, c, sample.weights)
    triangle, order = qr(scaled, mode="r", pivoting=True)
    rank = int((np.abs(np.diag(triangle)) > 1e-6 * np.sqrt(len(sample))).sum())
    return sorted(order[rank:].tolist())


class Identity:
    """Keeps the features as they are."""

    def fit(self, sample: Sample, context: Context) -> Representation:
        width = sample.features
        if context.latent_dim not in (None, width):
            raise InputError(
                f'encoder="identity" keeps all {width} features, so latent_dim cannot be '
                f"{context.latent_dim}."
            )
        encoder = IdentityEncoder(Scaler.fit(sample.x).mean)
        z = encoder.encode(sample.x, sample.c)
        for position, column in enumerate(z.T, start=1):
            limits.check_range(np.ptp(column), f"Column {position} of X")
        return Representation(encoder, Latents(z, np.ones(len(z), dtype=bool)))
