"""The one covariance routine: a sandwich over rows or clusters, corrected for their leverage."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from heapq import heappop, heappush
from itertools import starmap
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, orth

from latentiv.core.parallel import in_parallel
from latentiv.core.sample import Array, Sample, chunks, cluster_sums, crossing, in_runs
from latentiv.linalg import inverse_root, root, rows_of
from latentiv.stages.covariance import Covariance, Freedom
from latentiv.stages.leverage import HIDDEN, NEGLIGIBLE, Influence, Noise, restoring_factor

# Units of less leverage leave twenty degrees of freedom or more, which hardly move a quantile.
_INFLUENTIAL, _MOST_DIRECTIONS = 0.05, 512
_PSEUDO_EVENTS = 2.0  # for each coefficient, as in Agresti and Coull's interval for a rate


class Equations(NamedTuple):
    """Some rows of a stage, scaled so that it is ordinary least squares on `design`.

    `scores` takes positions among those rows and their residuals, and is linear in the residuals.
    """

    design: Array
    scores: Callable[[Array | slice, Array], Array]


@dataclass(frozen=True)
class Stage:
    """`information` is the design's Gram matrix, and `bread` turns scores into coefficients."""

    at: Callable[[Array], Equations]
    information: Array
    bread: Array

    @cached_property
    def root(self) -> Array:
        return inverse_root(self.information)


def sandwich(
    stages: Sequence[Stage], residuals: Array, sample: Sample, unseen: Array | None = None
) -> Covariance:
    """The covariance of all stages' coefficients, robust to unequal variances and to clusters.

    The stages share `residuals`, which carry the root of the weights. The first column is the
    first listed stage's own, and `unseen` is for that one; see `pseudo_events`. Two-way clusters
    add up as in Cameron, Gelbach and Miller (2011).
    """
    if sample.inflation is not None:
        residuals = residuals * np.sqrt(sample.inflation)[:, None]
    ways: list[Array | None] = [*sample.clusterings] or [None]
    if len(ways) == 2:
        ways.append(crossing(*sample.clusterings))
    bread = block_diag(*(stage.bread for stage in stages))
    passes = [_Pass(stages, residuals, sample.weights, labels, unseen) for labels in ways]
    matrix, *others = (bread @ each.meat() @ bread.T for each in passes)
    freedom = tuple(_freedom(stages, passes[:2]))
    if not others:
        return Covariance(matrix, (), freedom)
    return Covariance(matrix + others[0] - others[1], (matrix, others[0]), freedom)


def least_squares(design: Array, targets: Array, sample: Sample) -> tuple[Array, Covariance]:
    """The coefficients of one weighted regression, with their covariance."""
    scale = np.sqrt(sample.weights / sample.weights.mean())[:, None]
    scaled, targets = design * scale, targets[:, None] * scale
    stage = regression_stage(scaled)
    coef = stage.bread @ (scaled.T @ targets)
    return coef[:, 0], sandwich([stage], targets - scaled @ coef, sample)


def regression_stage(scaled: Array) -> Stage:
    def at(rows: Array) -> Equations:
        design = rows_of(scaled, rows)
        return Equations(design, lambda some, residuals: design[some] * residuals)

    information = scaled.T @ scaled
    half = inverse_root(information)
    return Stage(at, information, half @ half.T)


def pseudo_events(sample: Sample, fitted: Array, scale: Array) -> Array | None:
    """The variance, for each unit of a row's leverage, of events that might as well have happened.

    A group without events has no residuals, and would get an interval of no width. `scale` is what
    the rows' residuals were multiplied by.
    """
    if sample.kind == "continuous":
        return None
    is_rare = np.minimum((1 - 2 * fitted) ** 2, 1.0) if sample.binary else 1.0
    return np.asarray(_PSEUDO_EVENTS * is_rare * scale**2)


class _Direction(NamedTuple):
    """Of a unit, which its first row names. `number` tells the unit's directions apart."""

    leverage: float
    unit: int
    number: int
    direction: Array


def _note(heap: list[_Direction], leverages: Array, units: Array, directions: Array) -> None:
    """Keep the most influential directions that the residuals show."""
    for j in np.flatnonzero((leverages > _INFLUENTIAL) & (leverages <= HIDDEN)):
        heappush(heap, _Direction(leverages[j], units[j], int(j), directions[j].copy()))
        if len(heap) > _MOST_DIRECTIONS:
            heappop(heap)


class _Pass:
    """The scores' covariance under one clustering, or under none."""

    def __init__(
        self,
        stages: Sequence[Stage],
        residuals: Array,
        weights: Array,
        labels: Array | None,
        unseen: Array | None,
    ) -> None:
        self.stages, self.residuals, self.labels, self.unseen = stages, residuals, labels, unseen
        self.scale = np.sqrt(weights / weights.mean())
        self.width = sum(len(stage.bread) for stage in stages)
        self.noise = Noise(residuals.shape[1])
        # The scores of a unit error in each residual column: along hidden directions, and shared.
        self.hidden: list[Array] = []
        self.shared: list[Array] = []
        self.influential: list[list[_Direction]] = [[] for _ in stages]

    def meat(self) -> Array:
        prepared = in_parallel(self._prepared, self._blocks())
        meat = reduce(np.add, starmap(self._of_block, prepared))
        for scores, noise in (
            (self.hidden, self.noise.of_row),
            (self.shared, self.noise.of_cluster),
        ):
            if scores:
                flat = (root(noise).T @ np.stack(scores)).reshape(-1, self.width)
                meat += flat.T @ flat
        return np.asarray(meat)

    def _prepared(self, rows: Array) -> tuple[Array, list[Equations], list[Array]]:
        """The rows' equations and whitened designs: the work that needs no order."""
        equations = [stage.at(rows) for stage in self.stages]
        # Transposed here and below, so that NumPy's inner loops run along the many rows.
        whites = [
            (stage.root.T @ e.design.T).T for e, stage in zip(equations, self.stages, strict=True)
        ]
        return rows, equations, whites

    def _of_block(self, rows: Array, equations: list[Equations], whites: list[Array]) -> Array:
        leverages = np.stack([np.einsum("ij,ij->i", white, white) for white in whites])
        residuals, scale = rows_of(self.residuals, rows), self.scale[rows]
        restored = (np.ascontiguousarray(residuals.T) * restoring_factor(leverages)[:, None]).mT

        labels = None if self.labels is None else self.labels[rows]
        starts = np.flatnonzero(np.diff(rows if labels is None else labels, prepend=-1))
        ends, sizes = np.append(starts[1:], len(rows)), np.add.reduceat(scale**2, starts)
        # A single row is restored already, and needs more only if the fit hides it.
        is_single = ends - starts == 1
        traces = np.add.reduceat(leverages, starts, 1).max(0)
        is_influential, hidden = traces > np.where(is_single, HIDDEN, NEGLIGIBLE), 0
        singles = starts[is_single & ~is_influential]
        for heap, white, each in zip(self.influential, whites, leverages, strict=True):
            some = singles[each[singles] > _INFLUENTIAL]
            _note(heap, each[some], rows[some], white[some] / np.sqrt(each[some, None]))
        for unit in np.flatnonzero(is_influential):
            own = slice(starts[unit], ends[unit])
            influences = [Influence.of(white[own]) for white in whites]
            restored[:, own] = [influence.restore(residuals[own]) for influence in influences]
            for heap, (values, _, directions) in zip(self.influential, influences, strict=True):
                _note(heap, values, np.full(len(values), rows[own.start]), directions.T)
            self._borrow(influences, equations, own, scale[own])
            hidden += influences[0].hidden.shape[1]
            sizes[unit] -= ((scale[own] @ influences[0].hidden) ** 2).sum()
        if labels is None:
            self.noise.add(restored[0], hidden, residuals[:0], sizes[:0])
        else:
            sums = cluster_sums(restored[0] * scale[:, None], labels)
            self.noise.add(restored[0], hidden, sums, sizes)

        every = slice(None)
        scores = [e.scores(every, each) for e, each in zip(equations, restored, strict=True)]
        sums = cluster_sums(np.hstack(scores), labels)
        meat = sums.T @ sums
        if self.unseen is not None:
            events = np.zeros_like(residuals)
            events[:, 0] = np.sqrt(self.unseen[rows] * leverages[0])
            added = equations[0].scores(every, events)
            meat[: added.shape[1], : added.shape[1]] += added.T @ added
        return np.asarray(meat)

    def _borrow(
        self, influences: list[Influence], equations: list[Equations], own: slice, scale: Array
    ) -> None:
        """Keep the scores of errors that no residual shows, until their size is known."""
        hidden = [influence.hidden for influence in influences]
        if not any(each.size for each in hidden):
            return

        def scores(errors: Array) -> Array:
            unit = np.eye(self.residuals.shape[1])
            parts = [
                [
                    e.scores(own, np.outer(each @ (each.T @ errors), column)).sum(0)
                    for column in unit
                ]
                for e, each in zip(equations, hidden, strict=True)
            ]
            return np.hstack(parts)

        self.hidden += map(scores, orth(np.hstack(hidden), 1e-6).T)
        if self.labels is not None:
            self.shared.append(scores(scale))

    def _blocks(self) -> Iterator[Array]:
        """Row numbers in blocks of modest size, in which each cluster is whole and in one run."""
        rows = np.arange(len(self.residuals))
        starts = np.array([block.start for block in chunks(len(rows), 4 * self.width)])
        if self.labels is not None:
            rows = in_runs(self.labels)
            ordered = self.labels[rows]
            starts = np.unique(np.searchsorted(ordered, ordered[starts]))
        yield from np.split(rows, starts[1:])


def _freedom(stages: Sequence[Stage], passes: Sequence[_Pass]) -> Iterator[Freedom]:
    offset = 0
    for position, stage in enumerate(stages):
        found = sorted(
            ((way, unit, j), direction * np.sqrt(leverage))
            for way, each in enumerate(passes)
            for leverage, unit, j, direction in each.influential[position]
        )
        if found:
            places, directions = map(np.array, zip(*found, strict=True))
            starts = np.unique(places[:, :2], axis=0, return_index=True)[1]
            targets = len(stage.bread) // len(stage.root)
            yield Freedom(offset, targets, stage.root, directions.T, starts)
        offset += len(stage.bread)
