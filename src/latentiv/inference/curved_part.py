"""The curved part of the treatment's effect, which must not be taken for a direct one."""

from dataclasses import replace

import numpy as np

from latentiv.core.sample import Array, Context, chunks, sums_of_products
from latentiv.linalg import inverse_root, root, side_by_side
from latentiv.stages.control_function import fit_shapes
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.independence import is_independent
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.terms import Rows

_ROWS = 20_000  # as many as the second stage chooses its shapes on
_DRAWS = 24  # of the curve's error, whose sd they give to a seventh


def curved_part(
    outcome: OutcomeModel, first_stage: FirstStage, rows: Rows, observed: bool, context: Context
) -> Array:
    """Each row's effect, up to a line in z, and then draws of its error; no columns if straight.

    A fitted curve may bend to meet an arm that acts directly. So where V is independent, the curve
    is fitted again beside the instruments, from how the outcome's slope differs between them.
    """
    if outcome.covariance is None or (outcome.is_straight and outcome.link.is_linear):
        return np.zeros((len(rows), 0))
    rng, count = context.rng("curved part"), len(outcome.coef)
    half, controls = root(outcome.covariance.matrix[:count, :count]), rows.sample.c.shape[1]
    if outcome.link.is_linear and is_independent(rows, first_stage.chosen, observed):
        again = _beside_instruments(rows.some(_ROWS, rng))
        shape, _ = fit_shapes(again, outcome.chosen, replace(context, effort="quick"))
        if shape.link.is_linear:
            outcome, half = shape, _posterior_root(shape, again)
            rows = replace(rows, sample=replace(rows.sample, c=_with_instruments(rows)))
            controls = rows.sample.c.shape[1]
    predictor = outcome.predictor(rows.z.shape[1], controls)
    errors = half @ rng.normal(size=(half.shape[1], _DRAWS)) / np.sqrt(_DRAWS)
    counted = predictor.mask(lambda term: "z" in term.sources or not outcome.link.is_linear)

    def of_block(block: slice) -> Array:
        design = predictor.design(rows.points(block)) * counted
        index = (design @ outcome.coef)[:, None]
        gain = outcome.link.derivative(index)
        return np.hstack([outcome.link.mean(index), gain * (design @ errors)])

    return np.vstack([of_block(block) for block in chunks(len(rows), len(outcome.coef))])


def _with_instruments(rows: Rows) -> Array:
    return side_by_side(rows.sample.c, rows.sample.a[:, : rows.sample.given_widths[0]])


def _beside_instruments(rows: Rows) -> Rows:
    sample = rows.sample
    levels = sample.a_levels.beside(sample.c_levels) if sample.a_levels else sample.c_levels
    sample = replace(sample, c=_with_instruments(rows), c_levels=levels)
    return replace(rows, sample=sample).within()


def _posterior_root(outcome: OutcomeModel, rows: Rows) -> Array:
    weights = rows.sample.weights / rows.sample.weights.mean()
    predictor = outcome.predictor(rows.z.shape[1], rows.sample.c.shape[1])
    information = sums_of_products(lambda block: predictor.design(rows.points(block)), weights)
    noise = np.average((rows.sample.y - outcome.index(rows)) ** 2, weights=weights)
    return np.asarray(np.sqrt(noise) * inverse_root(information + np.diag(outcome.ridge)))
