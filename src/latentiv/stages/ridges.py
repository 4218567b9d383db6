"""Ridge functions s(w . z + b) in families that extrapolate differently."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from latentiv.records import record
from latentiv.sample import Array, chunks
from latentiv.stages.bases import Basis

# Each profile with its derivative. Single precision makes the transcendental ones five times faster.
PROFILES: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "line": (lambda t: t, np.ones_like),
    "square": (np.square, lambda t: 2 * t),
    "step": (lambda t: np.tanh(t.astype("f")), lambda t: 1 - np.tanh(t.astype("f")) ** 2),
    "wave": (lambda t: np.cos(t.astype("f")), lambda t: -np.sin(t.astype("f"))),
}
_BINS = 32
# Steps lie mostly inside the data, where the data can speak about them.
_STEP_SPREAD = 0.7


@record("ridge_basis")
class RidgeBasis(Basis):
    """`counts[i]` consecutive columns of `directions` and `offsets` have `profiles[i]`."""

    profiles: list[str]
    counts: list[int]
    directions: Array
    offsets: Array

    def _groups(self) -> Iterator[tuple[str, slice]]:
        ends = np.cumsum(self.counts)
        for profile, count, end in zip(self.profiles, self.counts, ends, strict=True):
            yield profile, slice(end - count, end)

    def _apply(self, heights: Array, order: int = 0) -> Array:
        for profile, columns in self._groups():
            heights[..., columns] = PROFILES[profile][order](heights[..., columns])
        return heights

    def __call__(self, points: Array) -> Array:
        return self._apply(points @ self.directions + self.offsets)

    def slope(self, points: Array, coef: Array, step: Array | None = None) -> Array:
        return self._apply(points @ self.directions + self.offsets, 1) @ (self.directions * coef).T

    def average(self, centres: Array, shifts: Array, weights: Array) -> Array:
        """Each function sees the shifts along one direction only, so a histogram of those will do."""
        along = shifts @ self.directions
        width = along.shape[1]
        position = (along - along.min(0)) / (np.ptp(along, axis=0) + 1e-300)
        cells = (
            np.minimum(position * _BINS, _BINS - 1).astype(int) * width + np.arange(width)
        ).ravel()
        mass, sums = (
            np.bincount(cells, (weights[:, None] * values).ravel(), _BINS * width).reshape(
                _BINS, width
            )
            for values in (np.ones_like(along), along)
        )
        nodes = sums / np.maximum(mass, 1e-300)
        heights = centres @ self.directions + self.offsets
        return np.concatenate(
            [
                np.einsum("rbw,bw->rw", self._apply(heights[rows, None] + nodes), mass)
                for rows in chunks(len(centres), 16 * _BINS * width)
            ]
        )

    def only(self, kept: Array) -> "RidgeBasis":
        """The basis of the groups marked in `kept`."""
        columns = np.repeat(kept, self.counts)
        return RidgeBasis(
            [profile for profile, keep in zip(self.profiles, kept, strict=True) if keep],
            [count for count, keep in zip(self.counts, kept, strict=True) if keep],
            self.directions[:, columns],
            self.offsets[columns],
        )


@dataclass(frozen=True)
class Family:
    """Random ridges of one profile. A higher `sharpness` bends faster; `share` sets their number."""

    profile: str
    sharpness: float = 1.0
    share: float = 1.0


@dataclass(frozen=True)
class Frame:
    """Standard coordinates: (points - mean) @ axes."""

    mean: Array
    axes: Array


def draw_basis(
    families: list[Family], frame: Frame, metric: Array, size: int, rng: np.random.Generator
) -> RidgeBasis:
    """Lines along the frame's axes, then the families, whose directions follow `metric`."""
    dim = len(frame.mean)
    parts = [(frame.axes, np.zeros(dim))]
    for family in families:
        count = max(int(size * family.share), 4)
        directions = family.sharpness * rng.normal(size=(dim, count)) / np.sqrt(dim)
        if family.profile == "square":
            directions = _quadratic_directions(dim)
            offsets = np.zeros(directions.shape[1])
        elif family.profile == "wave":
            offsets = rng.uniform(0, 2 * np.pi, count)
        else:
            reach = np.linalg.norm(metric @ directions, axis=0)
            offsets = _STEP_SPREAD * reach * rng.normal(size=count)
        parts.append((frame.axes @ metric @ directions, offsets))
    directions, offsets = (np.hstack(part) for part in zip(*parts, strict=True))
    profiles = ["line", *(family.profile for family in families)]
    counts = [len(part[1]) for part in parts]
    return RidgeBasis(profiles, counts, directions, offsets - frame.mean @ directions)


def _quadratic_directions(dim: int) -> Array:
    """Unit vectors whose squares span all quadratics in the last ten coordinates, where a metric
    has its longest axes."""
    axes = np.eye(dim)[:, -10:]
    first, second = np.triu_indices(axes.shape[1], 1)
    diagonals = [axes[:, first] + sign * axes[:, second] for sign in (1, -1)]
    return np.hstack([axes, np.hstack(diagonals) / np.sqrt(2)])
