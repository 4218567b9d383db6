"""The fitted stages put together as one causal model."""

from dataclasses import replace

import numpy as np

from latentiv.core.sample import Array, Context, Sample, some_rows
from latentiv.core.support import ActionSupport
from latentiv.encoders.base import Encoder, Latents
from latentiv.encoders.decoder import fit_decoder
from latentiv.inference.direct import DirectRegression
from latentiv.inference.model import CausalModel
from latentiv.inference.reference import ReferenceSample
from latentiv.inference.variance import VarianceComponents
from latentiv.stages.first_stage import FirstStage, control_terms
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.selection.choices import direct_terms
from latentiv.stages.terms import Rows

_CURVED_ROWS = 100_000  # a curved effect is averaged over V at each row, which takes time
# Where actions outnumber the terms, a curved model leaves errors that are too faint for the search
# to find. Calibrated for coverage, like the factors in `variance`.
_UNSEEN_MISFIT = 1.2
_DESIGN_CELLS = 100_000_000
_GRADIENT_ROWS, _ROWS_PER_COLUMN = 1_000, 5  # the model's gradient is free of noise


def assemble(
    encoder: Encoder,
    latents: Latents,
    v: Array,
    sample: Sample,
    first_stage: FirstStage,
    outcome: OutcomeModel,
    context: Context,
) -> CausalModel:
    rows = Rows.of(sample, latents.z, v)
    jointly = bool(outcome.modifiers) or first_stage.varies_with_controls
    reference = ReferenceSample.of(outcome, rows, context.rng("population"), jointly)
    if outcome.link.is_linear:
        # The theorem's constant: predictions average to the outcome's mean, whatever the stage.
        offset = np.average(sample.y, weights=sample.weights) - reference.mean_design @ outcome.coef
        outcome = replace(outcome, coef=np.append(outcome.coef[:-1], outcome.coef[-1] + offset))
    components = VarianceComponents.of(outcome, first_stage, rows, latents.error)
    decoder = fit_decoder(latents.z, sample)
    model = CausalModel(encoder, first_stage, outcome, reference, components, decoder)
    if outcome.estimand is None:  # any stage but the default answers as it was published
        return model
    return replace(model, direct=_direct_regression(model, rows.sample, context))


def _direct_regression(model: CausalModel, sample: Sample, context: Context) -> DirectRegression:
    rng, outcome = context.rng("direct regression"), model.outcome
    support = ActionSupport.of(sample.a, sample.weights)
    limit = _DESIGN_CELLS // (len(model.first_stage.coef) + len(outcome.coef))
    if not (outcome.is_straight and outcome.link.is_linear):
        limit = min(limit, _CURVED_ROWS)
    sample = sample.take(some_rows(len(sample), limit, rng))
    predicted = model.without_errors.under_actions(sample.a, sample.c)
    left = sample.y - predicted.answer.value
    required = (*model.first_stage.chosen, *control_terms(outcome.chosen)[1:])
    direct = DirectRegression.fit(
        sample, direct_terms(left, sample, context, required), predicted, support
    )
    if not outcome.is_straight and len(np.unique(sample.a[:_GRADIENT_ROWS], axis=0)) > len(
        direct.coef
    ):
        direct = replace(direct, error=_UNSEEN_MISFIT * direct.error)
    count = max(_GRADIENT_ROWS, _ROWS_PER_COLUMN * len(direct.coef))
    few = sample.take(some_rows(len(sample), count, rng))
    return direct.absorbing(few, model.under_actions(few.a, few.c))
