"""The joint covariance of both stages' coefficients, from per-row scores."""

import numpy as np

from latentiv.core.sample import Array, Sample, chunks, cluster_sums
from latentiv.stages.bases import difference_step
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.terms import Points, products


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
    weights, link = sample.weights / sample.weights.mean(), outcome.link
    predictor, exogenous = outcome.predictor(z.shape[1], sample.c.shape[1]), sample.exogenous
    width, first_width = len(outcome.coef), exogenous.shape[1] * z.shape[1]
    step = difference_step(z.std(0))

    hessian, coupling = np.zeros((width, width)), np.zeros((width, first_width))
    meat = np.zeros((width + first_width,) * 2)
    squared_error = 0.0
    for block in _blocks(sample, width + first_width):
        scores = []
        for part in chunks(len(block), width + first_width):
            rows = block[part]
            points = Points(sample.c[rows], z=z[rows] - outcome.plug_in * v[rows], v=v[rows])
            # How the index falls as the first stage's fitted values rise.
            if outcome.plug_in:
                gradient = -predictor.gradient("z", points, step)
            else:
                gradient = predictor.gradient("v", points, step)
            design = predictor.design(points)
            index = design @ outcome.coef
            residual = sample.y[rows] - link.mean(index)
            squared_error += weights[rows] @ residual**2
            root = np.sqrt(weights[rows] * link.derivative(index))[:, None]
            scaled = design * root
            hessian += scaled.T @ scaled
            coupling += scaled.T @ products(exogenous[rows], gradient * root)
            both = np.hstack([design * residual[:, None], products(exogenous[rows], v[rows])])
            scores.append(both * weights[rows, None])
        clusters = None if sample.clusters is None else sample.clusters[block]
        sums = cluster_sums(np.concatenate(scores), clusters)
        meat += sums.T @ sums

    noise = link.dispersion or squared_error / len(sample)
    meat[:width, :width] += np.diag(noise * outcome.ridge)
    inverse = np.linalg.pinv(hessian + np.diag(outcome.ridge), rcond=1e-14, hermitian=True)
    first_hessian = exogenous.T @ (exogenous * weights[:, None])
    first_inverse = np.kron(np.linalg.pinv(first_hessian, hermitian=True), np.eye(z.shape[1]))
    bread = np.block(
        [
            [inverse, inverse @ coupling @ first_inverse],
            [np.zeros((first_width, width)), first_inverse],
        ]
    )
    return bread @ meat @ bread.T
