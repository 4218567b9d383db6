"""Forward selection of curves and products, then a backward pass, as in MARS (Friedman 1991).

A term stays if an F test of it, allowing for unequal variances and for clusters, is significant
after Bonferroni's correction. The finer level of a curve that is already in needs no correction,
since too coarse a curve biases the answer and too fine a one only blurs it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import comb, log
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from latentiv.core.sample import Array, Variable
from latentiv.linalg import split_like, whitener
from latentiv.stages.selection.candidates import Shape, Space, merged
from latentiv.stages.selection.screening import Screen
from latentiv.stages.splines import freedom
from latentiv.stages.terms import Rows, Term

_LEVEL = 0.02  # for all terms of one order together
_LEAST_F = 2.0  # below it a term adds more noise than it takes away bias (Mallows)
_CELLS, _FEWEST_ROWS, _MOST_ROWS = 1_000_000, 10_000, 100_000  # rows times variables, searched
_ROWS_PER_COLUMN = 10  # of all chosen terms together
_MOST_COLUMNS = 600  # the stages' cost grows with the square
# A shape this far from significance is not tried again until the noise has fallen this much.
_HOPELESS_P, _NOISE_FALL = 0.2, 0.7
_BATCH_COLUMNS = 64  # projected at once, since reading the basis takes longer than using it
_MOST_LEVERAGE = 0.99
_NEGLIGIBLE = 1e-9  # a share of variance that rounding could cause


@dataclass(frozen=True)
class Rules:
    """What one stage's search may choose.

    A term must explain `least_r_squared` of some combination of the targets, whose scale the
    caller sets. `companions` names further terms that a term brings with it.
    """

    allowed: Callable[[Shape], bool]
    least_r_squared: float = 0.0
    companions: Callable[[Shape], Iterable[Shape]] = lambda _: ()

    def needed(self, shape: Shape) -> set[Shape]:
        parts = set(shape.parts())
        return parts | {companion for part in parts for companion in self.companions(part)}


class _Test(NamedTuple):
    f: float
    p_value: float
    r_squared: float
    gain: float  # in BIC, which ranks the candidates


def choose_terms(
    rows: Rows,
    variables: Sequence[Variable],
    targets: Array,
    rules: Rules,
    required: Sequence[Shape] = (),
    nuisance: Callable[[Rows], Array] | None = None,
) -> tuple[Term, ...]:
    """The `required` terms, and those that predict the targets beyond them and all lines.

    `nuisance` gives further columns that the search holds fixed.
    """
    if not variables:
        return ()
    searched = _searched_rows(rows, variables)
    space = Space(rows.take(searched), variables)
    lines = space.lines
    fixed = lines if nuisance is None else np.hstack([lines, nuisance(space.rows)])
    search = _Search(space, fixed, targets[searched], rules, required)
    search.forward()
    search.backward()
    return space.finish(search.chosen, rows)


def build_terms(
    rows: Rows, variables: Sequence[Variable], shapes: Sequence[Shape]
) -> tuple[Term, ...]:
    """The terms of these shapes, as far as the rows admit them, without a search."""
    if not shapes:
        return ()
    space = Space(rows.take(_searched_rows(rows, variables)), variables)
    return space.finish([shape for shape in shapes if space.admits(shape)], rows)


def _searched_rows(rows: Rows, variables: Sequence[Variable]) -> Array | slice:
    limit = int(np.clip(_CELLS // len(variables), _FEWEST_ROWS, _MOST_ROWS))
    return rows.sample.some(limit, np.random.default_rng(0))


class _Search:
    """Holds an orthonormal `basis` of the design so far, and the targets' `residuals` from it."""

    def __init__(
        self, space: Space, fixed: Array, targets: Array, rules: Rules, required: Sequence[Shape]
    ) -> None:
        self.space, self.rules, sample = space, rules, space.rows.sample
        self.root = np.sqrt(sample.weights / sample.weights.mean())[:, None]
        self.units, self.rows = sample.units, len(sample)
        self.levels = sample.c_levels
        self.basis = self.root / np.sqrt(self.rows)
        self.leverage = self.basis[:, 0] ** 2
        self.residuals = self._beyond(targets * self.root)
        self.floor = _NEGLIGIBLE * (self.residuals**2).sum() / self.rows + 1e-300
        self.required = self.chosen = merged(p for shape in required for p in rules.needed(shape))
        start = self._scaled(np.hstack([fixed, *map(space.columns, self.chosen)]))
        self._extend(_orthonormal(self._beyond(start), _NEGLIGIBLE))
        self.hopeless: dict[Shape, Array] = {}  # with the targets' noise when each was tried
        self.start, self.start_residuals = self.basis, self.residuals

    def forward(self) -> None:
        screen, entered = Screen(self.space, self.rules.allowed), True
        while entered:
            white = self.residuals @ self._whitener(self.residuals)
            finer = [replace(s, level=s.level + k) for s in self.chosen if s.level for k in (1, 2)]
            finer = [s for s in finer if self.rules.allowed(s) and self.space.admits(s)]
            candidates = dict.fromkeys([*screen.shortlist(self.chosen, white * self.root), *finer])
            gains = {shape: test.gain for shape, test, _ in self._passing(candidates)}
            # Each is tried again beside the better ones. One that shares a variable with those
            # waits for the next round, in which a truer term may be on offer.
            touched: set[Variable] = set()
            for shape in sorted(gains, key=lambda shape: -gains[shape]):
                if touched & shape.variables:
                    continue
                for _, _, directions in self._passing([shape]):
                    self._extend(directions)
                    self.chosen = merged([*self.chosen, *self.rules.needed(shape)])
                    touched |= shape.variables
            entered = bool(touched)

    def backward(self) -> None:
        """Drop, one by one, the terms that only stood in for later ones."""
        self.basis, self.leverage = self.start, (self.start**2).sum(1)
        free = [shape for shape in self.chosen if shape not in self.required]
        blocks = {shape: self._beyond(self.space.columns(shape) * self.root) for shape in free}
        while blocks:
            needed = {p for shape in self.chosen for p in self.rules.needed(shape) - {shape}}
            tests = self._tests_of_dropping(blocks)
            weak = [
                shape
                for shape, test in tests.items()
                if not any(shape.covers(part) for part in needed)
                and not self._passes(shape, test, self.required)
            ]
            if not weak:
                return
            weakest = max(weak, key=lambda shape: tests[shape].p_value)
            del blocks[weakest]
            self.chosen = merged([*blocks, *self.required])

    def _passing(self, shapes: Iterable[Shape]) -> Iterator[tuple[Shape, _Test, Array]]:
        """Those that may enter, each with its test and the directions that it adds."""
        noise = (self.residuals**2).sum(0)
        worth_trying = (
            s for s in shapes if (noise < _NOISE_FALL * self.hopeless.get(s, np.inf)).any()
        )
        for batch in self._batches(worth_trying):
            blocks = [self._scaled(np.hstack(columns)) for columns in batch.values()]
            for shape, block in zip(
                batch, split_like(self._beyond(np.hstack(blocks)), blocks), strict=True
            ):
                directions = _orthonormal(block, _NEGLIGIBLE)
                explained = directions.T @ self.residuals
                test = self._test(directions, explained, self.residuals - directions @ explained)
                if self._passes(shape, test, self.chosen):
                    yield shape, test, directions
                elif test.p_value > _HOPELESS_P:
                    self.hopeless[shape] = noise

    def _batches(self, shapes: Iterable[Shape]) -> Iterator[dict[Shape, list[Array]]]:
        """The columns that each shape would add, if there is room for them."""
        known = {(old.lines, old.curved): old for old in self.chosen}
        room = min(_MOST_COLUMNS, self.rows / _ROWS_PER_COLUMN) - sum(s.width for s in self.chosen)
        batch: dict[Shape, list[Array]] = {}
        for shape in shapes:
            pairs = [(p, known.get((p.lines, p.curved))) for p in merged(self.rules.needed(shape))]
            new = {
                part: old.width if old else 0
                for part, old in pairs
                if not (old and old.covers(part))
            }
            if new and sum(part.width - had for part, had in new.items()) <= room:
                batch[shape] = [self.space.columns(part) for part in new]
            if (
                sum(block.shape[1] for blocks in batch.values() for block in blocks)
                >= _BATCH_COLUMNS
            ):
                yield batch
                batch = {}
        if batch:
            yield batch

    def _tests_of_dropping(self, blocks: dict[Shape, Array]) -> dict[Shape, _Test]:
        design = np.hstack(list(blocks.values()))
        inverse = np.linalg.inv(
            design.T @ design + _NEGLIGIBLE * self.rows * np.eye(design.shape[1])
        )
        dual = design @ inverse  # each column is orthogonal to all others of the design
        left = self.start_residuals - dual @ (design.T @ self.start_residuals)
        tests = {}
        for shape, own in zip(blocks, split_like(dual, blocks.values()), strict=True):
            directions = _orthonormal(own, 1e-12 * (own**2).sum())
            tests[shape] = self._test(directions, directions.T @ self.start_residuals, left)
        return tests

    def _test(self, directions: Array, explained: Array, left: Array) -> _Test:
        """`explained` is the targets' coordinates along the directions, and `left` the residual."""
        if not explained.size:
            return _Test(0.0, 1.0, 0.0, -np.inf)
        white = self._whitener(left)
        along, sizes, across = np.linalg.svd(explained @ white, full_matrices=False)
        # The design effect (Rao and Scott 1981): on average, and where the term found most.
        # Residuals are those of leaving a row out (HC3), since a curve can pass through far rows.
        leverage = np.minimum(self.leverage + (directions**2).sum(1), _MOST_LEVERAGE)
        scores = directions * (left @ white @ across[0] / (1 - leverage))[:, None]
        sums = self.space.rows.sample.unit_sums(scores)
        design_effect = max((sums**2).sum(0).mean(), ((sums @ along[:, 0]) ** 2).sum(), 1.0)
        f = (sizes**2).sum() / design_effect / explained.size
        p_value = fdtrc(explained.size, self.units - 1, f)
        gain = self.rows * np.log1p(sizes**2 / self.rows).sum() - explained.size * log(self.rows)
        return _Test(f, p_value, np.linalg.norm(explained, 2) ** 2 / self.rows, gain)

    def _passes(self, shape: Shape, test: _Test, earlier: Sequence[Shape]) -> bool:
        order = len(shape.variables)
        rivals = (order + 1) * comb(len(self.space.variables), order)  # any factor may be curved
        rivals *= freedom(shape.level) if shape.level else 1  # simple curves get most of the level
        level = _LEVEL if any(shape.covers(old) for old in earlier) else _LEVEL / rivals
        is_large = test.f > _LEAST_F and test.r_squared > max(
            self.rules.least_r_squared, self.floor
        )
        return is_large and test.p_value < level

    def _whitener(self, residuals: Array) -> Array:
        spare = max(self.rows - self.basis.shape[1], 1)
        return whitener(residuals.T @ residuals / spare + self.floor * np.eye(residuals.shape[1]))

    def _beyond(self, columns: Array) -> Array:
        if self.levels is not None:
            columns = self.levels.within(columns / self.root) * self.root
        return columns - self.basis @ (self.basis.T @ columns)

    def _scaled(self, columns: Array) -> Array:
        columns = columns * self.root
        return columns / (np.linalg.norm(columns, axis=0) + 1e-300)

    def _extend(self, directions: Array) -> None:
        self.basis = np.hstack([self.basis, directions])
        self.leverage = self.leverage + (directions**2).sum(1)
        self.residuals = self.residuals - directions @ (directions.T @ self.residuals)


def _orthonormal(columns: Array, least: float) -> Array:
    """A basis of the directions in which the columns have a sum of squares above `least`."""
    values, vectors = np.linalg.eigh(columns.T @ columns)
    return columns @ (vectors[:, values > least] / np.sqrt(values[values > least]))
