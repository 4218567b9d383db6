"""Are the control variables independent of A? Their mean is linearity's; this tests their shape."""

from latentiv.diagnostics.held_out import HeldOut
from latentiv.diagnostics.verdicts import Check, Rule, not_applicable
from latentiv.stages.independence import MATTERS, dependence

RULE = Rule(
    matters=MATTERS,
    finding="The instruments and controls explain {size} of how widely the treatment scatters "
    "around its expected value.",
    reassurance="The correction for confounding can treat all settings alike.",
    advice="The effect may be biased, because this correction for confounding assumes equal "
    'scatter. second_stage="auto" assumes it only where it holds.',
)


def check(held_out: HeldOut) -> Check:
    model = held_out.model
    if model.outcome.estimand in ("compliers", "responders") or model.linear_coefficients():
        return not_applicable("Not needed: the effect rests on valid instruments alone.")
    rng = held_out.context.rng("independence")
    found = dependence(held_out.z, held_out.sample, model.first_stage.chosen, rng)
    if found is None:
        return not_applicable("Not tested: there are too few rows for so many controls.")
    return RULE.judge(*found)
