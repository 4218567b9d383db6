"""Does A explain the outcome beyond the model? Hansen's test of spare instruments, in effect."""

import numpy as np

from latentiv.core.moments import moment_test
from latentiv.diagnostics.held_out import HeldOut, variance_given_controls, whiten
from latentiv.diagnostics.verdicts import Check, Rule, not_applicable
from latentiv.linalg import gram, regress
from latentiv.stages.terms import Points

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


def check(held_out: HeldOut) -> Check:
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
