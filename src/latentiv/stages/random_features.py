"""Random features s(w . z + b), in families that extrapolate differently."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from latentiv.core.sample import Array, chunks
from latentiv.records import record
from latentiv.stages.bases import Basis

Profile = Literal["line", "square", "step", "wave"]

_BINS = 32  # of a histogram of the shifts, narrow enough for the sharpest features
# In standard deviations of a step's own projection: where steps lie, and where they level off.
_STEP_SPREAD, _STEP_REACH = 0.5, 4.0
_QUADRATIC_AXES = 10  # squares grow in number with the square of this


@record("random_features")
class RandomFeatures:
    """Functions of one profile of the heights `points @ directions`, with `phases` added.

    A step's height is first squeezed into `reach`, so that even a gentle step levels off near the
    edge of the data. Single precision makes tanh and cos five times faster.
    """

    profile: Profile
    directions: Array
    phases: Array
    reach: Array

    def __len__(self) -> int:
        return self.directions.shape[1]

    def values(self, heights: Array) -> Array:
        match self.profile:
            case "line":
                return heights
            case "square":
                return heights**2
            case "wave":
                return np.cos(heights.astype("f", copy=False) + self.phases)
            case "step":
                return np.tanh(self._squeezed(heights) * self.reach + self.phases)

    def derivatives(self, heights: Array) -> Array:
        match self.profile:
            case "line":
                return np.ones_like(heights)
            case "square":
                return 2 * heights
            case "wave":
                return -np.sin(heights.astype("f", copy=False) + self.phases)
            case "step":
                return (1 - self.values(heights) ** 2) * (1 - self._squeezed(heights) ** 2)

    def _squeezed(self, heights: Array) -> Array:
        return np.tanh(heights.astype("f", copy=False) / self.reach)

    def average(self, centres: Array, shifts: Array, weights: Array) -> Array:
        """Each function sees the shifts along one direction, so a histogram of those will do."""
        along, heights = shifts @ self.directions, centres @ self.directions
        if self.profile in ("line", "square"):
            mean = weights @ along
            variance = weights @ (along - mean) ** 2 if self.profile == "square" else 0.0
            return self.values(heights + mean) + variance
        position = (along - along.min(0)) / (np.ptp(along, axis=0) + 1e-300)
        bins = np.minimum(position * _BINS, _BINS - 1).astype(int)
        cells = (bins * len(self) + np.arange(len(self))).ravel()
        mass, sums = (
            np.bincount(cells, (weights[:, None] * v).ravel(), _BINS * len(self)).reshape(_BINS, -1)
            for v in (np.ones_like(along), along)
        )
        nodes = (sums / np.maximum(mass, 1e-300)).astype("f")
        heights, mass = heights.astype("f"), mass.astype("f")
        blocks = chunks(len(centres), 64 * nodes.size)
        return np.concatenate(
            [np.einsum("ibf,bf->if", self.values(heights[b, None] + nodes), mass) for b in blocks]
        )


@record("random_feature_basis")
class RandomFeatureBasis(Basis):
    """Groups of features of `points - mean`."""

    mean: Array
    groups: list[RandomFeatures]

    @classmethod
    def lines(cls, mean: Array, axes: Array) -> RandomFeatureBasis:
        return cls(mean, [RandomFeatures("line", axes, np.zeros(0), np.zeros(0))])

    @property
    def profiles(self) -> list[Profile]:
        return [group.profile for group in self.groups]

    @property
    def straight(self) -> bool:
        return self.profiles == ["line"]

    def __call__(self, points: Array) -> Array:
        centred = points - self.mean
        return np.hstack([group.values(centred @ group.directions) for group in self.groups])

    def gradient(self, points: Array, coef: Array, step: Array | None = None) -> Array:
        centred, total = points - self.mean, np.zeros(points.shape)
        own = np.split(coef, np.cumsum([len(group) for group in self.groups]))
        for group, part in zip(self.groups, own, strict=False):
            total += group.derivatives(centred @ group.directions) @ (group.directions * part).T
        return total

    def average(self, centres: Array, shifts: Array, weights: Array) -> Array:
        return np.hstack([g.average(centres - self.mean, shifts, weights) for g in self.groups])

    def whitened(self, points: Array) -> Array:
        """The points in the lines' frame."""
        return np.asarray((points - self.mean) @ self.groups[0].directions)

    def with_steps(self, directions: Array, phases: Array) -> RandomFeatureBasis:
        """With one group of steps in place of any others; `directions` are in the lines' frame."""
        lines, *curves = self.groups
        reach = (_STEP_REACH * np.linalg.norm(directions, axis=0)).astype("f")
        steps = RandomFeatures("step", lines.directions @ directions, phases.astype("f"), reach)
        others = [group for group in curves if group.profile != "step"]
        return RandomFeatureBasis(self.mean, [lines, steps, *others])

    def only(self, kept: Array) -> RandomFeatureBasis:
        """The basis of the groups marked in `kept`."""
        return RandomFeatureBasis(self.mean, [self.groups[index] for index in np.flatnonzero(kept)])


@dataclass(frozen=True)
class Family:
    """Random features of one profile.

    A higher `sharpness` turns faster, `relative_size` sets their number, and `isotropy` is how
    much of their directions' law ignores where the function was seen to curve.
    """

    profile: Profile
    sharpness: float = 1.0
    relative_size: float = 1.0
    isotropy: float = 0.3


@dataclass(frozen=True)
class Frame:
    """Coordinates of unit covariance: (points - mean) @ axes."""

    mean: Array
    axes: Array


def draw_basis(
    families: list[Family],
    frame: Frame,
    gradient_covariance: Array,
    size: int,
    rng: np.random.Generator,
) -> RandomFeatureBasis:
    """Lines along the frame's axes, then the families.

    Their directions follow `gradient_covariance`, which is in the frame, with
    eigenvalues that average one.
    """
    dim, groups = len(frame.mean), RandomFeatureBasis.lines(frame.mean, frame.axes).groups
    for family in families:
        law = (1 - family.isotropy) * gradient_covariance + family.isotropy * np.eye(dim)
        values, axes = np.linalg.eigh(law)
        if family.profile == "square":
            raw = _quadratic_directions(dim)
        else:
            count = max(int(size * family.relative_size), 4)
            raw = family.sharpness * rng.normal(size=(dim, count)) / np.sqrt(dim)
        directions = axes * np.sqrt(values) @ raw
        sd = np.linalg.norm(directions, axis=0)
        if family.profile == "wave":
            phases = rng.uniform(0, 2 * np.pi, len(sd))
        else:
            phases = _STEP_SPREAD * sd * rng.normal(size=len(sd))
        reach = (_STEP_REACH * sd).astype("f")
        groups.append(
            RandomFeatures(family.profile, frame.axes @ directions, phases.astype("f"), reach)
        )
    return RandomFeatureBasis(frame.mean, groups)


def _quadratic_directions(dim: int) -> Array:
    """Unit vectors whose squares span the quadratics in the last, most curved, coordinates."""
    axes = np.eye(dim)[:, -_QUADRATIC_AXES:]
    first, second = np.triu_indices(axes.shape[1], 1)
    diagonals = [axes[:, first] + sign * axes[:, second] for sign in (1, -1)]
    return np.hstack([axes, np.hstack(diagonals) / np.sqrt(2)])
