"""Does the first stage give E[Z | A]? The kernel conditional-moment test of Rep4Ex E.2."""

import numpy as np

from latentiv.core.moments import moment_test
from latentiv.diagnostics.held_out import HeldOut
from latentiv.diagnostics.verdicts import Check, Rule, not_applicable

RULE = Rule(
    matters=0.06,
    finding="Curvature that the first stage misses explains {size} of the treatment's variance.",
    reassurance="The first stage describes it well.",
    advice="Use predictions only at actions that were tried. The default settings choose curves "
    "and products of the raw columns. If this is a default fit, the treatment was not recovered.",
)


def check(held_out: HeldOut) -> Check:
    sample, features = held_out.expanded, held_out.instrument_features
    regressors = np.hstack([sample.a, sample.c])
    test = moment_test(held_out.white_z, features, regressors, sample.weights, held_out.groups)
    if test is None or not held_out.sample.given_widths[0]:
        return not_applicable(
            "Nothing to test: with binary or categorical instruments, any response is linear."
        )
    return RULE.judge(test.largest, test.p_value)
