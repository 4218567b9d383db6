"""Each stage is a sum of named terms. A term owns its columns, and so its coefficients."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from latentiv.core.sample import Array
from latentiv.records import record
from latentiv.stages.bases import Basis, Coordinates

Source = Literal["a", "c", "z", "v"]


@dataclass(frozen=True)
class Points:
    """Instruments, controls, latents and control variables, as far as some terms read them.

    The last axis of each holds its columns, and the others broadcast.
    """

    c: Array
    a: Array | None = None
    z: Array | None = None
    v: Array | None = None

    def __getitem__(self, source: Source) -> Array:
        return getattr(self, source)


@record("factor")
class Factor:
    """A basis of one of the model's variables."""

    source: Source
    basis: Basis

    def __call__(self, points: Points) -> Array:
        values = points[self.source]
        leading = values.shape[:-1]
        columns = self.basis(values.reshape(int(np.prod(leading)), values.shape[-1]))
        return columns.reshape(*leading, columns.shape[1])


@record("term")
class Term:
    """The products of its factors' columns. Without factors it is the intercept."""

    name: str
    factors: tuple[Factor, ...] = ()

    @property
    def sources(self) -> set[Source]:
        return {factor.source for factor in self.factors}

    def __call__(self, points: Points) -> Array:
        if not self.factors:
            return np.ones((*points.c.shape[:-1], 1))
        return reduce(products, (factor(points) for factor in self.factors))

    def gradient(self, points: Points, coef: Array, step: Array) -> Array:
        """The gradient of `self(points) @ coef` in the first factor's variable."""
        (factor,) = self.factors
        return factor.basis.gradient(points[factor.source], coef, step)

    def average(self, points: Points, shifts: Array, weights: Array) -> Array:
        """The weighted mean of the columns as the first factor's variable takes each shift."""
        (factor,) = self.factors
        return factor.basis.average(points[factor.source], shifts, weights)


INSTRUMENTS = Term("instruments", (Factor("a", Coordinates()),))
CONTROLS = Term("controls", (Factor("c", Coordinates()),))
INTERCEPT = Term("intercept")


def products(left: Array, right: Array) -> Array:
    """Each column of `left` times each of `right`, row by row."""
    outer = left[..., :, None] * right[..., None, :]
    return outer.reshape(*outer.shape[:-2], left.shape[-1] * right.shape[-1])


def design_of(terms: Sequence[Term], points: Points) -> Array:
    return np.hstack([term(points) for term in terms])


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
        places = map(slice, [0, *ends[:-1]], ends)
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
