"""Categories of many levels as a few dense columns, which every stage can take.

An instrument becomes its jackknife scores. A control becomes the level means of the treatment and
of every other column, which give a line the same slope as the indicators do (Mundlak 1978). Curves
are fitted within levels; see `terms.WithinRows`.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigvals

from latentiv.core.level_scores import level_scores
from latentiv.core.levels import lies_in_one
from latentiv.core.sample import Array, Sample
from latentiv.linalg import gram, independent, residualise, side_by_side
from latentiv.stages.first_stage import expanded
from latentiv.stages.leverage import HIDDEN
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.terms import Rows, Term

_OWN_VARIANCE = 1e-10  # of a standardised column's level means


def condensed(sample: Sample, z: Array, terms: tuple[Term, ...] = ()) -> Sample:
    """The sample for these latents and first-stage terms. Condensing again changes nothing."""
    if sample.a_levels is not None and sample.a_table is None:
        sample = _with_scores(sample, z)
    if sample.c_levels is not None and sample.c_table is None:
        sample = _with_level_means(sample, z, terms)
    return sample


def without_level_effects(sample: Sample, outcome: OutcomeModel) -> Sample:
    """The outcome less the absorbed controls' own effects, which average to zero."""
    if outcome.level_effects is None or sample.c_levels is None:
        return sample
    return replace(sample, y=sample.y - outcome.level_effects(sample.c_levels.codes)[:, 0])


def with_level_effects(outcome: OutcomeModel, rows: Rows) -> OutcomeModel:
    """Under a curved link the level means stand for them (Chamberlain 1980)."""
    sample = rows.sample
    if sample.c_levels is None or not outcome.link.is_linear:
        return outcome
    residuals = sample.y - outcome.index(rows)
    centred = residuals - np.average(residuals, weights=sample.weights)
    return replace(outcome, level_effects=sample.c_levels.effects(centred[:, None]))


def enclosed_rows(sample: Sample) -> Array:
    """For each row and absorbed category, whether its level lies within one cluster."""
    assert sample.c_levels is not None
    enclosed = np.zeros(sample.c_levels.codes.shape, bool)
    for own, codes in zip(enclosed.T, sample.c_levels.codes.T, strict=True):
        for labels in sample.clusterings:
            own |= lies_in_one(codes, labels)[codes]
    return enclosed


def _with_scores(sample: Sample, z: Array) -> Sample:
    """Two rows of a level are in each other's score, which the sandwich does not see.

    That adds at most the scores' share of noise to any variance (Chao et al. 2012).
    """
    scores, weights = level_scores(sample, z / z.std(0)), sample.weights
    free = residualise(scores.values, sample.given_exogenous, weights)
    total = gram(free, free, weights) + 1e-12 * np.eye(z.shape[1])
    noise_share = np.clip(eigvals(scores.noise, total).real.max(), 0, 1)
    joined = scores.joined(sample, np.eye(z.shape[1]))
    return replace(joined, inflation=np.full(len(sample), 1 + noise_share))


def _with_level_means(sample: Sample, z: Array, terms: tuple[Term, ...]) -> Sample:
    levels, wide = sample.c_levels, expanded(sample, terms)
    assert levels is not None
    weights = sample.weights / sample.weights.sum()
    values = side_by_side(wide.c, wide.a, z / z.std(0))
    table = levels.effects(values - weights @ values)
    means, own = table(levels.codes), wide.c.shape[1]
    both = side_by_side(values[:, :own] - weights @ wide.c, means)
    products = gram(both, both, weights)
    kept = np.flatnonzero(independent(products, _OWN_VARIANCE)[own:])
    scaling = np.eye(table.width)[:, kept] / np.sqrt(np.diag(products)[own + kept])
    # A level within one cluster takes nothing from that cluster's sum.
    leverage = (levels.leverages() * ~enclosed_rows(sample)).sum(1)
    inflation = 1 / (1 - np.minimum(leverage, HIDDEN))
    return replace(
        sample,
        c=side_by_side(sample.c, means @ scaling),
        c_table=table.mapped(scaling),
        inflation=inflation if sample.inflation is None else inflation * sample.inflation,
    )
