"""The linear first stage: Z = M A + B C + constant + V."""

from functools import cached_property

import numpy as np

from latentiv.core.sample import Array, Sample
from latentiv.linalg import regress
from latentiv.records import record
from latentiv.stages.terms import CONTROLS, INSTRUMENTS, INTERCEPT, LinearPredictor, Points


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
        return self._predictor(Points(c, a))

    def design(self, a: Array, c: Array) -> Array:
        return self._predictor.design(Points(c, a))

    @cached_property
    def _predictor(self) -> LinearPredictor:
        controls = len(self.coef) - self.instruments - 1
        example = Points(np.zeros((1, controls)), np.zeros((1, self.instruments)))
        return LinearPredictor([INSTRUMENTS, CONTROLS, INTERCEPT], self.coef, example)
