"""Is E[Z | A] linear? The kernel conditional-moment test that Rep4Ex (appendix E.2) proposes."""

import numpy as np

from latentiv.inference.diagnostics.evidence import Evidence
from latentiv.inference.diagnostics.verdicts import Check, Rule, not_applicable
from latentiv.inference.identification import bending
from latentiv.inference.moments import MomentTest, moment_test
from latentiv.networks import Scaler
from latentiv.sample import Array, Sample

RULE = Rule(
    matters=0.06,
    finding="Curvature in the instruments explains {size} of the treatment's variance.",
    reassurance="A straight-line first stage describes it well.",
    advice="Do not trust predictions for new actions. Transform the instruments, or add the "
    "squares and products that their mechanism suggests.",
)


def kernel_moment_test(z: Array, a: Array, rng: np.random.Generator) -> MomentTest:
    """Test that E[z | a] is linear, for independent rows on which z's encoder did not train.

    The statistic is the maximum moment restriction of the linear regression's residuals under a
    Gaussian kernel on `a`, in random features. It does not depend on affine maps of `z`. Where no
    curve is possible, as with one binary instrument, the p-value is 1.
    """
    z, a = (Scaler.fit(values)(values) for values in (z, a))
    test = bending(Sample(z, z[:, 0], a, np.zeros((len(z), 0)), np.ones(len(z))), rng)
    return test or MomentTest(1.0, np.zeros((z.shape[1],) * 2))


def check(evidence: Evidence) -> Check:
    sample, features = evidence.sample, evidence.instrument_features
    regressors = np.hstack([sample.a, sample.c])
    test = moment_test(evidence.white_z, features, regressors, sample.weights, evidence.groups)
    if test is None:
        return not_applicable(
            "Nothing to test: with binary or categorical instruments, any response is linear."
        )
    return RULE.judge(test.largest, test.p_value)
