"""Checks of the method's assumptions, one question per module."""

from latentiv.core.sample import Context, Sample
from latentiv.core.threads import sparing_threads
from latentiv.diagnostics import (
    backtest,
    dependence,
    exclusion,
    independence,
    linearity,
    reconstruction,
    relevance,
    stability,
)
from latentiv.diagnostics.held_out import HeldOut
from latentiv.diagnostics.verdicts import QUESTIONS, Check, Diagnostics, not_applicable
from latentiv.encoders.base import Latents
from latentiv.inference.model import CausalModel
from latentiv.stages.first_stage import expanded
from latentiv.stages.outcome import SecondStageMethod

__all__ = ["QUESTIONS", "Check", "Diagnostics", "diagnose"]

FEWEST_ROWS = 50


@sparing_threads
def diagnose(
    sample: Sample,
    latents: Latents,
    model: CausalModel,
    second_stage_method: SecondStageMethod,
    context: Context,
) -> Diagnostics:
    """Run every check on the rows whose latents come from an encoder that did not see them."""
    latents = latents.for_checks()
    unseen = int(latents.unseen.sum())
    independent, sample = dependence.check(sample, latents.z, model)
    checks, strength = {"dependence": independent}, tuple[float, ...]()
    if unseen >= min(FEWEST_ROWS, len(sample)):
        wide = expanded(sample, model.first_stage.chosen)
        checks["relevance"], strength = relevance.check(wide, latents)
    if unseen < FEWEST_ROWS:
        reason = f"Not tested: it takes {FEWEST_ROWS} rows that the encoder did not train on."
        if len(sample) >= FEWEST_ROWS:
            reason += ' Use encoder="auto", which holds rows out.'
        untested = dict.fromkeys(QUESTIONS, not_applicable(reason))
        return Diagnostics(untested | checks, strength, unseen)
    held_out = HeldOut.gather(sample, latents, model, context)
    checks |= {
        "linearity": linearity.check(held_out),
        "independence": independence.check(held_out),
        "exclusion": exclusion.check(held_out, sample, latents.z),
        "reconstruction": reconstruction.check(held_out),
        "stability": stability.check(held_out),
        "backtest": backtest.check(held_out, second_stage_method),
    }
    return Diagnostics(checks, strength, unseen)
