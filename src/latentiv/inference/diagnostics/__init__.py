"""Checks of the method's assumptions, one question per module."""

from latentiv.encoders.base import Latents
from latentiv.inference.diagnostics import (
    backtest,
    exclusion,
    independence,
    linearity,
    reconstruction,
    relevance,
    stability,
)
from latentiv.inference.diagnostics.evidence import Evidence
from latentiv.inference.diagnostics.linearity import kernel_moment_test
from latentiv.inference.diagnostics.verdicts import QUESTIONS, Check, Diagnostics, not_applicable
from latentiv.model import CausalModel
from latentiv.sample import Context, Sample
from latentiv.stages.outcome import SecondStageMethod
from latentiv.threads import sparing_threads

__all__ = ["QUESTIONS", "Check", "Diagnostics", "diagnose", "kernel_moment_test"]

FEWEST_ROWS = 50


@sparing_threads
def diagnose(
    sample: Sample,
    latents: Latents,
    model: CausalModel,
    second_stage_method: str | SecondStageMethod,
    context: Context,
) -> Diagnostics:
    """Run every check on the rows whose latents come from an encoder that did not see them."""
    latents = latents.for_checks()
    unseen = int(latents.unseen.sum())
    if unseen < FEWEST_ROWS:
        reason = f"Not tested: it takes {FEWEST_ROWS} rows that the encoder did not train on."
        if len(sample) >= FEWEST_ROWS:
            reason += ' Use encoder="auto", which holds rows out.'
        return Diagnostics(dict.fromkeys(QUESTIONS, not_applicable(reason)), (), unseen)
    evidence = Evidence.gather(sample, latents, model, context)
    moved, strength = relevance.check(sample, latents)
    checks = {
        "relevance": moved,
        "linearity": linearity.check(evidence),
        "independence": independence.check(evidence),
        "exclusion": exclusion.check(evidence),
        "reconstruction": reconstruction.check(evidence),
        "stability": stability.check(evidence),
        "backtest": backtest.check(evidence, second_stage_method),
    }
    return Diagnostics(checks, strength, unseen)
