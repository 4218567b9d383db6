"""The default second stage: the IV moments, and a control function where the data allow one."""

import numpy as np

from latentiv.core.sample import Array, Context, Sample
from latentiv.linalg import canonical, residualise
from latentiv.stages.control_function import fit_control_function
from latentiv.stages.first_stage import FirstStage, expanded
from latentiv.stages.independence import is_independent
from latentiv.stages.iv_moments import fit_iv_moments, misfit
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.selection.choices import is_observed, second_stage_terms
from latentiv.stages.terms import Rows

_ENCODER_MISFIT = 0.02  # of the outcome's variance, which an encoder's error may cause
_WEAK_F = 10.0  # below it, spare instruments pull a control function towards least squares


class AutoStage:
    """A control function is 2SLS with more instruments (Guo and Small 2016): functions of V.

    They sharpen the answer and trace a curved effect, but hold only if V is independent of the
    instruments and controls. So they are used where that survives a test, where they add something,
    and where the result still meets the IV moments.
    """

    def fit(
        self, z: Array, v: Array, sample: Sample, first_stage: FirstStage, context: Context
    ) -> OutcomeModel:
        rows, observed = Rows.of(sample, z, v).within(), is_observed(z, sample)
        independent = _may_use_control_function(rows, first_stage, observed)
        chosen = second_stage_terms(rows, first_stage, context, observed, independent)
        if not independent:
            return fit_iv_moments(rows, first_stage, chosen, may_curve=True)
        outcome = fit_control_function(rows, first_stage, chosen, context)
        if outcome is None:
            return fit_iv_moments(rows, first_stage, chosen, may_curve=False)
        if not outcome.link.is_linear:
            return outcome
        if (missed := misfit(outcome, rows)) > (0.0 if observed else _ENCODER_MISFIT):
            # The confounder may act differently at different A, which only the outcome shows.
            chosen = second_stage_terms(rows, first_stage, context, observed, independent=False)
            plain = fit_iv_moments(rows, first_stage, chosen, may_curve=True)
            return plain if misfit(plain, rows) < missed / 2 else outcome
        return outcome


def _may_use_control_function(rows: Rows, first_stage: FirstStage, observed: bool) -> bool:
    sample = expanded(rows.sample, first_stage.chosen)
    z, a = (residualise(values, sample.c, sample.weights) for values in (rows.z, sample.a))
    r_squared, count = canonical(z / z.std(0), a, sample.weights)[0] ** 2, a.shape[1]
    f = r_squared / np.maximum(1 - r_squared, 1e-12) * (len(rows) - count) / count
    if f[0] < _WEAK_F and count > z.shape[1] + 1:
        return False
    # A learned latent that is hardly moved is mostly the encoder's error. That looks like
    # dependence, and the moments alone would give it any slope at all.
    return (f[-1] < _WEAK_F <= f[0] and not observed) or is_independent(
        rows, first_stage.chosen, observed
    )
