"""The linear control function, whose effect equals that of two-stage least squares."""

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, Context, Sample, cluster_sums, crossing
from latentiv.linalg import regress, residualise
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
        dim, weights = z.shape[1], sample.weights
        residuals = residualise(sample.y - scaler(z) @ coef[:dim], sample.c, weights)
        stderr = _plain_stderr(residualise(scaler(z - v), sample.c, weights), residuals, sample)
        return OutcomeModel(*bases, coef, penalty=np.zeros(len(coef)), plain_stderr=stderr)


def _plain_stderr(moved: Array, residuals: Array, sample: Sample) -> Array:
    """The robust or clustered errors that other tools print for two-stage least squares."""
    weighted = moved * sample.weights[:, None]
    scores = weighted @ np.linalg.pinv(weighted.T @ moved, hermitian=True) * residuals[:, None]

    def variance(labels: Array | None) -> Array:
        return (cluster_sums(scores, labels) ** 2).sum(0)

    total = variance(sample.clusters)
    if sample.crossed is not None:
        total += variance(sample.crossed) - variance(crossing(*sample.clusterings))
    return np.sqrt(np.where(total < 0, np.nan, total))
