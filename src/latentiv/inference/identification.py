"""Whether the instruments move the latents at all."""

import numpy as np
from scipy.special import chdtrc

from latentiv.encoders.base import Latents
from latentiv.errors import NotIdentifiedError
from latentiv.linalg import canonical, residualise
from latentiv.sample import Sample


def require_movement(latents: Latents, sample: Sample) -> None:
    """Raise unless held-out latents correlate with the instruments, given the controls."""
    rows = latents.unseen if latents.unseen.any() else slice(None)
    weights = sample.weights[rows]
    z, a = (residualise(v[rows], sample.c[rows], weights) for v in (latents.z, sample.a))
    correlations, _ = canonical(z, a, weights)
    if chdtrc(z.shape[1] * a.shape[1], len(z) * (correlations**2).sum()) > 0.01:
        raise NotIdentifiedError("The instruments do not move the features.")
