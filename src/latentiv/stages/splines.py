"""Smooth curves of one column, at nested resolutions."""

from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline

from latentiv.core.sample import Array
from latentiv.records import record
from latentiv.stages.bases import Basis

# The degree and the number of pieces at each level. Each holds the curves of those before it.
LEVELS = {1: (2, 1), 2: (3, 1), 3: (3, 2), 4: (3, 4), 5: (3, 8), 6: (3, 16), 7: (3, 32), 8: (3, 64)}


# Up to this many values are a design's settings, and uneven if one step is this many of another.
_FEW_VALUES, _UNEVEN = 16, 4.5


def freedom(level: int) -> int:
    """How many columns a curve adds to a line."""
    return sum(LEVELS[level]) - 2


@record("spline")
class Spline(Basis):
    """What a spline adds to a line. Beyond each outer knot it goes on as a line.

    That line is the chord over the outer `reach` of the range, since a spline's own slope at its
    end is mostly noise. A column of few and unevenly spaced values, such as a dilution series, has
    those as `nodes`, between which it runs straight: a spline would swing wildly in the long gaps.
    """

    column: int
    degree: int
    knots: Array
    nodes: Array | None = None
    reach: float = 0.25

    @classmethod
    def of(cls, points: Array, column: int, level: int) -> Spline:
        """Knots at quantiles of the distinct values, so that a common value doesn't take all."""
        degree, pieces = LEVELS[level]
        values = np.unique(points[:, column])
        steps = np.diff(values)
        is_uneven = 2 < len(values) <= _FEW_VALUES and steps.max() > _UNEVEN * steps.min()
        knots = np.quantile(values, np.linspace(0, 1, pieces + 1))
        return cls(column, degree, knots, values if is_uneven else None)

    def __call__(self, points: Array) -> Array:
        values = points[:, self.column]
        inside = values.clip(self.knots[0], self.knots[-1])
        columns = self._splines(inside)
        for end, inner in self._chords:
            beyond = np.flatnonzero((inside == end) & (values != end))
            slope = (self._splines(end) - self._splines(inner)) / (end - inner)
            columns[beyond] += (values[beyond, None] - end) * slope
        return columns

    @property
    def _chords(self) -> list[tuple[float, float]]:
        low, high = self.knots[0], self.knots[-1]
        return [(low, low + self.reach * (high - low)), (high, high - self.reach * (high - low))]

    @cached_property
    def _splines(self) -> BSpline:
        knots = np.pad(self.knots, self.degree, "edge")
        # All but the first and the last B-spline, for which a line and a constant stand.
        splines = BSpline(knots, np.eye(len(knots) - self.degree - 1)[:, 1:-1], self.degree)
        return (
            splines
            if self.nodes is None
            else make_interp_spline(self.nodes, splines(self.nodes), 1)
        )
