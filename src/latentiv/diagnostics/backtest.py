"""Fitted on the inner part of A's range, do the two stages predict the outer part?"""

from dataclasses import replace

import numpy as np

from latentiv.core.moments import GROUPS, affordable_features, kernel_features, moment_test
from latentiv.core.sample import Array, Sample, some_rows
from latentiv.diagnostics.held_out import (
    HeldOut,
    variance_given_controls,
)
from latentiv.diagnostics.verdicts import Check, Rule, not_applicable
from latentiv.errors import DivergenceError, InputError, NotIdentifiedError
from latentiv.linalg import gram, residualise, whitener
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel, SecondStageMethod
from latentiv.stages.terms import Points, design_of

_INNER_SHARE = 0.7
_MOST_ROWS = {"quick": 1_500, "standard": 3_000, "thorough": 10_000}
_FEWEST_ROWS = 40
_DRAWS = 4
_OWN_NOISE = 4.0  # times the inner fit's variance: an error that its own interval would cover

RULE = Rule(
    matters=0.12,
    finding="Predicting the outer instrument settings from the inner ones, the systematic error "
    "is {size} of the outcome's variance.",
    reassurance="The model extrapolated well this far; further out remains untested.",
    advice="The response changes its shape towards the edge. Use predictions inside the observed "
    "range only.",
)


def check(held_out: HeldOut, method: SecondStageMethod) -> Check:
    """The encoder is kept, and only the stages are fitted again."""
    sample, context = held_out.sample, held_out.context
    rng, limit = context.rng("backtest"), _MOST_ROWS[context.effort]
    inside = _inner_rows(sample)
    if inside is None:
        return not_applicable(
            "Not tested: the instruments take too few values to have an inner and an outer range."
        )
    inner_rows, outer_rows = (
        rows[some_rows(len(rows), limit, rng)] for rows in map(np.flatnonzero, (inside, ~inside))
    )
    if len(outer_rows) < _FEWEST_ROWS:
        return not_applicable("Not tested: too few rows lie in the instruments' outer range.")
    # The absorbed levels' effects have left the outcome, and too few rows of each are here.
    sample = replace(sample, a_levels=None, c_levels=None)
    inner, outer, z = sample.take(inner_rows), sample.take(outer_rows), held_out.z[inner_rows]
    if not np.ptp(z, axis=0).all():
        return not_applicable("Not tested: a treatment does not vary among the inner rows.")

    first_stage = held_out.model.first_stage
    # Intervals allow for continuing the first stage's curves, so then only f is put to the test.
    if not first_stage.chosen:
        first_stage = FirstStage.fit(z, inner)
    v = z - first_stage.mean(inner.a, inner.c)
    brief = replace(context, effort="quick", progress=False)
    try:
        outcome = method.fit(z, v, inner, first_stage, brief)
    except (InputError, NotIdentifiedError, DivergenceError) as error:
        return not_applicable(f"Not tested: the inner rows alone could not be fitted. {error}")

    # E[Y | do(a)] averages over V. A few draws a row suffice: their noise is not systematic.
    centres = first_stage.mean(outer.a, outer.c)
    draws = v[rng.choice(len(v), (_DRAWS, len(outer)), p=inner.weights / inner.weights.sum())]
    if outcome.estimand in ("compliers", "responders"):  # V may depend on A, so each keeps its own
        draws = (held_out.z[outer_rows] - centres)[None]
    predicted = np.mean([outcome.mean(centres + d, d, outer.c) for d in draws], axis=0)
    level = np.average(inner.y - outcome.mean(z, v, inner.c), weights=inner.weights)
    size, p_value = _systematic(outer.y - predicted - level, inner, outer, rng)
    size -= _OWN_NOISE * _variance(outcome, centres, draws, outer)
    spread = max(variance_given_controls(rows.y, rows) for rows in (sample, outer))
    return RULE.judge(size / spread, p_value)


def _variance(outcome: OutcomeModel, centres: Array, draws: Array, outer: Sample) -> float:
    """The mean variance of the outer predictions, if the stage has a covariance of its own."""
    if outcome.covariance is None:
        return 0.0
    gradient = np.zeros((len(outer), len(outcome.coef)))
    for v in draws:
        design = design_of(outcome.terms, Points(outer.c, z=centres + v, v=v))
        gradient += design * outcome.link.derivative(design @ outcome.coef)[:, None] / len(draws)
    return float(np.average(outcome.covariance.variance(gradient).value, weights=outer.weights))


def _inner_rows(sample: Sample) -> Array | None:
    """The rows nearest the centre of the instruments that have a range; None if none has."""
    a = sample.a
    given = a[:, : sample.given_widths[0]]
    ranged = given[:, ((given != given.min(0)) & (given != given.max(0))).any(0)]
    if not ranged.size:
        return None
    centred = ranged - np.average(ranged, 0, sample.weights)
    radius = np.linalg.norm(centred @ whitener(gram(centred, centred, sample.weights)), axis=1)
    inside = radius <= np.quantile(radius, _INNER_SHARE)
    varied = residualise(a[inside], sample.c[inside], sample.weights[inside])
    least_variance = np.linalg.eigvalsh(gram(varied, varied, sample.weights[inside]))[0]
    return inside if least_variance > 1e-8 else None


def _systematic(
    error: Array, inner: Sample, outer: Sample, rng: np.random.Generator
) -> tuple[float, float]:
    """The mean square of E[error | A], and the p-value of its being zero."""
    features = kernel_features(outer.a, affordable_features(outer, 48), rng)
    features = np.hstack([outer.a, features, np.ones((len(outer), 1))])
    # The inner fit is itself noisy. This factor is its share for a straight line in A.
    leverage = np.trace(np.linalg.pinv(inner.a.T @ inner.a) @ outer.a.T @ outer.a)
    noise = 1 + leverage / outer.a.shape[1]
    groups = outer.folds(GROUPS, rng)
    test = moment_test(error[:, None], features, None, outer.weights, groups, noise)
    return (test.largest, test.p_value) if test else (0.0, 1.0)
