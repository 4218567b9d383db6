"""Removes the distortion that a normal prior leaves in the latents when V is not normal.

The true latents have a mean that is linear in A whatever V's law is. A low-order polynomial of
the learned latents is fitted to restore that, by two-stage least squares on held-out latents.
"""

from itertools import combinations_with_replacement

import numpy as np

from latentiv.core.sample import Array, Sample
from latentiv.linalg import gram, residualise, whiten, whitener
from latentiv.records import record

_EDGE = 3.0  # standard deviations, beyond which the correction levels off
_PRIOR_VARIANCES = np.logspace(-5, -1, 17)
_ENTRY_COST = 6.0  # log evidence that a degree must add, so that straight latents are left alone
_MOST_FOR_CUBIC, MOST_LATENTS = 6, 12  # the monomials grow as a power of the latents' number
_ROWS_PER_CURVE = 20  # too many instruments would bias two-stage least squares


@record("straightener")
class Straightener:
    """Adds a polynomial of latents that have mean zero and unit variance."""

    coef: Array
    edge: float

    def __call__(self, z: Array) -> Array:
        ones = np.ones((*z.shape[:-1], 1))
        return z + np.concatenate([*monomials(z, self.edge), z, ones], axis=-1) @ self.coef


def monomials(z: Array, edge: float = _EDGE) -> list[Array]:
    """Those of degree two, and of degree three unless there would be too many."""
    soft, dim = z / (1 + (z / edge) ** 4) ** 0.25, z.shape[-1]
    powers = [list(combinations_with_replacement(range(dim), degree)) for degree in (2, 3)]
    return [
        soft[..., np.array(terms)].prod(-1)
        for terms in powers[: 2 if dim <= _MOST_FOR_CUBIC else 1]
    ]


def fit_straightener(z: Array, sample: Sample) -> Straightener | None:
    """None unless the curvature is significant, and V's spread depends less on A without it."""
    if z.shape[1] > MOST_LATENTS:
        return None
    weights, exogenous = sample.weights, np.hstack([sample.a, sample.c])
    v, rows = residualise(z, exogenous, weights), sample.effective_rows()
    fitted = whiten(residualise(z, sample.c, weights) - v, sample.c, weights)
    powers = monomials(fitted)
    curves = residualise(np.hstack(powers), exogenous, weights)
    values, axes = np.linalg.eigh(gram(curves, curves, weights))
    curves = curves @ (axes / np.sqrt(np.abs(values) + 1e-300))[:, values > 1e-4]
    if not 0 < curves.shape[1] < rows / _ROWS_PER_CURVE:
        return None

    degrees = monomials(z)
    design = np.column_stack([*degrees, z, np.ones(len(z))])
    priors = _unit_priors(gram(design, design, weights), [block.shape[1] for block in degrees])
    curvature, reach = gram(curves, z, weights), gram(curves, design, weights)
    kernels = reach @ priors @ reach.T
    noise = np.diag(gram(v, v, weights)) / rows

    def evidence(variances: Array) -> tuple[float, Array]:
        """The log evidence less the entry costs, and the curvature over its covariance."""
        values, axes = np.linalg.eigh(np.tensordot(variances, kernels, 1))
        total, seen = values[:, None] + noise, axes.T @ curvature
        log_evidence = -(np.log(total) + seen**2 / total).sum() / 2
        return log_evidence - _ENTRY_COST * (variances > 0).sum(), axes @ (seen / total)

    variances = np.zeros(len(degrees))
    for degree in np.eye(len(degrees)):
        trials = [variances + variance * degree for variance in (0, *_PRIOR_VARIANCES)]
        variances = max(trials, key=lambda trial: evidence(trial)[0])
    if not variances.any():
        return None
    _, dual = evidence(variances)
    straightener = Straightener(-np.tensordot(variances, priors, 1) @ reach.T @ dual, _EDGE)
    # If E[Z | A] is truly curved, straightening it would stretch V by an amount that A decides.
    probes = whiten(np.hstack([fitted, powers[0]]), sample.c, weights)
    before, after = (_heteroskedasticity(each, probes, sample) for each in (z, straightener(z)))
    return straightener if after < before else None


def _unit_priors(moments: Array, counts: list[int]) -> Array:
    """For each degree, a covariance of the coefficients that is white in its own monomials.

    Those are first made free of the lower degrees. `moments` is the design's Gram matrix, whose
    leading blocks have these `counts` of columns.
    """
    *blocks, known = np.split(np.arange(len(moments)), np.cumsum(counts))
    priors = []
    for own in blocks:
        root = np.eye(len(moments))[:, own]
        root[known] -= np.linalg.lstsq(moments[known][:, known], moments[known][:, own])[0]
        root = root @ whitener(root.T @ moments @ root, 1e-6)
        priors.append(root @ root.T)
        known = np.append(known, own)
    return np.stack(priors)


def _heteroskedasticity(z: Array, probes: Array, sample: Sample) -> float:
    """How much of V's squares and products the probes, which are functions of A, explain."""
    v = whiten(z, np.hstack([sample.a, sample.c]), sample.weights)
    products = np.arcsinh(v[:, :, None] * v[:, None, :]).reshape(len(v), -1)
    return float((gram(probes, products, sample.weights) ** 2).sum())
