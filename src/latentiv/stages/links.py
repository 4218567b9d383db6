"""Links: how a sum of terms, the index, becomes the outcome's mean."""

import numpy as np
from scipy.special import expit, logit

from latentiv.core.sample import Array, Sample
from latentiv.records import record


class Link:
    """A canonical link, for which the mean's derivative is also the outcome's variance.

    `limits` is the range of the mean. `dispersion` is the noise variance of the working response,
    and `index_sd` the size of a large change of the index, where the link fixes them.
    """

    is_linear = False
    limits: tuple[float, float] | None = None
    dispersion: float | None = None
    index_sd: float | None = None

    def mean(self, index: Array) -> Array:
        raise NotImplementedError

    def index(self, mean: Array) -> Array:
        raise NotImplementedError

    def derivative(self, index: Array) -> Array:
        raise NotImplementedError

    def working_response(self, y: Array, index: Array) -> tuple[Array, Array]:
        """The target and the weights with which least squares takes a Newton step."""
        derivative = np.maximum(self.derivative(index), _LEAST_DERIVATIVE)
        return index + (y - self.mean(index)) / derivative, derivative


_LEAST_DERIVATIVE = 1e-3  # keeps a row that is predicted with certainty from an endless target


@record("identity_link")
class IdentityLink(Link):
    is_linear = True

    def mean(self, index: Array) -> Array:
        return index

    def index(self, mean: Array) -> Array:
        return mean

    def derivative(self, index: Array) -> Array:
        return np.ones_like(index)


@record("linear_probability_link")
class LinearProbabilityLink(IdentityLink):
    """For a binary outcome where the IV moments, which are additive, are all there is to go by."""

    limits = (0.0, 1.0)


@record("logit_link")
class LogitLink(Link):
    limits = (0.0, 1.0)
    dispersion = 1.0
    index_sd = 2.0  # about that of the logistic law

    def mean(self, index: Array) -> Array:
        return expit(index)

    def index(self, mean: Array) -> Array:
        return logit(np.clip(mean, 1e-6, 1 - 1e-6))

    def derivative(self, index: Array) -> Array:
        return expit(index) * expit(-index)


IDENTITY, LOGIT = IdentityLink(), LogitLink()


def link_for(sample: Sample) -> Link:
    return LOGIT if sample.binary else IDENTITY
