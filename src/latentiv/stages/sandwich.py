"""The joint covariance of both stages' coefficients, from per-row scores."""

import numpy as np
from scipy.special import expit

from latentiv.core.sample import Array, Sample, chunks, cluster_sums
from latentiv.stages.outcome import OutcomeModel


def _blocks(sample: Sample, width: int) -> list[Array]:
    """Row numbers in blocks of modest size that keep each cluster whole."""
    rows = np.arange(len(sample))
    starts = np.array([block.start for block in chunks(len(sample), width)])
    if sample.clusters is not None:
        rows = np.argsort(sample.clusters, kind="stable")
        ordered = sample.clusters[rows]
        starts = np.unique(np.searchsorted(ordered, ordered[starts]))
    return np.split(rows, starts[1:])


def joint_covariance(outcome: OutcomeModel, z: Array, v: Array, sample: Sample) -> Array:
    """Cov of the outcome coefficients followed by the first stage's, flattened by row.

    The two stages are one system of estimating equations, whose sandwich is robust to unequal
    variances and to clusters. An error in the first stage moves V and so the control function,
    which makes the linear case equal to the robust covariance of 2SLS. A penalty adds the prior's
    share of the posterior variance, which stands for the bias that shrinkage causes.
    """
    weights, exogenous = sample.weights / sample.weights.mean(), sample.exogenous
    width, first_width = len(outcome.coef), exogenous.shape[1] * z.shape[1]
    effect_width = outcome.effect_width(z.shape[1])
    effect_coef, control_coef = np.split(outcome.coef[: -1 - sample.c.shape[1]], [effect_width])
    step = 1e-4 * z.std(0)

    hessian, coupling = np.zeros((width, width)), np.zeros((width, first_width))
    meat = np.zeros((width + first_width,) * 2)
    squared_error = 0.0
    for block in _blocks(sample, width + first_width):
        units = []
        for part in chunks(len(block), width + first_width):
            rows = block[part]
            if outcome.plug_in:
                points = z[rows] - v[rows]
                slope = -outcome.effect_basis.slope(points, effect_coef, step)
            else:
                points = z[rows]
                slope = outcome.control_basis.slope(v[rows], control_coef, step)
            design = outcome.design(points, v[rows], sample.c[rows])
            fitted = design @ outcome.coef
            curvature = weights[rows]
            if outcome.logistic:
                fitted = expit(fitted)
                curvature = curvature * fitted * (1 - fitted)
            residual = sample.y[rows] - fitted
            squared_error += weights[rows] @ residual**2
            root = np.sqrt(curvature)[:, None]
            scaled = design * root
            hessian += scaled.T @ scaled
            coupling += scaled.T @ _outer(exogenous[rows], slope * root)
            scores = np.hstack([design * residual[:, None], _outer(exogenous[rows], v[rows])])
            scores *= weights[rows, None]
            units.append(scores)
        clusters = None if sample.clusters is None else sample.clusters[block]
        sums = cluster_sums(np.concatenate(units), clusters)
        meat += sums.T @ sums

    penalty = outcome.penalty
    if penalty is None:
        penalty = np.append(np.full(width - 1, 1e-2), 0.0)
    noise = 1.0 if outcome.logistic else squared_error / len(sample)
    meat[:width, :width] += np.diag(noise * penalty)
    inverse = np.linalg.pinv(hessian + np.diag(penalty), rcond=1e-14, hermitian=True)
    first_inverse = np.kron(
        np.linalg.pinv(exogenous.T @ (exogenous * weights[:, None]), hermitian=True),
        np.eye(z.shape[1]),
    )
    bread = np.block(
        [
            [inverse, inverse @ coupling @ first_inverse],
            [np.zeros((first_width, width)), first_inverse],
        ]
    )
    return bread @ meat @ bread.T


def _outer(left: Array, right: Array) -> Array:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
