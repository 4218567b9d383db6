"""A prediction with its uncertainty."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from latentiv.core.sample import Array
from latentiv.errors import InputError

_MOST_STRETCH = 5.0


@dataclass(frozen=True)
class Estimate:
    """Values and standard errors. `limits` is the range that the truth cannot leave.

    Intervals are cut off there, unless they are formed on the logit scale.
    """

    value: Array
    stderr: Array
    limits: tuple[float, float] | None = None
    degrees_of_freedom: float = np.inf
    logit_scale: bool = False

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.95; got {level}.")
        tail, freedom = (1 + level) / 2, self.degrees_of_freedom
        margin = self.stderr * (stdtrit(freedom, tail) if np.isfinite(freedom) else ndtri(tail))
        low, high = self.limits or (-np.inf, np.inf)
        if not self.logit_scale:
            return np.maximum(self.value - margin, low), np.minimum(self.value + margin, high)
        span = high - low
        share = np.clip((self.value - low) / span, 1e-12, 1 - 1e-12)
        centre, logits = logit(share), margin / (span * share * (1 - share))
        lower, upper = low + span * expit(centre - logits), low + span * expit(centre + logits)
        # At a limit the logit has no scale, and would stretch any margin to the other limit.
        reach = _MOST_STRETCH * margin
        return np.maximum(lower, self.value - reach), np.minimum(upper, self.value + reach)
