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
        scaler, weights = Scaler.fit(z), sample.weights
        within = sample.c_levels.within if sample.c_levels else np.asarray
        if sample.a_levels is not None:  # 2SLS leaves no row out of its own instrument
            exogenous = np.hstack([sample.at_full_scores, sample.c[:, : sample.given_widths[1]]])
            v = residualise(within(z), within(exogenous), weights)
        # V shares Z's scale, so that a V of pure rounding error stays negligible.
        bases = LinearBasis(scaler), LinearBasis(Scaler(np.zeros(z.shape[1]), scaler.scale))
        level = np.average(sample.y, weights=sample.weights)
        coef = regress(design_matrix(*bases, z, v, sample.c), sample.y - level, sample.weights)
        coef[-1] += level
        residuals = residualise(
            within(sample.y - scaler(z) @ coef[: z.shape[1]]), sample.c, weights
        )
        moved = residualise(scaler(z - v), sample.c, weights)
        stderr = standard_errors(plain_covariance(moved, residuals, sample))
        return OutcomeModel(*bases, coef, penalty=np.zeros(len(coef)), plain_stderr=stderr)


def plain_covariance(moved: Array, residuals: Array, sample: Sample) -> Array:
    """The robust or clustered covariance that other tools print for two-stage least squares."""
    weighted = moved * sample.weights[:, None]
    scores = weighted @ np.linalg.pinv(weighted.T @ moved, hermitian=True) * residuals[:, None]

    def variance(labels: Array | None) -> Array:
        sums = cluster_sums(scores, labels)
        return np.asarray(sums.T @ sums)

    total = variance(None if sample.clusters_assumed else sample.clusters)
    if sample.crossed is not None:
        total += variance(sample.crossed) - variance(crossing(*sample.clusterings))
    return total


def standard_errors(covariance: Array) -> Array:
    """NaN where two-way clusters leave a negative variance."""
    variances = np.diag(covariance)
    return np.sqrt(np.where(variances < 0, np.nan, variances))
