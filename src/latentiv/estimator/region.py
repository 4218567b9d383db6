"""The actions on offer: a range for each instrument, cut by linear constraints.

A point holds each instrument's number, or the position of its choice. Linear functions of a point
are weights on its entries, of which a number has one, and other instruments one for each choice.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from latentiv.core.sample import Array
from latentiv.errors import InputError
from latentiv.estimator.constraints import parse_constraint
from latentiv.estimator.ranges import Range
from latentiv.inputs.frames import quoted

_EPSILON = float(np.finfo(float).eps)
_ROUNDING = 64 * _EPSILON  # of the sizes of a constraint's terms
_TOUCHING = 1e-6  # in training ranges: the tolerance to which solvers keep a constraint
_DIGITS = 12  # that a solver's answer can be trusted to have
_SWEEPS = 20  # of projections; they only guide the search, whose result is then settled


class Region:
    """The points within `low` and `high` at which `total(weights, point)` keeps to `limits`."""

    def __init__(self, ranges: Sequence[Range], texts: Iterable[str]) -> None:
        self.ranges = ranges
        self.low, self.high = np.array([(r.low, r.high) for r in ranges], dtype=float).T
        self.is_choice = np.array([bool(r.choices) for r in ranges])
        self.free = np.flatnonzero([r.is_free for r in ranges])
        self.counts = [len(r.choices) or 1 for r in ranges]
        self.starts = np.cumsum([0, *self.counts[:-1]])
        # Solvers get the free numbers in training ranges, so that no unit is too small or large.
        self.units = np.array([r.column.high - r.column.low for r in ranges if r.is_free])
        self.variables = {
            name: (j, *place) for j, r in enumerate(ranges) for name, place in r.variables().items()
        }
        self.constraints = [c for text in texts for c in parse_constraint(text, self.variables)]
        self.is_equality = np.array([c.is_equality for c in self.constraints], dtype=bool)
        rows = [self.weights_of(c.coefficients) for c in self.constraints]
        self.weights = np.reshape(rows, (len(rows), sum(self.counts)))
        self.limits = np.array([c.limit for c in self.constraints], dtype=float)
        self._steps = np.repeat(self.is_choice, self.counts).astype(float)  # 0 for a fixed number
        self._steps[self.starts[self.free]] = self.units
        self.sizes = np.abs(self.weights * self._steps).max(axis=1)
        self.sizes[self.sizes == 0] = 1.0
        # The gradients of `excess` in the free numbers, per unit.
        self.normals = self.weights[:, self.starts[self.free]] * self.units / self.sizes[:, None]

    def weights_of(self, coefficients: Mapping[str, float]) -> Array:
        weights = np.zeros(sum(self.counts))
        for name, coefficient in coefficients.items():
            j, place, amount = self.variables[name]
            weights[self.starts[j] :][: self.counts[j]][place] += coefficient * np.array(amount)
        return weights

    def at(self, shares: Array) -> Array:
        """The points for shares of the ranges, which have a row for each instrument."""
        return np.column_stack([r.at(share) for r, share in zip(self.ranges, shares, strict=True)])

    def actions(self, points: Array) -> pd.DataFrame:
        columns = zip(self.ranges, points.T, strict=True)
        return pd.DataFrame({r.column.name: r.values(positions) for r, positions in columns})

    def places(self, points: Array) -> Array:
        """The entries that the points fill."""
        return np.asarray(self.starts + np.where(self.is_choice, points, 0).astype(int))

    def total(self, weights: Array, points: Array) -> Array:
        """A linear function's value at each point; for rows of weights, a column for each."""
        terms = weights[..., self.places(points)] * np.where(self.is_choice, 1.0, points)
        return np.asarray(terms.sum(axis=-1).T)

    def excess(self, points: Array) -> Array:
        """How far each constraint's total lies above its limit, in about training ranges."""
        return (self.total(self.weights, points) - self.limits) / self.sizes

    def violation(self, points: Array) -> Array:
        """The most by which a point misses a constraint, beyond rounding."""
        excess = self.excess(points)
        missed = np.where(self.is_equality, np.abs(excess), excess)
        return np.asarray((missed - _ROUNDING * (1 + self._magnitude(points))).max(-1, initial=0))

    def projected(self, points: Array) -> Array:
        """The points with their numbers moved towards the region, by each constraint in turn."""
        if not self.normals.any():
            return points
        excess, moves = self.excess(points), np.zeros((len(points), len(self.free)))
        least, most = self.room(points)
        for _ in range(_SWEEPS):
            for k in np.flatnonzero(self.normals.any(axis=1)):
                normal = self.normals[k]
                left = excess[:, k] + moves @ normal
                left = left if self.is_equality[k] else np.maximum(left, 0)
                moves = np.clip(moves - np.outer(left, normal) / (normal @ normal), least, most)
        return self.moved(points, moves)

    def room(self, points: Array) -> tuple[Array, Array]:
        """By how many units the free numbers can move down, as a negative number, and up."""
        down, up = ((end - points)[..., self.free] / self.units for end in (self.low, self.high))
        return down, up

    def moved(self, points: Array, moves: Array) -> Array:
        result = np.array(np.broadcast_to(points, (*moves.shape[:-1], len(self.ranges))))
        result[..., self.free] += moves * self.units
        return result

    def settled(self, point: Array) -> Array:
        """A solver's point, put exactly on the bounds and constraints that it touches."""
        point = np.clip(point, self.low, self.high)
        down, up = self.room(point)
        # Never across more than a sliver of the range, which may be narrower than the tolerance.
        reach = _TOUCHING * np.minimum(up - down, 1)
        on_bounds = point.copy()
        for end, touches in ((self.low, -down < reach), (self.high, up < reach)):
            on_bounds[self.free[touches]] = end[self.free[touches]]
        found = self._on_constraints(on_bounds)
        return self._rounded(self._on_constraints(point) if self.violation(found) else found)

    def least(self, weights: Array) -> Array:
        """The point at which a linear function is least, by mixed-integer programming."""
        origin = np.where(self.is_choice, 0, self.projected(self.at(np.full_like(self.low, 0.5))))[
            0
        ]
        entries, free = len(weights), self.starts[self.free]
        is_choice = np.repeat(self.is_choice, self.counts)
        low, high = np.zeros(entries), is_choice.astype(float)
        low[free], high[free] = self.room(origin)
        owner = np.repeat(np.arange(len(self.ranges)), self.counts)
        one_each = sparse.csr_array((is_choice * 1.0, (owner, np.arange(entries))))
        numbers = self.weights[:, self.starts] @ origin
        slack = (self.limits - numbers) / self.sizes
        matrix = self.weights * self._steps / self.sizes[:, None]
        slopes = weights * self._steps
        found = milp(
            slopes / (np.abs(slopes).max() or 1),
            integrality=is_choice,
            bounds=Bounds(low, high),
            constraints=[
                LinearConstraint(one_each, self.is_choice, self.is_choice),
                LinearConstraint(matrix, np.where(self.is_equality, slack, -np.inf), slack),
            ],
            options={"mip_rel_gap": 0},
        )
        if found.x is None:
            self.refuse()
        chosen = [own.argmax() for own in np.split(found.x, self.starts[1:])]
        return self.settled(self.moved(origin + chosen, found.x[free]))

    def refuse(self) -> NoReturn:
        named = dict.fromkeys(
            self.variables[n][0] for c in self.constraints for n in c.coefficients
        )
        ranges = [
            f"{r.column.name!r} "
            + (
                f"is one of {quoted(r.choices)}"
                if r.choices
                else f"runs from {r.low:g} to {r.high:g}"
            )
            for r in (self.ranges[j] for j in named)
        ]
        raise InputError(
            f"No action meets {quoted(dict.fromkeys(c.text for c in self.constraints))} while "
            f"{' and '.join(ranges)}. Loosen a constraint or a bound; an instrument without a "
            "bound keeps to its training range."
        )

    def _magnitude(self, points: Array) -> Array:
        terms = self.total(np.abs(self.weights), np.abs(points))
        return np.asarray((terms + np.abs(self.limits)) / self.sizes)

    def _rounded(self, point: Array) -> Array:
        """1 in place of 0.9999999999999999, if that keeps the constraints as well."""
        short = point.copy()
        for j, unit in zip(self.free, self.units, strict=True):
            if self.low[j] < point[j] < self.high[j]:
                size = math.floor(math.log10(max(abs(point[j]), unit)))
                short[j] = round(float(point[j]), _DIGITS - size) + 0.0  # never -0.0
        short = np.clip(short, self.low, self.high)
        excess = self.excess(short)
        return point if np.where(self.is_equality, excess != 0, excess > 0).any() else short

    def _on_constraints(self, point: Array) -> Array:
        """Newton's step, and then a second one inwards wherever rounding fell on the wrong side."""
        inner = np.flatnonzero(((self.low < point) & (point < self.high))[self.free])
        active = self.is_equality | (self.excess(point) > -_TOUCHING)
        margin = np.zeros(len(active))
        for _ in range(3):
            moves, wanted = np.zeros(len(self.free)), -(self.excess(point) + margin)[active]
            moves[inner] = np.linalg.lstsq(self.normals[np.ix_(active, inner)], wanted)[0]
            point = np.clip(self.moved(point, moves), self.low, self.high)
            is_over = (self.excess(point) > 0) & ~self.is_equality
            margin += is_over * 2 * _EPSILON * self._magnitude(point)
        return point
