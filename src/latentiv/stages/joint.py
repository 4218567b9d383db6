"""Both stages as one system of estimating equations, for the sandwich."""

from functools import reduce

import numpy as np

from latentiv.core.parallel import in_parallel
from latentiv.core.sample import Array, Sample, chunks, sums_of_products
from latentiv.linalg import inverse_root, rows_of
from latentiv.stages.bases import difference_step
from latentiv.stages.covariance import Covariance
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.sandwich import Equations, Stage, pseudo_events, sandwich
from latentiv.stages.terms import Points, Rows, products


def joint_covariance(outcome: OutcomeModel, first_stage: FirstStage, rows: Rows) -> Covariance:
    """Cov of a least-squares outcome model's coefficients, then the first stage's, by row.

    An error in the first stage moves V and so the control function, which makes the linear case
    equal to the robust covariance of 2SLS.
    """
    sample, link, dim = rows.sample, outcome.link, rows.z.shape[1]
    weights, step = sample.weights / sample.weights.mean(), difference_step(rows.z.std(0))
    predictor = outcome.predictor(dim, sample.c.shape[1])
    regressed = Rows(sample, rows.z - rows.v, rows.v) if outcome.plug_in else rows
    first = first_equations(first_stage, sample)

    def gradient(points: Points) -> Array:
        """How the index falls as the first stage's fitted values rise."""
        if outcome.plug_in:
            return -predictor.gradient("z", points, step)
        return predictor.gradient("v", points, step)

    index = np.empty(len(rows))

    def products_of(block: slice) -> Array:
        """The design's own, above those of the first stage's effect on the index."""
        points = regressed.points(block)
        design = predictor.design(points)
        index[block] = design @ outcome.coef
        scale = np.sqrt(weights[block] * link.variance(index[block]))[:, None]
        scaled, exogenous = design * scale, first_stage.design(sample.a[block], points.c) * scale
        return np.vstack([scaled.T @ scaled, products(exogenous, gradient(points)).T @ scaled])

    blocks = chunks(len(rows), 4 * (len(outcome.coef) + first_stage.coef.size))
    own, coupling = np.split(reduce(np.add, in_parallel(products_of, blocks)), [len(outcome.coef)])
    information = own + np.diag(outcome.ridge)
    coupling = first.bread @ coupling
    sd, fitted = np.sqrt(link.variance(index)), link.mean(index)
    scale = np.sqrt(weights)

    def at(some: Array) -> Equations:
        design = predictor.design(regressed.points(some)) * (scale * sd)[some, None]
        exogenous = first.at(some)

        def scores(own: Array | slice, residuals: Array) -> Array:
            return design[own] * residuals[:, :1] + exogenous.scores(own, residuals) @ coupling

        return Equations(design, scores)

    half = inverse_root(information)
    bread = half @ half.T
    v = rows.z - first_stage.mean(sample.a, sample.c)
    residuals = np.column_stack([(sample.y - fitted) / sd, v]) * scale[:, None]
    unseen = pseudo_events(sample, fitted, scale / sd)
    covariance = sandwich([Stage(at, information, bread), first], residuals, sample, unseen)
    # The prior's share of the posterior variance stands for the bias that shrinkage causes.
    noise = link.dispersion or float(np.mean(residuals[:, 0] ** 2))
    return covariance.plus(bread * (noise * outcome.ridge) @ bread)


def first_equations(first_stage: FirstStage, sample: Sample) -> Stage:
    """The first stage, whose residuals V follow the outcome's column."""
    weights = sample.weights / sample.weights.mean()

    def design(rows: Array | slice) -> Array:
        return first_stage.design(rows_of(sample.a, rows), rows_of(sample.c, rows))

    def at(rows: Array) -> Equations:
        scaled = design(rows) * np.sqrt(weights[rows, None])
        return Equations(scaled, lambda own, residuals: products(scaled[own], residuals[:, 1:]))

    information = sums_of_products(design, weights)
    half = inverse_root(information)
    return Stage(at, information, np.kron(half @ half.T, np.eye(first_stage.coef.shape[1])))
