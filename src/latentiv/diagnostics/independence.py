"""Are the control variables independent of A? Their mean is linearity's; this tests their shape."""

from dataclasses import replace

import numpy as np

from latentiv.core.moments import moment_test
from latentiv.diagnostics.held_out import HeldOut
from latentiv.diagnostics.verdicts import Check, Rule, not_applicable
from latentiv.linalg import gram, residualise

# The share of the latents' variance that a good encoder may get wrong. Control variables that are
# no larger than this are mostly that error, whose dependence on A says nothing about the data.
ENCODER_ERROR = 0.04

RULE = Rule(
    matters=0.10,
    finding="The instruments explain {size} of how widely the treatment scatters around its "
    "expected value.",
    reassurance="The correction for confounding can treat all settings alike.",
    advice="A curved effect may be biased, because the correction for confounding assumes equal "
    'scatter. Compare with second_stage="linear" or "2sls", which do not.',
)
_LINEAR_RULE = replace(
    RULE,
    matters=0.15,
    advice="The fitted effect is linear, and its slopes do not need equal scatter, provided that "
    "the true effect is linear too. Predictions for given features and actions together do.",
)


def check(held_out: HeldOut) -> Check:
    sample = held_out.sample
    v = residualise(held_out.white_z, np.hstack([sample.a, sample.c]), sample.weights)
    dim = v.shape[1]
    axes = np.linalg.eigh(gram(v, v, sample.weights))[1]
    slanted = held_out.context.rng("independence").normal(size=(dim, min(2 * dim - 2, 12)))
    v = v @ np.hstack([axes, slanted / np.linalg.norm(slanted, axis=0)])
    variance = np.maximum(np.average(v**2, 0, sample.weights), 1e-300)
    v /= np.sqrt(variance)
    # Distance from the centre shows a change of spread, and a saturating odd function one of skew.
    shapes = np.hstack([np.minimum(np.abs(v), 4.0), np.tanh(2 * v[:, :dim])])
    shapes /= np.maximum(shapes.std(0), 1e-6)

    test = moment_test(
        shapes, held_out.instrument_features, sample.c, sample.weights, held_out.groups
    )
    if test is None:
        return not_applicable("Not tested: there are too few rows for so many controls.")
    outcome, variance = held_out.model.outcome, np.append(variance, variance[:dim])
    size = np.diag(test.explained) * variance / (variance + 2 * ENCODER_ERROR)
    rule = _LINEAR_RULE if outcome.effect_basis.straight and outcome.link.is_linear else RULE
    return rule.judge(size.max(), test.p_value)
