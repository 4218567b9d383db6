"""Is E[Z | A] linear? The kernel conditional-moment test that Rep4Ex (appendix E.2) proposes."""

import numpy as np

from latentiv.core.moments import moment_test
from latentiv.diagnostics.held_out import HeldOut
from latentiv.diagnostics.verdicts import Check, Rule, not_applicable

RULE = Rule(
    matters=0.06,
    finding="Curvature in the instruments explains {size} of the treatment's variance.",
    reassurance="A straight-line first stage describes it well.",
    advice="Do not trust predictions for new actions. Transform the instruments, or add the "
    "squares and products that their mechanism suggests.",
)


def check(held_out: HeldOut) -> Check:
    sample, features = held_out.sample, held_out.instrument_features
    regressors = np.hstack([sample.a, sample.c])
    test = moment_test(held_out.white_z, features, regressors, sample.weights, held_out.groups)
    if test is None:
        return not_applicable(
            "Nothing to test: with binary or categorical instruments, any response is linear."
        )
    return RULE.judge(test.largest, test.p_value)
