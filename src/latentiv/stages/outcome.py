"""The additive outcome model that every second stage returns: f(z) + h(v) + controls."""

from typing import Protocol, runtime_checkable

import numpy as np

from latentiv.core.sample import Array, Context, Sample
from latentiv.records import record
from latentiv.stages.bases import Basis
from latentiv.stages.first_stage import FirstStage


def design_matrix(effect_basis: Basis, control_basis: Basis, z: Array, v: Array, c: Array) -> Array:
    """The columns that an outcome model's coefficients multiply."""
    return np.column_stack([effect_basis(z), control_basis(v), c, np.ones(len(z))])


@record("outcome_model")
class OutcomeModel:
    """E[Y | z, v, c] is `design(z, v, c) @ coef`, or its logistic function.

    `coef` runs over the effect basis, the control basis, the controls and a constant. `penalty`
    is the prior precision of each coefficient over the noise precision, with weights that average
    one; None stands for a weak ridge. `plug_in` marks a stage that regressed Y on the bases at
    the first stage's fitted values. `covariance` covers `coef` followed by the first stage's
    coefficients; left at None, `steps.fit_second_stage` computes it from all rows.
    """

    effect_basis: Basis
    control_basis: Basis
    coef: Array
    penalty: Array | None = None
    logistic: bool = False
    plug_in: bool = False
    losses: list[float] | None = None
    covariance: Array | None = None

    def design(self, z: Array, v: Array, c: Array) -> Array:
        return design_matrix(self.effect_basis, self.control_basis, z, v, c)

    def effect_width(self, latent_dim: int) -> int:
        """How many of the coefficients belong to f."""
        return self.effect_basis(np.zeros((1, latent_dim))).shape[1]


@runtime_checkable
class SecondStageMethod(Protocol):
    def fit(
        self, z: Array, v: Array, sample: Sample, first_stage: FirstStage, context: Context
    ) -> OutcomeModel: ...
