"""The stages of a fit. `LatentIV.fit` and the pipelines' nodes call these, in this order."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np

from latentiv.core.clusters import with_real_dependence
from latentiv.core.identification import check_relevance
from latentiv.core.matrix import Matrix
from latentiv.core.parallel import ONE_BLAS_THREAD, in_parallel
from latentiv.core.sample import Array, Context, Sample
from latentiv.core.threads import sparing_threads
from latentiv.diagnostics import Diagnostics, diagnose
from latentiv.encoders.base import Encoder, EncoderMethod, Latents, Representation
from latentiv.encoders.categories import (
    EncoderWithLevels,
    beyond_levels,
    level_shifts,
    with_feature_scores,
)
from latentiv.encoders.compression import compressed
from latentiv.encoders.default.auto import Auto
from latentiv.encoders.identity import Identity, IdentityEncoder
from latentiv.encoders.linear import Linear
from latentiv.errors import DivergenceError, NotIdentifiedError
from latentiv.estimator.findings import Findings
from latentiv.estimator.fitted import Fitted
from latentiv.estimator.methods import encoder_method, second_stage_method
from latentiv.estimator.options import ModelOptions
from latentiv.estimator.outcomes import for_encoder
from latentiv.estimator.representation import MOST_TREATMENTS, learn_with_terms
from latentiv.inference import assembly
from latentiv.inference.model import CausalModel
from latentiv.inputs.schema import OutcomeSchema, Schema
from latentiv.stages.condensing import condensed, with_level_effects, without_level_effects
from latentiv.stages.first_stage import FirstStage, expanded
from latentiv.stages.joint import joint_covariance
from latentiv.stages.outcome import OutcomeModel, SecondStageMethod
from latentiv.stages.selection.choices import assignment_terms, first_stage_terms, is_observed
from latentiv.stages.terms import Rows, Term

_MOST_THREADS = 4  # each holds one outcome's designs


def learn_representation(
    sample: Sample, method: str | EncoderMethod, context: Context
) -> Representation:
    encoder, sample = encoder_method(method), for_encoder(sample)
    wanted = sample.features if isinstance(encoder, Identity) else context.latent_dim
    levels = sample.a_levels.masses if sample.a_levels else []
    instruments = sample.a.shape[1] + sum(len(mass) - 1 for mass in levels)
    if wanted is not None and wanted > instruments:
        raise NotIdentifiedError(
            f"{wanted} latents need at least {wanted} independent instruments, and there are "
            f"{instruments}. Add instruments or ask for fewer latents."
        )
    if not isinstance(encoder, Auto | Linear):  # the others take the features as they are
        x = sample.x.dense() if isinstance(sample.x, Matrix) else sample.x
        learned = _learn_from_table(replace(sample, x=x), encoder, context)
        latents = learned.latents if x is sample.x else replace(learned.latents, table=x)
        return replace(learned, latents=latents)
    with ONE_BLAS_THREAD:  # sums split over threads round differently, and training magnifies that
        if (found := compressed(sample, context)) is None:
            return _learn_from_table(sample, encoder, context)
        return found.around(_learn_from_table(replace(sample, x=found.table), encoder, context))


@sparing_threads
def _learn_from_table(sample: Sample, encoder: EncoderMethod, context: Context) -> Representation:
    if isinstance(encoder, Identity):
        return encoder.fit(sample, context)
    is_few = sample.features <= MOST_TREATMENTS  # which may be an observed treatment
    fewest = sample.features if is_few else context.latent_dim or 0
    sample, shifts = with_feature_scores(sample, fewest, context.rng("scores")), None
    if isinstance(encoder, Auto | Linear) and not (is_few and sample.features <= sample.a.shape[1]):
        shifts = level_shifts(sample, context)
    if shifts is not None:
        sample = replace(sample, x=sample.x - shifts(sample.given_controls))
    if context.chooses_terms and isinstance(encoder, Auto):
        learned = learn_with_terms(encoder, sample, context)
    else:
        learned = encoder.fit(beyond_levels(with_real_dependence(sample)), context)
    _require_finite(learned.latents.z, "encoder")
    if sample.c_levels is None or (isinstance(learned.encoder, IdentityEncoder) and not shifts):
        return learned
    return replace(learned, encoder=EncoderWithLevels(learned.encoder, sample.c.shape[1], shifts))


def for_stages(sample: Sample, latents: Latents, terms: tuple[Term, ...] = ()) -> Sample:
    """The sample in a few dense columns. Each step asks for it, and only the first pays."""
    table = sample if latents.table is None else replace(sample, x=latents.table)
    return condensed(table, latents.z, terms)


@sparing_threads
def with_terms(latents: Latents, sample: Sample, context: Context) -> Latents:
    """With the first stage's terms, which the default encoder has chosen already."""
    if latents.terms is not None or not context.chooses_terms:
        return replace(latents, terms=latents.terms if context.chooses_terms else None)
    sample = for_stages(sample, latents)
    curved = True if is_observed(latents.z, sample) else None
    required = assignment_terms(sample, context)
    return replace(latents, terms=first_stage_terms(latents.z, sample, context, required, curved))


@sparing_threads
def fit_first_stage(latents: Latents, sample: Sample, context: Context) -> FirstStage:
    terms = with_terms(latents, sample, context).terms
    sample = for_stages(sample, latents, terms or ())
    if not is_observed(latents.z, sample):  # whose intervals hold however little it is moved
        checked = latents.for_checks()
        rows = checked.unseen if 0 < checked.unseen.sum() < len(sample) else slice(None)
        wide = replace(expanded(sample, terms or ()), x=checked.z)
        check_relevance(with_real_dependence(wide).take(rows))
    return FirstStage.fit(latents.z, sample, terms)


def control_variables(first_stage: FirstStage, latents: Latents, sample: Sample) -> Array:
    """V: the part of the latents that instruments and controls don't explain."""
    sample = for_stages(sample, latents, first_stage.chosen)
    return latents.z - first_stage.mean(sample.a, sample.c)


def fit_second_stage(
    latents: Latents,
    v: Array,
    sample: Sample,
    first_stage: FirstStage,
    method: str | SecondStageMethod,
    context: Context,
) -> OutcomeModel:
    sample = for_stages(sample, latents, first_stage.chosen)
    return _fit_outcome(latents.z, v, sample, first_stage, second_stage_method(method), context)


@sparing_threads
def _fit_outcome(
    z: Array,
    v: Array,
    sample: Sample,
    first_stage: FirstStage,
    method: SecondStageMethod,
    context: Context,
) -> OutcomeModel:
    outcome = method.fit(z, v, sample, first_stage, context)
    _require_finite(outcome.coef, "second stage")
    outcome = with_level_effects(outcome, Rows.of(sample, z, v))
    if outcome.covariance is not None:
        return outcome
    rows = Rows.of(without_level_effects(sample, outcome), z, v)
    return replace(outcome, covariance=joint_covariance(outcome, first_stage, rows))


def assemble(
    encoder: Encoder,
    latents: Latents,
    v: Array,
    sample: Sample,
    first_stage: FirstStage,
    outcome: OutcomeModel,
    context: Context,
    like: CausalModel | None = None,
) -> CausalModel:
    sample = without_level_effects(for_stages(sample, latents, first_stage.chosen), outcome)
    return sparing_threads(assembly.assemble)(
        encoder, latents, v, sample, first_stage, outcome, context, like
    )


def check_assumptions(
    sample: Sample,
    latents: Latents,
    model: CausalModel,
    method: str | SecondStageMethod,
    context: Context,
) -> Diagnostics:
    sample = for_stages(sample, latents, model.first_stage.chosen)
    sample = without_level_effects(sample, model.outcome)
    return diagnose(sample, latents, model, second_stage_method(method), context)


def finish(
    options: ModelOptions, schema: Schema, sample: Sample, latents: Latents, model: CausalModel
) -> Fitted:
    """The checks and findings, and all that follows the first stage for any further outcomes."""
    context, method, first_stage = (
        options.context(schema=schema),
        options.second_stage,
        model.first_stage,
    )
    features, sample = sample.x, for_stages(sample, latents, first_stage.chosen)

    # Torch's thread count, which the papers' stages set, is one for the whole process.
    threads = _MOST_THREADS if method in ("auto", "linear") else 1

    def finished(schema: Schema, sample: Sample, model: CausalModel) -> Fitted:
        parts: list[Callable[[], Any]] = [
            partial(check_assumptions, sample, latents, model, method, context),
            partial(Findings.of, features, sample, latents, model, context),
        ]
        checks, findings = in_parallel(call, parts, threads)
        return Fitted(options.plain(), schema, model, checks, findings)

    def further(outcome_schema: OutcomeSchema, y: Array) -> Fitted:
        own = replace(sample, y=y, kind=None)
        stages = latents, control_variables(first_stage, latents, own), own, first_stage
        outcome = fit_second_stage(*stages, method, context)
        other = assemble(model.encoder, *stages, outcome, context, like=model)
        return finished(replace(schema, outcome=outcome_schema), own, other)

    if sample.outcomes is None:
        return finished(schema, sample, model)
    others = zip(schema.further_outcomes, sample.outcomes.T[1:].copy(), strict=True)
    fits = [partial(finished, schema, sample, model), *(partial(further, *each) for each in others)]
    first, *rest = in_parallel(call, fits, threads)
    return replace(first, others=tuple(rest))


def _require_finite(values: Array, stage: str) -> None:
    if not np.isfinite(values).all():
        raise DivergenceError(f"The {stage} diverged. Look for extreme values in the data.")
