"""Does A explain the outcome beyond the model? Hansen's test of spare instruments, in effect."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from latentiv.core.clusters import design_effect
from latentiv.core.level_scores import level_scores
from latentiv.core.moments import moment_test
from latentiv.core.sample import Array, Sample
from latentiv.diagnostics.held_out import HeldOut, variance_given_controls, whiten
from latentiv.diagnostics.verdicts import Check, Rule, not_applicable
from latentiv.inference.model import CausalModel
from latentiv.linalg import gram, regress, residualise
from latentiv.stages.terms import Points, Rows

# The instruments' effect counts as at least this share of the outcome's variance, so that a speck
# is not called large because there is next to no effect to compare it with.
_SMALLEST_EFFECT = 0.02

RULE = Rule(
    matters=0.05,
    finding="Of the instruments' effect on the outcome, {size} bypasses the treatment.",
    reassurance="The instruments agree with each other, though a flaw that all share cannot show.",
    advice="An instrument acts on the outcome directly, or the treatment has more dimensions. "
    "The default's predictions at actions that were tried still hold; the treatment's effect does "
    "not. If the design points to one instrument, move it to the controls.",
)


def check(held_out: HeldOut, every: Sample, z: Array) -> Check:
    """The levels of a large category are compared on `every` row, whose latents are `z`."""
    checks = [_of_columns(held_out)]
    if every.a_levels is not None:
        checks.append(_of_levels(held_out.model, every, z))
    return max(checks, key=lambda found: ("n/a", "pass", "warn", "fail").index(found.verdict))


def _of_levels(model: CausalModel, sample: Sample, z: Array) -> Check:
    """Do a level's rows agree in their errors? The jackknife test of Chao et al. (2014)."""
    assert sample.a_levels is not None
    rows, weights = (
        Rows.of(sample, z, z - model.first_stage.mean(sample.a, sample.c)),
        sample.weights,
    )
    fitted, at_zero = (model.outcome.index(each) for each in (rows, replace(rows, v=0 * z)))
    link = model.outcome.link
    error = sample.y - link.mean(fitted) + link.derivative(fitted) * (fitted - at_zero)
    if model.slopes is not None:
        error -= z @ model.components.axes[:, -len(model.slopes.shift) :] @ model.slopes.shift
    both = np.column_stack([error, sample.y])
    scores = level_scores(sample, both)
    free = residualise(both, sample.given_exogenous, weights)
    free = free if sample.c_levels is None else sample.c_levels.within(free)
    products = free * scores.values * (weights / weights.sum())[:, None]
    (bypassing, total), spare = products.sum(0), max(scores.fit.rank - z.shape[1], 1)
    # Each pair of rows counts twice. The sum is about a centred χ², whose scale this gives.
    pairs = np.average(scores.fit.residuals[:, 0] ** 2, weights=weights) * scores.noise[0, 0]
    sd = np.sqrt(2 * pairs * design_effect(free[:, :1], sample) ** 2 / sample.effective_rows())
    p_value = chdtrc(spare, max(spare + bypassing / (sd + 1e-300) * np.sqrt(2 * spare), 0))
    effect = max(total, bypassing, _SMALLEST_EFFECT * variance_given_controls(sample.y, sample))
    return RULE.judge(bypassing / effect, p_value)


def _of_columns(held_out: HeldOut) -> Check:
    sample, dim = held_out.expanded, held_out.z.shape[1]
    if held_out.sample.a.shape[1] <= dim:
        return not_applicable(
            "Cannot be tested without more instruments than treatment dimensions. Argue it from "
            "how the instruments were assigned."
        )
    a = whiten(sample.a, sample)
    moving = a @ np.linalg.svd(gram(a, held_out.white_z, sample.weights))[0][:, :dim]
    # Which directions are spare is estimated, and that error reaches the test through the
    # confounding that V carries. Putting its linear part back gives the scores the right variance.
    model, points = held_out.model, Points(held_out.sample.c, z=held_out.z, v=held_out.v)
    confounding = model.predictor.total("v", points)
    confounding *= model.outcome.link.derivative(model.predictor(points))
    v = held_out.v / held_out.z.std(0)
    error = held_out.outcome_error + v @ regress(v, confounding, sample.weights)
    if model.slopes is not None:  # many instruments bias 2SLS, which is no fault of theirs
        shift = model.slopes.shift
        error -= held_out.z @ model.components.axes[:, -len(shift) :] @ shift

    test = moment_test(
        error[:, None], a, np.hstack([moving, sample.c]), sample.weights, held_out.groups
    )
    if test is None:
        return not_applicable("Not tested: there are too few rows for so many instruments.")
    through_treatment = (
        gram(moving, sample.y[:, None] - sample.y.mean(), sample.weights) ** 2
    ).sum()
    effect = max(
        test.largest + through_treatment,
        _SMALLEST_EFFECT * variance_given_controls(sample.y, sample),
    )
    return RULE.judge(test.largest / effect, test.p_value)
