"""The covariance of coefficients that solve estimating equations, from per-row scores."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from latentiv.core.sample import Array, Sample, chunks, cluster_sums
from latentiv.stages.bases import difference_step
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.terms import Rows, products

# Up to here a cluster is a large part of the data, and the plain sandwich is too small.
_FEW_CLUSTERS = 100
_JACKKNIFE_WORK = 2e9  # clusters times the cube of the coefficients: a few seconds
_LEFT_OUT = 1 - 1e-6  # of a cluster, so that a coefficient that it alone decides stays defined


class Equations(NamedTuple):
    """Some rows' weighted scores, and the sum of minus their derivatives in the coefficients."""

    scores: Array
    jacobian: Array


def sandwich(
    equations: Callable[[Array], Equations],
    sample: Sample,
    width: int,
    penalty: Array | None = None,
    noise: float = 0.0,
    small_sample: bool = False,
) -> Array:
    """J⁻¹ (Σ s sᵀ) J⁻ᵀ over independent units, which is robust to unequal variances.

    A `penalty` adds the prior's share of the posterior variance, which stands for the bias that
    shrinkage causes. With `small_sample`, few clusters get the jackknife (CR3), in which each
    cluster's score goes through the Jacobian of the others.
    """
    units, prior = sample.units, np.diag(np.zeros(width) if penalty is None else penalty)
    is_few = sample.clusters is not None and units <= _FEW_CLUSTERS
    jackknife = small_sample and is_few and units * width**3 <= _JACKKNIFE_WORK
    jacobian, meat, clusters = prior.copy(), np.zeros((width, width)), []
    for block in _blocks(sample, width, jackknife):
        parts = [equations(block[part]) for part in chunks(len(block), width)]
        labels = None if sample.clusters is None else sample.clusters[block]
        sums = cluster_sums(np.concatenate([part.scores for part in parts]), labels)
        own = np.sum([part.jacobian for part in parts], 0)
        jacobian += own
        meat += sums.T @ sums
        if jackknife:
            clusters.append(Equations(sums[0], own))
    bread = _inverse(jacobian)
    if not jackknife:
        return bread @ (meat + noise * prior) @ bread.T
    changes = np.stack([_inverse(jacobian - _LEFT_OUT * own) @ score for score, own in clusters])
    return changes.T @ changes * (units - 1) / units + bread @ (noise * prior) @ bread.T


def joint_covariance(
    outcome: OutcomeModel, first_stage: FirstStage, rows: Rows, small_sample: bool = False
) -> Array:
    """Cov of a least-squares outcome model's coefficients, then the first stage's, by row.

    The two stages are one system of equations. An error in the first stage moves V and so the
    control function, which makes the linear case equal to the robust covariance of 2SLS.
    """
    sample, link = rows.sample, outcome.link
    weights, step = sample.weights / sample.weights.mean(), difference_step(rows.z.std(0))
    predictor = outcome.predictor(rows.z.shape[1], sample.c.shape[1])
    regressed = Rows(sample, rows.z - rows.v, rows.v) if outcome.plug_in else rows
    blocks = chunks(len(rows), len(outcome.coef))
    index = np.concatenate([predictor(regressed.points(block)) for block in blocks])
    residuals = sample.y - link.mean(index)

    def equations(some: Array) -> Equations:
        points = regressed.points(some)
        # How the index falls as the first stage's fitted values rise.
        if outcome.plug_in:
            gradient = -predictor.gradient("z", points, step)
        else:
            gradient = predictor.gradient("v", points, step)
        design = predictor.design(points)
        weighted = design * (weights[some] * link.derivative(index[some]))[:, None]
        own = Equations(design * (weights[some] * residuals[some])[:, None], weighted.T @ design)
        coupling = weighted.T @ products(first_stage.design(sample.a[some], points.c), gradient)
        return with_first_stage(own, first_stage, rows.take(some), weights[some], coupling)

    penalty = np.append(outcome.ridge, np.zeros(first_stage.coef.size))
    noise = link.dispersion or float(np.mean(weights * residuals**2))
    return sandwich(equations, sample, len(penalty), penalty, noise, small_sample)


def with_first_stage(
    own: Equations,
    first_stage: FirstStage,
    rows: Rows,
    weights: Array,
    coupling: Array | None = None,
) -> Equations:
    """A second stage's equations followed by the first's, whose error `coupling` carries over."""
    exogenous, width = first_stage.design(rows.sample.a, rows.sample.c), len(own.jacobian)
    weighted = exogenous * weights[:, None]
    jacobian = np.pad(own.jacobian, (0, first_stage.coef.size))
    jacobian[width:, width:] = np.kron(weighted.T @ exogenous, np.eye(rows.z.shape[1]))
    if coupling is not None:
        jacobian[:width, width:] = -coupling
    return Equations(np.hstack([own.scores, products(weighted, rows.v)]), jacobian)


def with_hidden_noise(residuals: Array, hidden: Array) -> Array:
    """A row pulls a fit towards itself, and so hides its leverage times the noise variance."""
    return np.copysign(np.sqrt(residuals**2 + hidden), residuals)


def _inverse(jacobian: Array) -> Array:
    """A column of zeros, such as a V that the instruments determine, gets no variance."""
    diagonal = np.abs(np.diag(jacobian))
    return np.linalg.inv(jacobian + np.diag(1e-14 * (diagonal + np.median(diagonal))))


def _blocks(sample: Sample, width: int, one_cluster: bool) -> Iterator[Array]:
    """Row numbers in blocks of modest size that keep each cluster whole."""
    rows = np.arange(len(sample))
    starts = rows if one_cluster else np.array([block.start for block in chunks(len(rows), width)])
    if sample.clusters is not None:
        rows = np.argsort(sample.clusters, kind="stable")
        ordered = sample.clusters[rows]
        starts = np.unique(np.searchsorted(ordered, ordered[starts]))
    yield from np.split(rows, starts[1:])
