"""A prediction with its uncertainty."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from latentiv.core.sample import Array
from latentiv.errors import InputError


@dataclass(frozen=True)
class Estimate:
    """Values and standard errors. `limits` is the range that the truth cannot leave."""

    value: Array
    stderr: Array
    limits: tuple[float, float] | None = None
    degrees_of_freedom: float = np.inf

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.95; got {level}.")
        tail, freedom = (1 + level) / 2, self.degrees_of_freedom
        margin = self.stderr * (stdtrit(freedom, tail) if np.isfinite(freedom) else ndtri(tail))
        if self.limits is None:
            return self.value - margin, self.value + margin
        # On the logit scale the bounds stay inside the limits without being cut off.
        low, span = self.limits[0], self.limits[1] - self.limits[0]
        share = np.clip((self.value - low) / span, 1e-12, 1 - 1e-12)
        centre, margin = logit(share), margin / (span * share * (1 - share))
        return low + span * expit(centre - margin), low + span * expit(centre + margin)
