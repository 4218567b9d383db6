"""The stages of a fit. `LatentIV.fit` and the pipelines' nodes call these, in this order."""

from dataclasses import replace

import numpy as np

from latentiv.core.clusters import with_real_dependence
from latentiv.core.identification import check_relevance
from latentiv.core.sample import Array, Context, Sample
from latentiv.core.threads import sparing_threads
from latentiv.diagnostics import Diagnostics, diagnose
from latentiv.encoders.base import EncoderMethod, Latents, Representation
from latentiv.encoders.default.auto import Auto
from latentiv.encoders.identity import Identity
from latentiv.errors import DivergenceError, NotIdentifiedError
from latentiv.estimator.methods import encoder_method, second_stage_method
from latentiv.estimator.representation import learn_with_terms
from latentiv.inference import assembly
from latentiv.inference.model import CausalModel
from latentiv.stages.first_stage import FirstStage, expanded
from latentiv.stages.joint import joint_covariance
from latentiv.stages.outcome import OutcomeModel, SecondStageMethod
from latentiv.stages.selection.choices import assignment_terms, first_stage_terms, is_observed
from latentiv.stages.terms import Rows


@sparing_threads
def learn_representation(
    sample: Sample, method: str | EncoderMethod, context: Context
) -> Representation:
    encoder = encoder_method(method)
    wanted = sample.x[0].size if isinstance(encoder, Identity) else context.latent_dim
    if wanted is not None and wanted > sample.a.shape[1]:
        raise NotIdentifiedError(
            f"{wanted} latents need at least {wanted} independent instruments, and there are "
            f"{sample.a.shape[1]}. Add instruments or ask for fewer latents."
        )
    if context.chooses_terms and isinstance(encoder, Auto):
        representation = learn_with_terms(encoder, sample, context)
    else:
        representation = encoder.fit(with_real_dependence(sample), context)
    _require_finite(representation.latents.z, "encoder")
    return representation


@sparing_threads
def fit_first_stage(latents: Latents, sample: Sample, context: Context) -> FirstStage:
    terms = latents.terms if context.chooses_terms else None
    if context.chooses_terms and terms is None:
        curved = True if is_observed(latents.z, sample) else None
        required = assignment_terms(sample, context)
        terms = first_stage_terms(latents.z, sample, context, required, curved)
    if not is_observed(latents.z, sample):  # whose intervals hold however little it is moved
        checked = latents.for_checks()
        rows = checked.unseen if 0 < checked.unseen.sum() < len(sample) else slice(None)
        wide = replace(expanded(sample, terms or ()), x=checked.z)
        check_relevance(with_real_dependence(wide).take(rows))
    return FirstStage.fit(latents.z, sample, terms)


def control_variables(first_stage: FirstStage, latents: Latents, sample: Sample) -> Array:
    """V: the part of the latents that instruments and controls don't explain."""
    return latents.z - first_stage.mean(sample.a, sample.c)


@sparing_threads
def fit_second_stage(
    latents: Latents,
    v: Array,
    sample: Sample,
    first_stage: FirstStage,
    method: str | SecondStageMethod,
    context: Context,
) -> OutcomeModel:
    outcome = second_stage_method(method).fit(latents.z, v, sample, first_stage, context)
    _require_finite(outcome.coef, "second stage")
    if outcome.covariance is not None:
        return outcome
    return replace(
        outcome, covariance=joint_covariance(outcome, first_stage, Rows.of(sample, latents.z, v))
    )


assemble = sparing_threads(assembly.assemble)


def check_assumptions(
    sample: Sample,
    latents: Latents,
    model: CausalModel,
    method: str | SecondStageMethod,
    context: Context,
) -> Diagnostics:
    return diagnose(sample, latents, model, second_stage_method(method), context)


def _require_finite(values: Array, stage: str) -> None:
    if not np.isfinite(values).all():
        raise DivergenceError(f"The {stage} diverged. Look for extreme values in the data.")
