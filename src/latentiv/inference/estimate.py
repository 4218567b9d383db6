"""A prediction with its uncertainty."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, fdtri, logit, stdtr

from latentiv.core.sample import Array
from latentiv.errors import InputError
from latentiv.inference.weak_instruments import RatioErrors

_MOST_STRETCH = 5.0
_MOST_FREEDOM = 1e7  # where t is the normal law to seven digits


@dataclass(frozen=True)
class Estimate:
    """Values and standard errors. `limits` is the range that the truth cannot leave.

    Intervals are cut off there, unless they are formed on a `curved_scale`: the logit's, or the
    log's if there is no upper limit. `ratio` makes them robust to weak instruments. `distance` is
    that of the features from the training rows', where the answers read some. If only the share
    `passing` of such samples is answered, all misses may fall among those, and so must be rarer.
    """

    value: Array
    stderr: Array
    limits: tuple[float, float] | None = None
    degrees_of_freedom: Array | float = np.inf
    curved_scale: bool = False
    ratio: RatioErrors | None = None
    distance: Array | None = None
    passing: float = 1.0

    def interval(self, level: float = 0.95, dimensions: int = 1) -> tuple[Array, Array]:
        """With more `dimensions`, Scheffé's, which holds at once for all answers that span them."""
        check_level(level)
        level = 1 - (1 - level) * self.passing
        freedom = np.minimum(self.degrees_of_freedom, _MOST_FREEDOM) * np.ones(len(self.value))
        distinct, place = np.unique(_rounded(freedom), return_inverse=True)
        quantile = np.sqrt(dimensions * fdtri(dimensions, distinct, level))[place]
        below = above = self.stderr * quantile
        if self.ratio is not None:
            below, above = self.ratio.margins(quantile, level)
        low, high = self.limits or (-np.inf, np.inf)
        if not self.curved_scale or not np.isfinite(low):
            return np.maximum(self.value - below, low), np.minimum(self.value + above, high)
        # At a limit the link has no scale, and would stretch any margin to the other limit.
        lower = np.clip(self._moved(-below), self.value - _MOST_STRETCH * below, self.value)
        return lower, np.clip(self._moved(above), self.value, self.value + _MOST_STRETCH * above)

    def p_value(self) -> Array:
        """Of each answer's being zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            score = np.abs(self.value / self.stderr)
            if self.ratio is not None:
                score = self.ratio.score(-self.value)
        tail = 2 * stdtr(np.minimum(self.degrees_of_freedom, _MOST_FREEDOM), -score)
        return np.minimum(tail / self.passing, 1.0)

    def _moved(self, margin: Array) -> Array:
        assert self.limits is not None
        low, high = self.limits
        if np.isinf(high):
            size = np.maximum(self.value - low, 1e-12)
            with np.errstate(over="ignore"):
                return low + size * np.exp(margin / size)
        span = high - low
        share = np.clip((self.value - low) / span, 1e-12, 1 - 1e-12)
        return low + span * expit(logit(share) + margin / (span * share * (1 - share)))


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95; got {level}.")


def _rounded(freedom: Array) -> Array:
    """To three digits, so that a million answers share a few hundred quantiles."""
    mantissa, exponent = np.frexp(freedom)
    return np.ldexp(np.round(mantissa * 1024) / 1024, exponent)
