"""Links: how a sum of terms, the index, becomes the outcome's mean."""

import numpy as np
from scipy.special import expit, logit

from latentiv.core.sample import Array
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

    def variance(self, index: Array) -> Array:
        """The derivative, kept from zero so that a row predicted with certainty can be scaled."""
        return np.maximum(self.derivative(index), _LEAST_VARIANCE)

    def loss(self, y: Array, index: Array) -> Array:
        """Minus the log likelihood, up to terms in y alone."""
        raise NotImplementedError

    def working_response(self, y: Array, index: Array) -> tuple[Array, Array]:
        """The target and the weights with which least squares takes a Newton step."""
        variance = self.variance(index)
        return index + (y - self.mean(index)) / variance, variance


_LEAST_VARIANCE = 1e-8
_LARGEST_INDEX = 100.0  # whose exponential can still be squared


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


@record("linear_count_link")
class LinearCountLink(IdentityLink):
    limits = (0.0, np.inf)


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

    def loss(self, y: Array, index: Array) -> Array:
        return np.logaddexp(0, index) - y * index


@record("log_link")
class LogLink(Link):
    """Quasi-Poisson: the dispersion is estimated, and the sandwich allows for any variance."""

    limits = (0.0, np.inf)
    index_sd = 2.0  # as the logit's, which it equals for rare events

    def mean(self, index: Array) -> Array:
        return np.exp(np.minimum(index, _LARGEST_INDEX))

    def index(self, mean: Array) -> Array:
        return np.log(np.maximum(mean, 1e-6))

    def derivative(self, index: Array) -> Array:
        return self.mean(index)

    def loss(self, y: Array, index: Array) -> Array:
        return self.mean(index) - y * np.minimum(index, _LARGEST_INDEX)


IDENTITY, LOGIT, LOG = IdentityLink(), LogitLink(), LogLink()
# The identity, within the range that each kind of outcome has.
LINEAR: dict[str | None, Link] = {
    "binary": LinearProbabilityLink(),
    "count": LinearCountLink(),
    "continuous": IDENTITY,
}
