"""Each stage is a sum of named terms. A term owns its columns, and so its coefficients."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.levels import LevelTable
from latentiv.core.sample import Array, Sample, Source
from latentiv.linalg import rows_of, side_by_side
from latentiv.records import record
from latentiv.stages.bases import Basis, Coordinates


@dataclass(frozen=True)
class Points:
    """Instruments, controls, latents and control variables, as far as some terms read them.

    The last axis of each holds its columns, and the others broadcast. With `averaged`, a term
    gives its mean over the training rows' controls in place of its value at `c`. With
    `level_means`, it gives what the absorbed levels leave of it.
    """

    c: Array
    a: Array | None = None
    z: Array | None = None
    v: Array | None = None
    averaged: bool = False
    level_means: Callable[[Term], Array] | None = None

    def __getitem__(self, source: Source) -> Array:
        return getattr(self, source)


@record("factor")
class Factor:
    """A basis of one of the model's variables: of the user's column `name`, a line or a curve."""

    source: Source
    basis: Basis
    name: str = ""
    level: int = 0  # of the curve, in `splines.LEVELS`

    def __call__(self, points: Points) -> Array:
        values = points[self.source]
        leading = values.shape[:-1]
        columns = self.basis(values.reshape(int(np.prod(leading)), values.shape[-1]))
        return columns.reshape(*leading, columns.shape[1])


@record("term")
class Term:
    """The products of its factors' columns. Without factors it is the intercept.

    Factors of the controls come last, and their product is centred by `control_mean`, so that the
    term averages to zero over them. Only the columns in `kept` are used, and `scaler` scales them.
    """

    name: str
    factors: tuple[Factor, ...] = ()
    control_mean: Array | None = None
    kept: Array | None = None
    scaler: Scaler | None = None

    @property
    def sources(self) -> set[Source]:
        return {factor.source for factor in self.factors}

    def __call__(self, points: Points) -> Array:
        if not self.factors:
            return np.ones((*points.c.shape[:-1], 1))
        columns = self._joined([f(points) for f in self.factors if f.source != "c"], points)
        # The instruments and controls have their level means among the controls.
        if points.level_means is None or self in (INSTRUMENTS, CONTROLS):
            return columns
        return columns - points.level_means(self)

    def of_controls(self, points: Points) -> Array:
        return reduce(products, (f(points) for f in self.factors if f.source == "c"))

    def gradient(self, points: Points, coef: Array, step: Array) -> Array:
        """The gradient of `self(points) @ coef` in the first factor's variable, z or v."""
        first = self.factors[0]
        values = points[first.source]
        if len(self.factors) == 1 and self.kept is None:
            return first.basis.gradient(values, coef, step)
        here = self(points) @ coef
        moved = (replace(points, **{first.source: values + move}) for move in np.diag(step))
        return np.column_stack([self(there) @ coef - here for there in moved]) / step

    def average(self, points: Points, shifts: Array, weights: Array) -> Array:
        """The weighted mean of the columns as the first factor's variable takes each shift."""
        first = self.factors[0]
        return self._joined([first.basis.average(points[first.source], shifts, weights)], points)

    def _joined(self, blocks: list[Array], points: Points) -> Array:
        if "c" in self.sources:
            side = self.of_controls(points)
            side = side if self.control_mean is None else side - self.control_mean
            blocks = [*blocks, 0 * side if points.averaged else side]
        columns = reduce(products, blocks)
        columns = columns if self.kept is None else columns[..., self.kept]
        return columns if self.scaler is None else (columns - self.scaler.mean) / self.scaler.scale


INSTRUMENTS = Term("instruments", (Factor("a", Coordinates()),))
CONTROLS = Term("controls", (Factor("c", Coordinates()),))
INTERCEPT = Term("intercept")


def products(left: Array, right: Array) -> Array:
    """Each column of `left` times each of `right`, row by row."""
    outer = left[..., :, None] * right[..., None, :]
    return outer.reshape(*outer.shape[:-2], left.shape[-1] * right.shape[-1])


def design_of(terms: Sequence[Term], points: Points) -> Array:
    return side_by_side(*(term(points) for term in terms))


@dataclass(frozen=True)
class Rows:
    """A sample with its latents and control variables. Its features play no part."""

    sample: Sample
    z: Array
    v: Array

    @classmethod
    def of(cls, sample: Sample, z: Array | None = None, v: Array | None = None) -> Rows:
        nothing = sample.a[:, :0]
        z, v = (nothing if values is None else values for values in (z, v))
        return cls(replace(sample, x=nothing), z, v)

    def __len__(self) -> int:
        return len(self.z)

    def take(self, rows: Array | slice) -> Rows:
        return Rows(self.sample.take(rows), self.z[rows], self.v[rows])

    def some(self, limit: int, rng: np.random.Generator) -> Rows:
        return self if len(self) <= limit else self.take(self.sample.some(limit, rng))

    def points(self, rows: Array | slice = slice(None)) -> Points:
        c, a, z, v = (rows_of(own, rows) for own in (self.sample.c, self.sample.a, self.z, self.v))
        return Points(c, a, z, v)

    def within(self) -> Rows:
        """The rows on which a fit is that with an indicator for each absorbed level."""
        sample = self.sample
        if sample.c_levels is None:
            return self
        y = sample.c_levels.within(sample.y) + np.average(sample.y, weights=sample.weights)
        return WithinRows(replace(sample, y=y), self.z, self.v)


class WithinRows(Rows):
    """The outcome and each term have lost their level means, and kept their overall mean."""

    def take(self, rows: Array | slice) -> Rows:
        return super().take(rows).within()

    def points(self, rows: Array | slice = slice(None)) -> Points:
        levels = self.sample.c_levels
        assert levels is not None

        def level_means(term: Term) -> Array:
            # Terms are made anew all the time, but their bases last.
            key = term.name, *(factor.basis for factor in term.factors)
            if key not in self._tables:
                columns = term(Rows.points(self))
                self._tables[key] = levels.effects(columns - np.average(columns, 0, levels.weights))
            return self._tables[key](levels.codes[rows])

        return replace(super().points(rows), level_means=level_means)

    @cached_property
    def _tables(self) -> dict[object, LevelTable]:
        return {}


class Part(NamedTuple):
    """A term of a fitted stage, with its place in the design and its coefficients."""

    term: Term
    columns: slice
    coef: Array


class LinearPredictor:
    """Terms with their coefficients. Any `example` points tell how many columns each term has."""

    def __init__(self, terms: Sequence[Term], coef: Array, example: Points) -> None:
        self.terms, self.coef = terms, coef
        ends = np.cumsum([term(example).shape[-1] for term in terms])
        places = map(slice, [0, *ends[:-1]], ends, strict=False)
        self._parts = [Part(term, at, coef[at]) for term, at in zip(terms, places, strict=True)]

    def __iter__(self) -> Iterator[Part]:
        return iter(self._parts)

    def __call__(self, points: Points) -> Array:
        return reduce(np.add, (part.term(points) @ part.coef for part in self))

    def design(self, points: Points) -> Array:
        return design_of(self.terms, points)

    def reading(self, source: Source) -> list[Part]:
        return [part for part in self if source in part.term.sources]

    def total(self, source: Source, points: Points) -> Array:
        """The sum of the terms that read `source`."""
        return reduce(np.add, (part.term(points) @ part.coef for part in self.reading(source)))

    def mask(self, wanted: Callable[[Term], bool]) -> Array:
        """Which columns belong to the wanted terms."""
        return np.concatenate([np.full(len(part.coef), wanted(part.term)) for part in self])

    def gradient(self, source: Source, points: Points, step: Array) -> Array:
        """The predictor's gradient in z or in v; `step` suits differences in the latents."""
        gradients = [part.term.gradient(points, part.coef, step) for part in self.reading(source)]
        return reduce(np.add, gradients, np.zeros(points[source].shape))


def describe(terms: Sequence[Term]) -> dict[str, int]:
    """Chosen terms by name, with how many columns each has."""
    return {term.name: len(term.kept) for term in terms if term.kept is not None}
