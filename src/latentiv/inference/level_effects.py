"""What the levels of large categories add to an answer, and to its variance."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from latentiv.core.level_scores import fit_levels, left_out_together
from latentiv.core.levels import LevelTable
from latentiv.core.sample import Array, Sample
from latentiv.records import record
from latentiv.stages.condensing import enclosed_rows
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.sandwich import pseudo_events
from latentiv.stages.terms import Rows

_POOLED_ROWS = 4  # a level's variance counts the pooled one as so many rows, so a lone row has one


class Added(NamedTuple):
    """`doubt` is the variance over the root of its degrees of freedom."""

    value: Array | float = 0.0
    variance: Array | float = 0.0
    doubt: Array | float = 0.0


NOTHING = Added()


@record("level_effects")
class LevelEffects:
    """New rows of instruments and controls end in the codes of their large categories.

    `scores` and `means` turn those into the stages' columns. `arms` holds an `Added` for each level
    of an instrument. `sites` holds each absorbed level's effect, and the share of a row's variance
    that its estimate has. `unseen` is that share for the mean of all levels, as far as clusters
    hide it. A row's variance is `noise` at a set treatment, and `action_noise` under an action.
    """

    scores: LevelTable | None = None
    means: LevelTable | None = None
    arms: LevelTable | None = None
    sites: LevelTable | None = None
    unseen: float = 0.0
    noise: float = 0.0
    action_noise: float = 0.0

    @classmethod
    def of(cls, outcome: OutcomeModel, rows: Rows) -> LevelEffects:
        """All but the `arms`."""
        sample, effects = rows.sample, outcome.level_effects
        found, levels = cls(sample.a_table, sample.c_table), sample.c_levels
        if levels is None or effects is None:
            return found
        weights = sample.weights / sample.weights.sum()
        shares = [
            np.bincount(codes, sample.weights**2) / mass**2
            for codes, mass in zip(levels.codes.T, levels.masses, strict=True)
        ]
        left = max(1 - sum(map(len, shares)) / len(sample), 0.1)
        # What the treatment leaves of the outcome, and what its expected value leaves.
        settings = (replace(rows, z=z, v=0 * z) for z in (rows.z, rows.z - rows.v))
        errors = np.column_stack([sample.y - outcome.index(each) for each in settings])
        noise, action_noise = weights @ (errors - weights @ errors) ** 2 / left
        sites = LevelTable(effects.starts, np.column_stack([effects.values, np.hstack(shares)]))
        unseen = float(weights**2 @ enclosed_rows(sample).any(1))
        return replace(found, sites=sites, unseen=unseen, noise=noise, action_noise=action_noise)

    def actions(self, a: Array) -> Array:
        return a if self.scores is None else self.scores.widened(a)

    def controls(self, c: Array | None) -> Array | None:
        return c if self.means is None or c is None else self.means.widened(c)

    def at_mean_level(self, a: Array) -> Array:
        """The stages' instruments with no level's score."""
        assert self.scores is not None
        return np.pad(a[:, : -self.scores.width], ((0, 0), (0, self.scores.width)))

    def at_treatment(self, c: Array | None) -> Added:
        return self._of_site(c, self.noise)

    def under(self, a: Array, c: Array | None) -> Added:
        site = self._of_site(c, self.action_noise)
        if self.arms is None:
            return site
        return Added(*(own + other for own, other in zip(self.arms(a).T, site, strict=True)))

    def between(self, a0: Array, a1: Array) -> Added:
        if self.arms is None:
            return NOTHING
        before, after = self.arms.places(a0), self.arms.places(a1)
        old, new = (self.arms.values[at] * (before != after)[:, :, None] for at in (before, after))
        _, variance, _ = (old + new).sum(1).T
        return Added((new - old).sum(1)[:, 0], variance, np.hypot(old, new).sum(1)[:, 2])

    def _of_site(self, c: Array | None, noise: float) -> Added:
        if self.sites is None or c is None:
            return Added(variance=noise * self.unseen)
        effect, share = self.sites(c).T
        return Added(effect, noise * share)


def arm_effects(sample: Sample, left: Array, of_outcome: bool) -> LevelTable:
    """The effect of each level of an instrument on what the stages leave, as an `Added`."""
    assert sample.a_levels is not None
    fit, weights = fit_levels(sample, left[:, None]), sample.weights
    residuals, errors = fit.residuals[:, 0], []
    absorbed = 0 if sample.c_levels is None else len(np.hstack(sample.c_levels.masses))
    squares = residuals**2 / max(1 - (absorbed + sample.exogenous_width) / len(sample), 0.1)
    pooled = squares.sum() / max(len(sample) - fit.rank, 1)
    events = pseudo_events(sample, sample.y - residuals, weights) if of_outcome else None
    for codes, mass in zip(sample.a_levels.codes.T, sample.a_levels.masses, strict=True):
        rows, squared_weight = np.bincount(codes), np.bincount(codes, weights**2)
        freedom = rows - 1.0 + _POOLED_ROWS
        seen = np.bincount(codes, weights**2 * squares) * rows / squared_weight
        variance = squared_weight * (seen + _POOLED_ROWS * pooled) / freedom
        if (cells := left_out_together(codes, sample)) is not None:
            variance += _shared_by_cells(codes, cells.codes[:, 0], weights, residuals, pooled)
        if events is not None:
            variance += np.bincount(codes, events) / rows
        errors.append(np.column_stack([variance, variance / np.sqrt(freedom)]) / mass[:, None] ** 2)
    return LevelTable(fit.table.starts, np.hstack([fit.table.values, np.vstack(errors)]))


def _shared_by_cells(
    codes: Array, cells: Array, weights: Array, residuals: Array, pooled: float
) -> Array:
    """The variance of each level's sum from what its rows in one cluster share, by moments."""
    level = np.zeros(cells.max() + 1, int)
    level[cells] = codes
    mass, own = np.bincount(cells, weights), np.bincount(cells, weights**2)
    left = 1 - mass / np.bincount(codes, weights)[level]
    excess = (np.bincount(cells, weights * residuals) ** 2 - pooled * own * left).sum()
    pairs = mass**2 - own
    return np.bincount(level, pairs) * max(excess, 0.0) / max(pairs @ left, 1e-300)
