"""The regressions that a referee would run on an observed treatment, with their usual errors."""

import numpy as np

from latentiv.core.sample import Array, Sample
from latentiv.linalg import regress, residualise, side_by_side
from latentiv.records import record
from latentiv.stages.linear import plain_covariance


@record("regression")
class Regression:
    coef: Array
    covariance: Array


@record("classic")
class Classic:
    """All are linear in the controls. `reduced_form` is in the instruments' own columns."""

    least_squares: Regression
    two_stage: Regression
    reduced_form: Regression

    @classmethod
    def of(cls, sample: Sample, z: Array) -> Classic:
        (instruments, controls), weights = sample.given_widths, sample.weights
        values = side_by_side(sample.y[:, None], z, sample.at_full_scores, sample.c[:, :controls])
        values = values - np.average(values, 0, weights)
        values = values if sample.c_levels is None else sample.c_levels.within(values)
        values, c = np.hsplit(values, [values.shape[1] - controls])
        y, z, a = np.hsplit(
            residualise(values, c, weights) if controls else values, [1, 1 + z.shape[1]]
        )

        def fit(regressors: Array, moved: Array) -> Regression:
            scale = moved.std(0) + 1e-300
            coef = regress(moved / scale, y[:, 0], weights) / scale
            covariance = plain_covariance(moved / scale, y[:, 0] - regressors @ coef, sample)
            return Regression(coef, covariance / np.outer(scale, scale))

        reduced = fit(a, a)
        own = slice(instruments)
        reduced = Regression(reduced.coef[own], reduced.covariance[own, own])
        return cls(fit(z, z), fit(z, a @ regress(a, z, weights)), reduced)
