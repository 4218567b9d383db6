"""The default encoder once it is fitted: members that share one coordinate system."""

from dataclasses import replace

import numpy as np

from latentiv.encoders.reduction import ReducedEncoder, Reduction
from latentiv.encoders.straightening import Straightener
from latentiv.encoders.tails import Stretch
from latentiv.networks import Dense
from latentiv.records import record
from latentiv.sample import Array


@record("member")
class Member:
    """A linear map plus a perceptron."""

    linear: Dense
    bend: Dense

    def __call__(self, inputs: Array) -> Array:
        return self.linear(inputs) + self.bend(inputs)

    def then(
        self, matrix: Array, added: Array | float = 0.0, offset: Array | float = 0.0
    ) -> "Member":
        """The member whose output is `self(x) @ matrix + x @ added + offset`."""
        linear, bend = (
            replace(
                dense,
                weights=[*dense.weights[:-1], dense.weights[-1] @ matrix],
                biases=[*dense.biases[:-1], dense.biases[-1] @ matrix],
            )
            for dense in (self.linear, self.bend)
        )
        shifted = replace(
            linear, weights=[linear.weights[0] + added], biases=[linear.biases[0] + offset]
        )
        return Member(shifted, bend)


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
