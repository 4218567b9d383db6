"""Removes the bend that a normal prior leaves in the latents when V is not normal.

The true latents have a mean that is linear in A whatever V's law is. A low-order polynomial of
the learned latents is fitted to restore that, by two-stage least squares on held-out latents.
"""

from itertools import combinations_with_replacement

import numpy as np

from latentiv.core.sample import Array, Sample
from latentiv.linalg import gram, residualise, whiten, whitener
from latentiv.records import record

_EDGE = 3.0  # standard deviations, beyond which the correction levels off
_PRIORS = np.logspace(-5, -1, 17)
_ENTRY_COST = 6.0


@record("straightener")
class Straightener:
    """Adds a polynomial of latents that have mean zero and unit variance."""

    coef: Array
    edge: float

    def __call__(self, z: Array) -> Array:
        ones = np.ones((*z.shape[:-1], 1))
        return z + np.concatenate([*_monomials(z, self.edge), z, ones], axis=-1) @ self.coef


def _monomials(z: Array, edge: float = _EDGE) -> list[Array]:
    """Those of degree two, and of degree three unless there would be too many."""
    soft, dim = z / (1 + (z / edge) ** 4) ** 0.25, z.shape[-1]
    powers = [list(combinations_with_replacement(range(dim), degree)) for degree in (2, 3)]
    return [soft[..., np.array(terms)].prod(-1) for terms in powers[: 2 if dim <= 6 else 1]]


def fit_straightener(latents: Sample) -> Straightener | None:
    """None unless the bend is significant and removing it makes V's spread depend less on A."""
    z, weights, dim = latents.x, latents.weights, latents.x.shape[1]
    if dim > 12:
        return None
    exogenous, effective_rows = np.hstack([latents.a, latents.c]), latents.effective_rows()
    moved = residualise(z, latents.c, weights) - residualise(z, exogenous, weights)
    moved = whiten(moved, latents.c, weights)
    raw = _monomials(moved)
    curves = residualise(np.hstack(raw), exogenous, weights)
    values, axes = np.linalg.eigh(gram(curves, curves, weights))
    curves = curves @ (axes / np.sqrt(np.abs(values) + 1e-300))[:, values > 1e-4]
    if not 0 < curves.shape[1] < effective_rows / 20:
        return None

    # Each degree is made orthonormal and free of the lower ones, so that one prior suits it.
    columns = _monomials(z)
    design = np.column_stack([*columns, z, np.ones(len(z))])
    second = gram(design, design, weights)
    known, maps = list(range(len(second) - dim - 1, len(second))), []
    for end, block in zip(np.cumsum([c.shape[1] for c in columns]), columns, strict=True):
        own = list(range(end - block.shape[1], end))
        to = np.eye(len(second))[:, own]
        to[known] -= np.linalg.lstsq(second[np.ix_(known, known)], second[np.ix_(known, own)])[0]
        maps.append(to @ whitener(to.T @ second @ to, 1e-6))
        known += own

    v = residualise(z, exogenous, weights)
    noise = np.diag(gram(v, v, weights)) / effective_rows
    bend, reach = gram(curves, z, weights), gram(curves, design, weights)
    kernels = [reach @ to @ to.T @ reach.T for to in maps]

    def posterior(priors: Array) -> tuple[float, Array]:
        values, axes = np.linalg.eigh(sum(p * k for p, k in zip(priors, kernels, strict=True)))
        total, seen = values[:, None] + noise, axes.T @ bend
        cost = (np.log(total) + seen**2 / total).sum() / 2 + _ENTRY_COST * (priors > 0).sum()
        pull = reach.T @ axes @ (seen / total)
        prior = sum(p * to @ to.T for p, to in zip(priors, maps, strict=True))
        return cost, -(prior @ pull)

    priors = np.zeros(len(maps))
    for degree in range(len(maps)):
        trials = [np.where(np.arange(len(maps)) == degree, p, priors) for p in (0, *_PRIORS)]
        priors = min(trials, key=lambda trial: posterior(trial)[0])
    if not priors.any():
        return None
    straightener = Straightener(posterior(priors)[1], _EDGE)
    # If E[Z | A] is truly curved, straightening it would stretch V by an amount that A decides.
    probes = whiten(np.hstack([moved, raw[0]]), latents.c, weights)
    before, after = (_uneven_spread(each, probes, latents) for each in (z, straightener(z)))
    return straightener if after < before else None


def _uneven_spread(z: Array, probes: Array, latents: Sample) -> float:
    """How much of V's squares and products the probes, which are functions of A, explain."""
    v = whiten(z, np.hstack([latents.a, latents.c]), latents.weights)
    products = np.arcsinh(v[:, :, None] * v[:, None, :]).reshape(len(v), -1)
    return float((gram(probes, products, latents.weights) ** 2).sum())
