"""How far an action lies outside the actions seen in training."""

import numpy as np

from latentiv.core.sample import Array, chunks
from latentiv.linalg import gram, whitener
from latentiv.records import record

OBLIQUE_DIRECTIONS = 64


@record("action_support")
class ActionSupport:
    """A ball and a set of slabs that hold every training action.

    The distance is the furthest an action lies outside any of them, in standard deviations of the
    training actions along that direction. It is 0 within their convex hull and never more than
    the Mahalanobis distance to the hull. Slabs run along each instrument, and towards the
    outermost rows, which catches a new combination of values that were each seen alone.
    """

    whitening: Array
    radius: float
    directions: Array  # (instruments, slabs), each giving unit variance
    low: Array
    high: Array

    @classmethod
    def of(cls, a: Array, weights: Array) -> ActionSupport:
        """`a` is centred, with unit variances."""
        if not a.size:
            return cls(np.zeros((0, 0)), 0.0, np.zeros((0, 0)), np.zeros(0), np.zeros(0))
        whitening = whitener(gram(a, a, weights))
        blocks = chunks(len(a), a.shape[1] + OBLIQUE_DIRECTIONS)
        radii = np.concatenate([np.linalg.norm(a[rows] @ whitening, axis=1) for rows in blocks])
        count = min(OBLIQUE_DIRECTIONS if a.shape[1] > 1 else 1, int(np.count_nonzero(radii)))
        outermost = np.argpartition(radii, -count)[-count:]
        directions = whitening @ (a[outermost] @ whitening / radii[outermost, None]).T
        reaches = (_reach(a[rows], directions) for rows in blocks)
        lows, highs = zip(*((reach.min(0), reach.max(0)) for reach in reaches), strict=True)
        return cls(whitening, float(radii.max()), directions, np.min(lows, 0), np.max(highs, 0))

    def distance(self, a: Array) -> Array:
        """Further columns hold the codes of levels, each of which was tried."""
        a, outside = a[:, : len(self.whitening)], np.empty(len(a))
        for rows in chunks(len(a), len(self.low)):
            reach = _reach(a[rows], self.directions)
            outside[rows] = np.maximum(
                np.maximum(reach - self.high, self.low - reach).max(axis=1, initial=0),
                np.linalg.norm(a[rows] @ self.whitening, axis=1) - self.radius,
            )
        return np.where(outside > 1e-6, outside, 0.0)  # a training row is at 0 despite rounding


def _reach(a: Array, directions: Array) -> Array:
    return np.vstack([a.T, directions.T @ a.T]).T
