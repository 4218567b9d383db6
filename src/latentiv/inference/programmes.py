"""What the features' slopes show when they are seen together.

A programme is a set of features that follow one latent, so that their slopes lie on one line.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

from latentiv.core.sample import Array
from latentiv.inference.loadings import Loadings

_LEVEL = 0.01  # of the tests that a feature is moved, and that it lies off a line
_CANDIDATES, _JUDGES = 100, 2_000  # features that are tried as a line, and that score it
_MOST_SHARED = 0.25  # of the moved features; with more, other lines might fit as many
_ROUNDS = 10  # the set of still features settles in a few


class Programmes(NamedTuple):
    """Whether they `overlap`, and the features that are `counted` to tell the latents apart."""

    overlap: bool
    counted: Array

    @classmethod
    def of(cls, loadings: Loadings) -> Programmes:
        """Finds a line for each latent, each among the moved features that earlier lines miss.

        The few that lie on none are shared. If they are many, there are no programmes to go by.
        """
        slopes, _ = loadings.standardised()
        (width, dim), sizes = slopes.shape, (slopes**2).sum(1)
        shared = sizes > _limit(loadings, dim, width)
        moved = int(shared.sum())
        limit = _limit(loadings, max(dim - 1, 1), max(moved, 1))
        for _ in range(dim):
            if shared.any():
                shared &= sizes - (slopes @ _best_line(slopes[shared], limit)) ** 2 > limit
        is_sparse = shared.sum() <= _MOST_SHARED * (moved - dim)  # any line fits one feature
        return cls(bool(shared.any()), ~(shared & is_sparse))


def _limit(loadings: Loadings, dim: int, tests: int) -> float:
    """The squared length in `dim` directions that noise passes in none of so many tests."""
    return float(dim * fdtri(dim, loadings.freedom, 1 - _LEVEL / tests))


def _best_line(slopes: Array, limit: float) -> Array:
    """By least squares in which no feature counts for more than `limit`."""
    slopes = slopes[:: len(slopes) // _JUDGES + 1]
    sizes = (slopes**2).sum(1, keepdims=True)
    lines = (slopes / np.sqrt(sizes))[np.argsort(-sizes[:, 0])[:_CANDIDATES]]
    misses = sizes - (slopes @ lines.T) ** 2
    near = slopes[misses[:, np.minimum(misses, limit).sum(0).argmin()] <= limit]
    return np.asarray(np.linalg.eigh(near.T @ near).eigenvectors[:, -1])


def without_dilution(loadings: Loadings, mean: Array) -> Loadings:
    """For log(1 + share) with this `mean`: the slopes less the change that most features have.

    When some features grow, the shares of all others fall by one factor. A feature shows about
    1 − exp(−mean) of its logarithm. It is fitted to those that it fits, and at least the best half.
    """
    slopes, scale = loadings.standardised()
    shown = -np.expm1(-mean) * scale
    limit, misses = _limit(loadings, slopes.shape[1], 1), (slopes**2).sum(1)
    for _ in range(_ROUNDS):
        weights = shown * (misses <= max(limit, np.median(misses[scale > 0])))
        weights /= weights @ shown + 1e-300
        misses = ((slopes - np.outer(shown, weights @ slopes)) ** 2).sum(1)
    common = loadings.slopes @ (weights * scale)
    diluted = common[..., None] * -np.expm1(-mean) * (scale > 0)
    return replace(loadings, slopes=loadings.slopes - diluted)
