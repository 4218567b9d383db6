"""The stages of a fit. `LatentIV.fit` and the pipelines' nodes call these, in this order."""

from dataclasses import replace

import numpy as np

from latentiv.core.identification import check_relevance
from latentiv.core.sample import Array, Context, Sample
from latentiv.core.threads import sparing_threads
from latentiv.diagnostics import Diagnostics, diagnose
from latentiv.encoders.base import Encoder, EncoderMethod, Latents, Representation
from latentiv.encoders.decoder import fit_decoder
from latentiv.errors import DivergenceError, NotIdentifiedError
from latentiv.estimator.methods import encoder_method, second_stage_method
from latentiv.inference.model import CausalModel
from latentiv.inference.reference import ReferenceSample
from latentiv.inference.variance import VarianceComponents
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel, SecondStageMethod
from latentiv.stages.sandwich import joint_covariance


@sparing_threads
def learn_representation(
    sample: Sample, method: str | EncoderMethod, context: Context
) -> Representation:
    wanted = sample.x[0].size if method == "identity" else context.latent_dim
    if wanted is not None and wanted > sample.a.shape[1]:
        raise NotIdentifiedError(
            f"{wanted} latents need at least {wanted} independent instruments, and there are "
            f"{sample.a.shape[1]}. Add instruments or ask for fewer latents."
        )
    representation = encoder_method(method).fit(sample, context)
    _require_finite(representation.latents.z, "encoder")
    return representation


@sparing_threads
def fit_first_stage(latents: Latents, sample: Sample) -> FirstStage:
    checked = latents.for_checks()
    rows = checked.unseen if 0 < checked.unseen.sum() < len(sample) else slice(None)
    check_relevance(replace(sample, x=checked.z).take(rows))
    return FirstStage.fit(latents.z, sample)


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
    return replace(outcome, covariance=joint_covariance(outcome, latents.z, v, sample))


@sparing_threads
def assemble(
    encoder: Encoder,
    latents: Latents,
    v: Array,
    sample: Sample,
    first_stage: FirstStage,
    outcome: OutcomeModel,
    context: Context,
) -> CausalModel:
    reference = ReferenceSample.of(outcome, latents.z, v, sample, context.rng("population"))
    if outcome.link.is_linear:
        # The theorem's constant: predictions average to the outcome's mean, whatever the stage.
        offset = np.average(sample.y, weights=sample.weights) - reference.mean_design @ outcome.coef
        outcome = replace(outcome, coef=np.append(outcome.coef[:-1], outcome.coef[-1] + offset))
    components = VarianceComponents.of(outcome, latents.z, latents.error, sample)
    decoder = fit_decoder(latents.z, sample)
    return CausalModel(encoder, first_stage, outcome, reference, components, decoder)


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
