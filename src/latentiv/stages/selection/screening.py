"""Ranks all candidates at once by a rough score, so that only a few need an exact test."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from latentiv.core.sample import Array
from latentiv.stages.selection.candidates import Shape, Space

_SMOOTH_LEVELS = (4, 2, 1)  # a curve is screened at the first that it admits, and tried at each
_ROUGH_LEVEL, _BINS = 6, 16  # a curve that turns often, such as a season, shows in bins' means
_SHORTLIST, _LONGEST_LIST = 8, 24  # the longer one where many stand out, which saves rounds


class Screen:
    """Scores each product of a parent term with one more variable against the residuals."""

    def __init__(self, space: Space, allowed: Callable[[Shape], bool]) -> None:
        self.space, self.allowed = space, allowed
        narrow = [v for v in space.variables if not v.straight]
        self.lines = [Shape(frozenset({variable})) for variable in narrow]
        self.factors, blocks = [*self.lines], [space.columns(line) for line in self.lines]
        self.bins: dict[Shape, Array] = {}
        for line, values in zip(self.lines, blocks[:], strict=True):
            (variable,) = line.lines
            curves = (Shape(frozenset(), variable, level) for level in _SMOOTH_LEVELS)
            if curve := next(filter(space.admits, curves), None):
                self.factors.append(curve)
                spanned = np.column_stack([np.ones(len(values)), values, space.columns(curve)])
                blocks.append(np.linalg.qr(spanned)[0][:, 2:] * np.sqrt(len(values)))
            if space.admits(rough := Shape(frozenset(), variable, _ROUGH_LEVEL)):
                edges = np.quantile(values, np.linspace(0, 1, _BINS + 1)[1:-1])
                self.bins[rough] = np.searchsorted(edges, values[:, 0])
        self.starts = _starts(blocks)
        self.columns = np.hstack([np.empty((len(space.rows), 0)), *blocks], dtype=np.float32)
        self.squares = self.columns**2

    def shortlist(self, chosen: Sequence[Shape], residuals: Array) -> list[Shape]:
        """The most promising new shapes. `residuals` are weighted, with unit variance."""
        if not self.factors:
            return []
        parents = [Shape(frozenset()), *self.lines, *(s for s in chosen if len(s.variables) < 3)]
        scores = self._scores(parents, residuals.astype(np.float32))
        found: dict[Shape, list[Shape]] = {}
        for position in np.argsort(-scores, axis=None, kind="stable"):
            parent, factor = divmod(int(position), len(self.factors))
            is_clear = scores[parent, factor] > scores.max() / _SHORTLIST
            if len(found) >= (_LONGEST_LIST if is_clear else _SHORTLIST):
                break
            if shape := _product(parents[parent], self.factors[factor]):
                coarser = [replace(shape, level=k) for k in _SMOOTH_LEVELS if k < shape.level]
                if new := [each for each in (shape, *coarser) if self._is_new(each, chosen)]:
                    found[shape] = new
        rough = [s for s in self.bins if self._is_new(s, chosen)]
        rough.sort(key=lambda shape: -_between_bins(self.bins[shape], residuals))
        return [*chain(*found.values()), *rough[:2]]

    def _scores(self, parents: Sequence[Shape], residuals: Array) -> Array:
        """Each product's squared correlations with the residuals, in sds above chance."""
        blocks = [self.space.columns(parent) for parent in parents]
        left = np.hstack(blocks, dtype=np.float32)
        squares = sum(((left * target[:, None]).T @ self.columns) ** 2 for target in residuals.T)
        ratios = squares / ((left**2).T @ self.squares + 1e-6)
        total, count = (
            np.add.reduceat(np.add.reduceat(values, _starts(blocks), 0), self.starts, 1)
            for values in (ratios, np.full(ratios.shape, residuals.shape[1]))
        )
        return (total - count) / np.sqrt(2 * count)

    def _is_new(self, shape: Shape, chosen: Sequence[Shape]) -> bool:
        is_line = len(shape.variables) == 1 and not shape.level
        if is_line or not self.allowed(shape) or not self.space.admits(shape):
            return False
        return not any(earlier.covers(shape) for earlier in chosen)


def _starts(blocks: Sequence[Array]) -> Array:
    return np.cumsum([0, *(block.shape[1] for block in blocks[:-1])])


def _product(parent: Shape, factor: Shape) -> Shape | None:
    if parent.variables & factor.variables or (parent.curved and factor.curved):
        return None
    level = parent.level or factor.level
    return Shape(parent.lines | factor.lines, parent.curved or factor.curved, level)


def _between_bins(bins: Array, residuals: Array) -> float:
    counts = np.maximum(np.bincount(bins), 1)
    return sum(float((np.bincount(bins, target) ** 2 / counts).sum()) for target in residuals.T)
