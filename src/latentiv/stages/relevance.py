"""The directions of the latents, from the one that the instruments move most to the least."""

from typing import NamedTuple

import numpy as np

from latentiv.core.sample import Array, Sample
from latentiv.linalg import gram, residualise, whitener


class Canonical(NamedTuple):
    """Given the controls, `z @ axes` has unit covariance, and `correlations` with A.

    `gradient` is that of those correlations in the first stage's coefficients of the instruments.
    """

    axes: Array
    correlations: Array
    gradient: Array

    @classmethod
    def of(cls, z: Array, sample: Sample) -> Canonical:
        weights = sample.weights
        free, a = (residualise(values, sample.c, weights) for values in (z, sample.a))
        scale, of_a = free.std(0), gram(a, a, weights)
        white = whitener(gram(free / scale, free / scale, weights)) / scale[:, None]
        white_a = whitener(of_a)
        moments = gram(free @ white, a, weights) @ white_a
        to_z, correlations, to_a = np.linalg.svd(moments, full_matrices=False)
        return cls(white @ to_z, correlations.clip(1e-12, 1), of_a @ white_a @ to_a.T)
