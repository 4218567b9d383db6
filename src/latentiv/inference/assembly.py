"""The fitted stages put together as one causal model."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from latentiv.core.identification import chance_of_passing
from latentiv.core.sample import Array, Context, Sample, some_rows
from latentiv.core.support import ActionSupport
from latentiv.encoders.base import Encoder, Latents
from latentiv.encoders.compression import CompressedEncoder
from latentiv.encoders.decoder import fit_decoder
from latentiv.encoders.support import FeatureSupport
from latentiv.errors import DivergenceError
from latentiv.inference.direct import DirectRegression
from latentiv.inference.level_effects import LevelEffects, arm_effects
from latentiv.inference.model import CausalModel
from latentiv.inference.reference import ReferenceSample
from latentiv.inference.variance import VarianceComponents
from latentiv.inference.weak_instruments import SlopeErrors
from latentiv.stages.first_stage import FirstStage, control_terms, expanded
from latentiv.stages.k_class import first_stage_design_effect
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.relevance import Canonical
from latentiv.stages.selection.choices import direct_terms, is_observed
from latentiv.stages.terms import Rows

_CURVED_ROWS = 100_000  # a curved effect is averaged over V at each row, which takes time
# Where actions outnumber the terms, a curved model leaves errors that are too faint for the search
# to find. Calibrated for coverage, like the factors in `variance`.
_UNSEEN_MISFIT = 1.2
_LEVEL_MISS = 0.25  # in outcome sds, which no model that was really fitted comes near
_LARGEST_SHIFT = 50.0  # of a curved link's index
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
    like: CausalModel | None = None,
) -> CausalModel:
    """`like` is another outcome's model, whose parts for the features are shared."""
    rows = Rows.of(sample, latents.z, v)
    jointly = bool(outcome.modifiers) or first_stage.varies_with_controls
    reference = ReferenceSample.of(outcome, rows, context.rng("population"), jointly)
    outcome = _levelled(outcome, reference, rows)
    canonical = Canonical.of(latents.z, expanded(sample, first_stage.chosen))
    components = VarianceComponents.of(outcome, first_stage, rows, canonical, latents.error)
    if like is not None:
        compression, decoder, support = like.compression, like.decoder, like.support
    else:
        compression = None
        if isinstance(encoder, CompressedEncoder):
            compression, decoder, encoder = encoder.compression, encoder.decoder, encoder.of_table
        else:
            decoder = fit_decoder(latents.z, sample)
        as_read = compression.as_read(sample.x) if compression else sample.x
        support = FeatureSupport.of(as_read, latents.z)
    model = CausalModel(encoder, first_stage, outcome, reference, components, decoder)
    slopes = SlopeErrors.of(outcome, first_stage, rows, canonical)
    model, levels = replace(model, slopes=slopes, support=support), LevelEffects.of(outcome, rows)
    if not is_observed(latents.z, sample):
        model = replace(model, passing=_passing(rows, first_stage, canonical))
    sample = rows.sample
    if sample.a_levels is not None:
        sample = replace(sample, a=sample.at_full_scores)
        # Only the default takes a level's own outcomes for its answer; the others, its treatments.
        seen = sample.y if outcome.estimand else outcome.link.mean(outcome.index(rows))
        left = seen - model.without_errors.under_actions(sample.a, sample.c).answer.value
        arms = arm_effects(sample, left, of_outcome=bool(outcome.estimand))
        levels = replace(levels, arms=arms)
        sample = replace(sample, y=sample.y - arms(rows.sample.a_levels.codes)[:, 0])  # type: ignore[union-attr]
    if outcome.estimand is not None:  # any other stage answers as it was published
        model = replace(model, direct=_direct_regression(model, sample, context))
    return replace(model, levels=levels, compression=compression)


def _passing(rows: Rows, first_stage: FirstStage, canonical: Canonical) -> float:
    """A hidden treatment that seems unmoved is refused, so a barely moved one is a lucky draw."""
    wide, r_squared = expanded(rows.sample, first_stage.chosen), canonical.correlations[0] ** 2
    freedom = (len(rows) - wide.exogenous_width) / first_stage_design_effect(rows)
    return chance_of_passing(freedom * r_squared / max(1 - r_squared, 1e-12), wide.a.shape[1])


def _levelled(outcome: OutcomeModel, reference: ReferenceSample, rows: Rows) -> OutcomeModel:
    """The theorem's constant: predictions average to the outcome's mean, whatever the stage."""
    weights = rows.sample.weights / rows.sample.weights.sum()
    mean, link = weights @ rows.sample.y, outcome.link
    if link.is_linear:
        shift = mean - reference.mean_design @ outcome.coef
    else:
        index = outcome.index(rows)

        def miss(shift: float) -> float:
            return float(weights @ link.mean(index + shift) - mean)

        if not miss(-_LARGEST_SHIFT) < 0 < miss(_LARGEST_SHIFT):
            raise _not_fitted(mean + miss(0.0), mean)
        shift = brentq(miss, -_LARGEST_SHIFT, _LARGEST_SHIFT)
    return replace(outcome, coef=np.append(outcome.coef[:-1], outcome.coef[-1] + shift))


def _not_fitted(predicted: float, mean: float) -> DivergenceError:
    return DivergenceError(
        f"The fit failed: its predictions average {predicted:.4g}, and the outcome {mean:.4g}. "
        'Look for extreme values in the data, or use second_stage="linear".'
    )


def _direct_regression(model: CausalModel, sample: Sample, context: Context) -> DirectRegression:
    rng, outcome = context.rng("direct regression"), model.outcome
    support = ActionSupport.of(sample.a, sample.weights)
    limit = _DESIGN_CELLS // (len(model.first_stage.coef) + len(outcome.coef))
    if not (outcome.is_straight and outcome.link.is_linear):
        limit = min(limit, _CURVED_ROWS)
    sample = sample.take(some_rows(len(sample), limit, rng))
    predicted = model.without_errors.under_actions(sample.a, sample.c)
    left = sample.y - predicted.answer.value
    mean, miss = (np.average(values, weights=sample.weights) for values in (sample.y, left))
    if not abs(miss) <= _LEVEL_MISS * sample.y.std():
        raise _not_fitted(mean - miss, mean)
    required = (*model.first_stage.chosen, *control_terms(outcome.chosen)[1:])
    direct = DirectRegression.fit(
        sample, direct_terms(left, sample, context, required), predicted, support
    )
    count = max(_GRADIENT_ROWS, _ROWS_PER_COLUMN * len(direct.coef))
    few = sample.take(some_rows(len(sample), count, rng))
    if not outcome.is_straight and len(np.unique(few.a, axis=0)) > len(direct.coef):
        direct = replace(direct, inflation=_UNSEEN_MISFIT)
    return direct.absorbing(few, model.under_actions(few.a, few.c))
