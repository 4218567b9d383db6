"""The linear first stage: Z = M A + B C + constant + V."""

import numpy as np

from latentiv.core.sample import Array, Sample
from latentiv.linalg import regress
from latentiv.records import record


@record("first_stage")
class FirstStage:
    """`coef` has a row for each instrument, each control and the constant; a column per latent."""

    coef: Array
    instruments: int

    @classmethod
    def fit(cls, z: Array, sample: Sample) -> "FirstStage":
        mean = np.average(z, 0, sample.weights)
        coef = regress(sample.exogenous, z - mean, sample.weights)
        coef[-1] += mean
        return cls(coef, sample.a.shape[1])

    @property
    def loadings(self) -> Array:
        """M transposed: how each instrument moves each latent."""
        return self.coef[: self.instruments]

    def mean(self, a: Array, c: Array) -> Array:
        """E[Z | A=a, C=c]."""
        return np.column_stack([a, c]) @ self.coef[:-1] + self.coef[-1]
