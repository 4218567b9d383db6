"""The point of a region at which a loss is least."""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, differential_evolution, minimize
from scipy.stats import qmc

from latentiv.core.sample import Array
from latentiv.estimator.region import Region
from latentiv.linalg import independent

type Loss = Callable[[Array], Array]  # of each of some points, in the outcome's standard deviations

GENERATIONS = 60
_MOST_LISTED = 20_000  # combinations of levels that are all tried, at about a search's cost
_PENALTY = 1e3  # per training range of violation, far steeper than any effect
_STEP = 1e-4  # of a central difference, in training ranges
_TOLERANCE = 1e-9
_MOST_JUMPS = 10  # a linear loss needs one


def least(loss: Loss, region: Region) -> Array:
    """Evolution finds the basin. Descent within it then alternates with jumps to the point at which
    the loss's tangent is least, which changes several choices at once and lands on vertices."""
    if not len(region.free) and math.prod(region.counts) <= _MOST_LISTED:
        positions = np.indices(region.counts).reshape(len(region.counts), -1).T
        return _best(loss, region, region.low + positions)
    allowed = region.least(np.zeros(sum(region.counts)))
    start = _evolve(loss, region)
    best = _best(loss, region, np.array([_descend(loss, region, start), start, allowed]))
    for _ in range(_MOST_JUMPS):
        jump = region.least(_tangent(loss, region, best))
        found = _best(loss, region, np.array([best, jump, _descend(loss, region, jump)]))
        before, after = loss(np.array([best, found]))
        best = found
        if after > before - _TOLERANCE:
            break
    return best


def _best(loss: Loss, region: Region, points: Array) -> Array:
    points = points[region.violation(points) == 0]
    if not len(points):
        region.refuse()
    return np.asarray(points[loss(points).argmin()])


def _evolve(loss: Loss, region: Region) -> Array:
    count = len(region.ranges)

    def points(shares: Array) -> Array:
        return region.projected(region.at(shares.reshape(count, -1)))

    def penalised(shares: Array) -> Array:
        tried = points(shares)
        return loss(tried) + _PENALTY * region.violation(tried)

    # A Latin hypercube twice as large as a category holds each of its levels.
    size = max(64, 10 * count, 2 * max(region.counts))
    search = differential_evolution(
        penalised,
        [(0.0, 1.0)] * count,
        init=qmc.LatinHypercube(count, seed=0).random(size),
        maxiter=GENERATIONS,
        tol=0,
        atol=1e-3,
        seed=0,
        polish=False,
        vectorized=True,
        updating="deferred",
    )
    return region.settled(points(search.x)[0])


def _descend(loss: Loss, region: Region, start: Array) -> Array:
    """Sequential quadratic programming in the free numbers, at the start's choices."""
    if not len(region.free):
        return start
    # SLSQP fails on a constraint that it cannot move, and on equalities that repeat each other.
    normals, slack, is_equality = region.normals, -region.excess(start), region.is_equality
    equal = np.flatnonzero(is_equality)
    equal = equal[independent(normals[equal] @ normals[equal].T, _TOLERANCE)]
    below = np.flatnonzero(~is_equality & normals.any(axis=1))
    constraints = [
        LinearConstraint(normals[rows], lower, slack[rows])
        for rows, lower in ((equal, slack[equal]), (below, -np.inf))
        if len(rows)
    ]
    found = minimize(
        lambda moves: _with_gradient(loss, region, region.moved(start, moves)),
        np.zeros(len(region.free)),
        jac=True,
        method="SLSQP",
        bounds=Bounds(*region.room(start)),
        constraints=constraints,
        tol=_TOLERANCE,
    )
    return region.settled(region.moved(start, found.x))


def _with_gradient(loss: Loss, region: Region, point: Array) -> tuple[float, Array]:
    steps = _STEP * np.eye(len(region.free))
    losses = loss(np.vstack([point, region.moved(point, np.vstack([steps, -steps]))]))
    above, below = losses[1:].reshape(2, -1)
    return float(losses[0]), (above - below) / (2 * _STEP)


def _tangent(loss: Loss, region: Region, point: Array) -> Array:
    """Weights with the loss's slope in each number, and its change under each other choice."""
    value, gradient = _with_gradient(loss, region, point)
    weights = np.zeros(sum(region.counts))
    weights[region.starts[region.free]] = gradient / region.units
    owners = np.repeat(np.arange(len(point)), region.counts)
    entries = np.flatnonzero(region.is_choice[owners])
    if len(entries):
        others = np.tile(point, (len(entries), 1))
        others[np.arange(len(entries)), owners[entries]] = entries - region.starts[owners[entries]]
        weights[entries] = loss(others) - value
    return weights
