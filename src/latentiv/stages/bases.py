"""Basis functions, in which every second stage is linear."""

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, chunks
from latentiv.records import record


def difference_step(sd: Array) -> Array:
    """A step for finite differences: far above rounding, and far below any curvature."""
    return 1e-4 * sd


class Basis:
    """Maps points to (rows, functions). Subclasses are records that define `__call__`."""

    @property
    def straight(self) -> bool:
        """Whether every function is known to be a line."""
        return False

    def __call__(self, points: Array) -> Array:
        raise NotImplementedError

    def gradient(self, points: Array, coef: Array, step: Array) -> Array:
        """The gradient of the function with these coefficients, by differences of size `step`."""
        here = self(points) @ coef
        return np.column_stack([self(points + move) @ coef - here for move in np.diag(step)]) / step

    def average(self, centres: Array, shifts: Array, weights: Array) -> Array:
        """For each centre, the weighted mean of the functions over centre + shifts."""
        means = []
        for rows in chunks(len(centres), 64 * len(shifts)):
            points = centres[rows, None] + shifts
            values = self(points.reshape(-1, shifts.shape[1]))
            means.append(weights @ values.reshape(*points.shape[:2], values.shape[1]))
        return np.concatenate(means)


@record("empty_basis")
class EmptyBasis(Basis):
    """No functions: the control function of a stage that has none."""

    def __call__(self, points: Array) -> Array:
        return np.zeros((len(points), 0))


@record("coordinates")
class Coordinates(Basis):
    """Some of the points' columns as they are, or all of them."""

    columns: Array | None = None

    def __call__(self, points: Array) -> Array:
        return points if self.columns is None else points[:, self.columns]


@record("linear_basis")
class LinearBasis(Basis):
    """The standardised coordinates."""

    scaler: Scaler

    @property
    def straight(self) -> bool:
        return True

    def __call__(self, points: Array) -> Array:
        return self.scaler(points)

    def average(self, centres: Array, shifts: Array, weights: Array) -> Array:
        return self(centres + weights @ shifts)
