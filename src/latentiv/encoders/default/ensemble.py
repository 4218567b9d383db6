"""The default encoder once it is fitted: members that share one coordinate system."""

from dataclasses import replace

import numpy as np

from latentiv.core.layers import Dense
from latentiv.core.sample import Array
from latentiv.encoders.default.straightening import Straightener
from latentiv.encoders.default.tails import Stretch
from latentiv.encoders.preprocessing.reduction import ReducedEncoder, Reduction
from latentiv.records import record


@record("member")
class Member:
    """A linear map plus a perceptron."""

    linear: Dense
    residual: Dense

    def __call__(self, inputs: Array) -> Array:
        return self.linear(inputs) + self.residual(inputs)

    def then(
        self, matrix: Array, added: Array | float = 0.0, offset: Array | float = 0.0
    ) -> Member:
        """The member whose output is `self(x) @ matrix + x @ added + offset`."""
        linear, residual = (
            replace(
                dense,
                weights=[*dense.weights[:-1], dense.weights[-1] @ matrix],
                biases=[*dense.biases[:-1], dense.biases[-1] @ matrix],
            )
            for dense in (self.linear, self.residual)
        )
        shifted = replace(
            linear, weights=[linear.weights[0] + added], biases=[linear.biases[0] + offset]
        )
        return Member(shifted, residual)


@record("ensemble_encoder")
class EnsembleEncoder(ReducedEncoder):
    """Every member's latents pass through the same `corrections`, in order."""

    reduction: Reduction
    networks: list[Member]
    corrections: list[Straightener | Stretch]

    def from_reduced(self, reduced: Array, c: Array) -> Array:
        inputs = np.hstack([reduced, c]) if self.uses_controls else reduced
        z = np.stack([network(inputs) for network in self.networks])
        for correction in self.corrections:
            z = correction(z)
        return z
