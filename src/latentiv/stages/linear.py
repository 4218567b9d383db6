"""The linear control function, whose effect equals that of two-stage least squares."""

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, Context, Sample
from latentiv.linalg import regress
from latentiv.stages.bases import LinearBasis
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel, design_matrix


class LinearStage:
    """Least squares of Y on Z, V and the controls; a linear probability model if Y is binary."""

    def fit(
        self, z: Array, v: Array, sample: Sample, first_stage: FirstStage, context: Context
    ) -> OutcomeModel:
        scaler = Scaler.fit(z)
        # V shares Z's scale, so that a V of pure rounding error stays negligible.
        bases = LinearBasis(scaler), LinearBasis(Scaler(np.zeros(z.shape[1]), scaler.scale))
        level = np.average(sample.y, weights=sample.weights)
        coef = regress(design_matrix(*bases, z, v, sample.c), sample.y - level, sample.weights)
        coef[-1] += level
        return OutcomeModel(*bases, coef, penalty=np.zeros(len(coef)))
