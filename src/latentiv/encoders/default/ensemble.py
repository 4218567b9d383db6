"""The default encoder once it is fitted: members that share one coordinate system."""

from collections.abc import Callable, Sequence

import numpy as np

from latentiv.core.sample import Array
from latentiv.encoders.default.straightening import Straightener
from latentiv.encoders.default.tails import Stretch
from latentiv.encoders.preprocessing.reduction import ReducedEncoder, Reduction
from latentiv.records import record


@record("ensemble_encoder")
class EnsembleEncoder(ReducedEncoder):
    """Every member's latents pass through the same `corrections`, in order."""

    reduction: Reduction
    networks: Sequence[Callable[[Array], Array]]
    corrections: list[Straightener | Stretch]

    def from_reduced(self, reduced: Array, c: Array) -> Array:
        inputs = np.hstack([reduced, c]) if self.uses_controls else reduced
        z = np.stack([network(inputs) for network in self.networks])
        for correction in self.corrections:
            z = correction(z)
        return z
