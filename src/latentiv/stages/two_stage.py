"""Second stages that use the first stage's fitted values in place of a control function."""

from dataclasses import replace

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, Context, Sample
from latentiv.stages.bases import Basis
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.joint import joint_covariance
from latentiv.stages.neural import NeuralStage
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.terms import Rows

_COVARIANCE_DRAWS = 16


class PlugIn2SLS(NeuralStage):
    """InfoIV B.4.2: Y on f(Ẑ). It estimates f smoothed over V, which is f only if f is linear."""

    def fit(
        self, z: Array, v: Array, sample: Sample, first_stage: FirstStage, context: Context
    ) -> OutcomeModel:
        return replace(self._regress([(z - v, Scaler.fit(z))], sample, context), plug_in=True)


class Nonlinear2SLS(NeuralStage):
    """Y on the mean of f(Ẑ + Vⱼ) over the control variables, which is consistent for a curved f."""

    def fit(
        self, z: Array, v: Array, sample: Sample, first_stage: FirstStage, context: Context
    ) -> OutcomeModel:
        outcome = self._regress([(z - v, Scaler.fit(z))], sample, context, averaged_over=v)
        # The coefficients are those of a plug-in regression on the averaged basis, and as unsure.
        shares = sample.weights / sample.weights.sum()
        draws = context.rng("2sls").choice(v, _COVARIANCE_DRAWS, p=shares)
        averaged = _Averaged(outcome.effect_basis, draws - draws.mean(0))
        as_plug_in = replace(outcome, effect_basis=averaged, plug_in=True)
        return replace(
            outcome, covariance=joint_covariance(as_plug_in, first_stage, Rows.of(sample, z, v))
        )


class _Averaged(Basis):
    def __init__(self, basis: Basis, shifts: Array) -> None:
        self.basis, self.shifts = basis, shifts

    def __call__(self, points: Array) -> Array:
        equal = np.full(len(self.shifts), 1 / len(self.shifts))
        return self.basis.average(points, self.shifts, equal)
