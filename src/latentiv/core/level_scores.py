"""An instrument of many levels, such as a judge or a guide, as a few columns of scores.

A row's score is its level's effect on some targets, estimated without the row or its cluster. That
is the jackknife instrument of Kolesár (2013), which the number of levels does not bias.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from latentiv.core.levels import Levels, LevelTable, lies_in_one, linked
from latentiv.core.sample import Array, Sample, crossing
from latentiv.linalg import gram, regress

_NO_VARIANCE = 1e-10  # of a standardised column within the levels
_LEAST_LEFT = 0.1  # of a row's variance; with less its level has no other row to speak for it


class LevelFit(NamedTuple):
    """The levels' effects beyond all controls and other instruments, of which `rank` are free."""

    table: LevelTable
    residuals: Array
    rank: int


class Scores(NamedTuple):
    """`noise` is the covariance that the scores would have if no level had an effect."""

    values: Array
    fit: LevelFit
    noise: Array

    def joined(self, sample: Sample, directions: Array) -> Sample:
        """The sample with these combinations, standardised, as its last instruments."""
        weights, scores = sample.weights / sample.weights.sum(), self.values @ directions
        mean = weights @ scores
        sd = np.sqrt(weights @ (scores - mean) ** 2) + 1e-300
        table = self.fit.table.mapped(directions / sd, -mean / sd)
        return replace(sample, a=np.hstack([sample.a, (scores - mean) / sd]), a_table=table)


def fit_levels(sample: Sample, targets: Array) -> LevelFit:
    """Where controls enclose levels, as courts do judges, effects are relative to their own."""
    assert sample.a_levels is not None
    arms, weights = sample.a_levels, sample.weights
    every, dense = arms.beside(sample.c_levels), sample.given_exogenous
    left = every.within(dense)
    varies = np.average(left**2, 0, weights) > _NO_VARIANCE
    targets = targets - dense[:, varies] @ regress(left[:, varies], targets, weights)
    joint = every.effects(targets)

    effects, rank = [], 0
    for k, (codes, mass) in enumerate(zip(arms.codes.T, arms.masses, strict=True)):
        own = joint.values[arms.starts[k] :][: len(mass)]
        enclosing = _enclosing(codes, every.codes[:, len(arms.masses) :])
        effects.append(Levels(enclosing[:, None], mass).within(own))
        rank += len(mass) - 1 - max(enclosing.max(), _enclosing(codes, arms.codes[:, :k]).max())
    table = LevelTable(arms.starts, np.vstack(effects))
    if (
        enclosed := dense[:, ~varies][:, arms.within(dense[:, ~varies]).var(0) < _NO_VARIANCE]
    ).size:
        explained = arms.effects(enclosed @ regress(enclosed, table(arms.codes), weights))
        table = LevelTable(arms.starts, table.values - explained.values)
    return LevelFit(table, targets - joint(every.codes), max(rank - enclosed.shape[1], 0))


def level_scores(sample: Sample, targets: Array) -> Scores:
    assert sample.a_levels is not None
    arms, weights, fit = sample.a_levels, sample.weights, fit_levels(sample, targets)
    leverage, own = np.zeros(len(sample)), np.zeros(targets.shape)
    for codes, mass in zip(arms.codes.T, arms.masses, strict=True):
        share, residuals = weights / mass[codes], fit.residuals
        if (cells := left_out_together(codes, sample)) is not None:
            share, residuals = share / cells.leverages()[:, 0], cells.fitted(residuals)
        leverage += share
        own += share[:, None] * residuals
    # The controls take their part of each level's leverage, and add their own.
    free = fit.rank / sum(map(len, arms.masses))
    left = 1 - free * leverage - (sample.exogenous_width - 1) / len(sample)
    left -= 1 / len(sample) if sample.c_levels is None else sample.c_levels.leverages().sum(1)
    has_others = (left > _LEAST_LEFT) & (leverage < len(arms.masses) * (1 - 1e-9))
    gain = has_others * free / np.maximum(left, _LEAST_LEFT)
    values = fit.table(arms.codes) * has_others[:, None] - gain[:, None] * own
    spread = np.sqrt(gain * arms.leverages().sum(1) / np.maximum(left, _LEAST_LEFT))[:, None]
    return Scores(values, fit, gram(spread * fit.residuals, spread * fit.residuals, weights))


def left_out_together(codes: Array, sample: Sample) -> Levels | None:
    """A level's rows in one cluster; each row alone if that cluster holds the whole level."""
    if sample.clusters is None or sample.clusters_assumed:
        return None
    is_alone = lies_in_one(codes, sample.clusters)[codes]
    labels = np.where(is_alone, np.arange(len(codes)), sample.clusters)
    return Levels(crossing(codes, labels)[:, None], sample.weights)


def _enclosing(codes: Array, others: Array) -> Array:
    """The finest groups of levels that some other category keeps apart."""
    labellings = [np.zeros(codes.max() + 1, int), *(linked(codes, other) for other in others.T)]
    return max(labellings, key=np.max)
