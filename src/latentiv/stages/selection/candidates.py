"""The terms that a search may choose: products of up to three variables, one of them curved."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, Variable, chunks
from latentiv.linalg import independent, split_like
from latentiv.stages.bases import Basis, Coordinates, LinearBasis
from latentiv.stages.splines import LEVELS, Spline, freedom
from latentiv.stages.terms import Factor, Rows, Term

_ORDER = "zvac"  # of a term's factors
_ROWS_PER_COLUMN = 20  # with fewer, a term's outer columns would rest on a row or two
_OWN_VARIANCE = 1e-7  # a column with less of its own repeats earlier ones


@dataclass(frozen=True)
class Shape:
    """The product of the `lines`, and of a curve in `curved` if its `level` is above zero."""

    lines: frozenset[Variable]
    curved: Variable | None = None
    level: int = 0

    @property
    def variables(self) -> frozenset[Variable]:
        return self.lines | {self.curved} if self.curved else self.lines

    @property
    def sources(self) -> str:
        """Such as "acc", for an instrument times two controls."""
        return "".join(sorted((v.source for v in self.variables), key=_ORDER.index))

    @property
    def width(self) -> int:
        columns = [len(variable.columns) for variable in self.lines]
        return int(np.prod(columns)) * (freedom(self.level) if self.level else 1)

    @property
    def sort_key(self) -> tuple[object, ...]:
        """Terms of the controls alone come first, and each term after its parts."""
        places = sorted(map(_place, self.variables))
        curve = _place(self.curved) if self.curved else ()
        return set(self.sources) != {"c"}, len(places), self.level > 0, places, curve, self.level

    def covers(self, other: Shape) -> bool:
        return (self.lines, self.curved) == (other.lines, other.curved) and (
            self.level >= other.level
        )

    def parts(self) -> Iterator[Shape]:
        """Itself and the terms without which it would depend on where zero lies; no plain lines."""
        for size in range(len(self.variables) + 1):
            for some in map(frozenset, combinations(self.variables, size)):
                if size > 1:
                    yield Shape(some)
                if self.curved in some:
                    yield replace(self, lines=some - {self.curved})


def _place(variable: Variable) -> tuple[int, ...]:
    return _ORDER.index(variable.source), *variable.columns


def merged(shapes: Iterable[Shape]) -> list[Shape]:
    """The shapes in order, each curve at its finest level alone."""
    ordered = sorted(shapes, key=lambda shape: shape.sort_key)
    return list({(shape.lines, shape.curved): shape for shape in ordered}.values())


def shapes_of(terms: Iterable[Term], variables: Iterable[Variable]) -> list[Shape]:
    """What an earlier search chose, for another to start from."""
    named = {(variable.source, variable.name): variable for variable in variables}
    shapes = []
    for term in terms:
        levels = {named[factor.source, factor.name]: factor.level for factor in term.factors}
        curved = next((variable for variable, level in levels.items() if level), None)
        shapes.append(Shape(frozenset(levels) - {curved}, curved, max(levels.values())))
    return shapes


class Space:
    """The variables of a search, and the columns that their shapes have on its rows."""

    def __init__(self, rows: Rows, variables: Sequence[Variable]) -> None:
        self.rows, self.variables, self._points = rows, variables, Rows.points(rows)
        self._factor = cache(self._make_factor)
        self._distinct = {v: self._count_values(v) for v in variables}

    def admits(self, shape: Shape) -> bool:
        """Whether the rows can tell its columns apart."""
        if shape.curved and not (
            shape.level in LEVELS
            # One level past the values' number is allowed, which gives each value its own mean.
            and self._distinct[shape.curved]
            > 2 + (freedom(shape.level - 1) if shape.level > 1 else 0)
        ):
            return False
        return shape.width * _ROWS_PER_COLUMN <= len(self.rows)

    @cached_property
    def lines(self) -> Array:
        return np.hstack(
            [self.columns(Shape(frozenset({variable}))) for variable in self.variables]
        )

    def columns(self, shape: Shape) -> Array:
        return self._term(shape)(self._points)

    def finish(self, shapes: Sequence[Shape], every: Rows) -> tuple[Term, ...]:
        """The shapes as terms: centred on `every` row, scaled, and free of repeated columns."""
        if not shapes:
            return ()
        terms = [_centred(self._term(shape), every) for shape in merged(shapes)]
        blocks = [self.lines, *(term(self._points) for term in terms)]
        design = np.hstack(blocks)
        scaled = Scaler.fit(design)(design)
        keep = independent(scaled.T @ scaled / len(scaled), _OWN_VARIANCE)
        _, *kept = split_like(keep, blocks)
        # A group in which the treatment never varies must keep its columns, or it would be given
        # another group's effect. The stages' weak prior then leaves its interval wide.
        kept = [own | (term.sources == {"z", "c"}) for term, own in zip(terms, kept, strict=True)]
        return tuple(
            replace(term, kept=np.flatnonzero(own), scaler=_scaler(term, block[:, own]))
            for term, block, own in zip(terms, blocks[1:], kept, strict=True)
            if own.any()
        )

    def _term(self, shape: Shape) -> Term:
        levels = {v: shape.level * (v == shape.curved) for v in sorted(shape.variables, key=_place)}
        names = [f"curve({v.name})" if level else v.name for v, level in levels.items()]
        return Term(" × ".join(names), tuple(self._factor(*pair) for pair in levels.items()))

    def _make_factor(self, variable: Variable, level: int) -> Factor:
        values = self._points[variable.source]
        basis: Basis = Coordinates(np.array(variable.columns))
        if level:
            basis = Spline.of(values, variable.columns[0], level)
        elif variable.source in "zv":
            # V shares Z's scale, so that a V of pure rounding error stays negligible.
            basis = LinearBasis(Scaler(values.mean(0), Scaler.fit(self.rows.z).scale))
        return Factor(variable.source, basis, variable.name, level)

    def _count_values(self, variable: Variable) -> int:
        """Zero for a category or for several latents, which have no curves."""
        first, *others = variable.columns
        return (
            0
            if others or variable.straight
            else len(np.unique(self._points[variable.source][:, first]))
        )


def _centred(term: Term, every: Rows) -> Term:
    if "c" not in term.sources:
        return term
    weights = every.sample.weights / every.sample.weights.sum()
    blocks = chunks(len(every), term.of_controls(every.points(slice(1))).shape[1])
    sums = [weights[block] @ term.of_controls(every.points(block)) for block in blocks]
    return replace(term, control_mean=np.sum(sums, 0))


def _scaler(term: Term, columns: Array) -> Scaler:
    """A term of the controls is centred already, and must keep its mean of zero over them."""
    scaler = Scaler.fit(columns)
    return replace(scaler, mean=0 * scaler.mean) if "c" in term.sources else scaler
