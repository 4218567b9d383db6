"""The errors that the stages' covariance misses: the encoder's, and those of leaving the data.

These are partly bias, which no resampling shows. Each is a measured quantity times a factor;
benchmarks/calibration.py sets those, and docs/intervals.md has the coverage that they give.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from latentiv.core.sample import Array, chunks, some_rows
from latentiv.linalg import gram, regress, residualise, root
from latentiv.records import record
from latentiv.stages.bases import difference_step
from latentiv.stages.first_stage import FirstStage, expanded
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.relevance import Canonical
from latentiv.stages.terms import LinearPredictor, Points, Rows

_CALIBRATED_MEMBERS = 4  # fewer train more briefly, and share more of their error
_FIRST_STAGE_BEYOND = 0.5  # of its curved part, for each sd outside the actions
_FLAT_ERROR = 0.3  # where the fitted f is flat, the true one may have this much of its mean slope

_STRAIGHT = 0.2  # the curvature, as a share of f's sd, from which nothing is taken to cancel
_INSIDE = 0.9  # the share of training latents that lie within `VarianceComponents.radius`
_MOST_ROWS, _GRADIENT_ROWS = 20_000, 1_000  # summaries of f need no more


@record("error_factors")
class ErrorFactors:
    """What multiplies each measured quantity. The defaults are benchmarks/calibration.py's."""

    typical: float = 1.0  # the latents' typical error, through f's gradient
    shape: float = 0.5  # f's error from being fitted on imperfect latents
    curve_beyond: float = 1.0  # f's curved part, for each sd outside the data
    trend_beyond: float = 0.01  # all of f, for each sd outside the data
    disagreement: float | None = None  # the members' sd at a row; None takes the jackknife's


@dataclass(frozen=True)
class Linearised:
    """Answers, their gradient in the stages' coefficients, and their other errors.

    Each column of `shared` is one sd of an error that is common to all answers, so it cancels in
    a contrast of like answers. `own` is the variance of reading the latents `z` from features,
    and `unread` what their `distance` from the training rows' adds. `direct` is the gradient in the
    direct regression's coefficients.
    """

    value: Array
    gradient: Array
    shared: Array
    own: Array | float = 0.0
    z: Array | None = None
    distance: Array | None = None
    unread: Array | float = 0.0
    direct: Array | None = None

    @classmethod
    def exact(cls, value: Array) -> Linearised:
        """Answers whose errors nobody asked for."""
        return cls(value, np.zeros((len(value), 0)), np.zeros((len(value), 0)))


@record("variance_components")
class VarianceComponents:
    """All in units of the outcome's index. `axes` turns centred latents into canonical ones.

    `slope_sd` is a doubt about f's slope along each of them, which only stored models of format 1
    have, in place of robust sets. `error` is the covariance of the
    latents' error, `error_share` its size against their variance, and `effect_share` what it does
    to f against f's variance. `curvature` and `spread` are the sds of f's curved part and of all
    of f, and `level` and `line` its best linear approximation. The last two are roots of
    covariances in the latents: of the modifiers' mean slope, and of the first stage's curved part.
    """

    centre: Array
    axes: Array
    radius: float
    error: Array
    error_share: float
    effect_share: float
    level: float
    line: Array
    spread: float
    curvature: float
    average_slope: Array | None = None
    first_stage_curvature: Array | None = None
    slope_sd: Array | float = 0.0
    factors: ErrorFactors = field(default_factory=ErrorFactors)

    @classmethod
    def of(
        cls,
        outcome: OutcomeModel,
        first_stage: FirstStage,
        every: Rows,
        canonical: Canonical,
        error: Array | None,
    ) -> VarianceComponents:
        axes, error = canonical.axes, _bounded_error(error, canonical)
        centre = np.average(every.z, 0, every.sample.weights)
        rows = every.take(some_rows(len(every), _MOST_ROWS, np.random.default_rng(0)))
        z, c, weights = rows.z, rows.sample.c, rows.sample.weights

        def sd(centred: Array) -> float:
            return float(np.sqrt(np.average(centred**2, weights=weights)))

        predictor = outcome.predictor(len(axes), c.shape[1])
        f, position = predictor.total("z", Points(c, z=z, averaged=True)), (z - centre) @ axes
        level = np.average(f, weights=weights)
        line = regress(position, f - level, weights)
        few = slice(None, None, len(z) // _GRADIENT_ROWS + 1)
        step = difference_step(z.std(0))
        grad_z = predictor.gradient("z", rows.points(few), step)
        error_in_f, spread = ((grad_z @ error) * grad_z).sum(1).mean(), sd(f - level)

        return cls(
            centre=centre,
            axes=axes,
            radius=float(np.quantile(np.linalg.norm(position, axis=1), _INSIDE)),
            error=error,
            error_share=float(np.diag(axes.T @ error @ axes).mean()),
            effect_share=float(min(error_in_f / (spread**2 + 1e-300), 1.0)),
            level=float(level),
            line=line,
            spread=spread,
            curvature=sd(f - level - position @ line),
            average_slope=_error_of_average(predictor, every, centre)
            if outcome.modifiers
            else None,
            first_stage_curvature=_first_stage_curvature(first_stage, rows),
        )

    def shared(self, centres: Array, index: Array, shifts: Array | None = None) -> Array:
        """The common errors of f's mean over centre + shifts, whose estimate is `index`."""
        position = (centres - self.centre) @ self.axes
        points = position[None] if shifts is None else position + (shifts @ self.axes)[:, None]
        outside = np.maximum(np.linalg.norm(points, axis=2) - self.radius, 0).mean(0)
        # Under an action, the two stages' errors in a straight effect cancel.
        straightness = max(1 - self.curvature / (_STRAIGHT * self.spread + 1e-300), 0.0)
        shape = index - self.level - (shifts is not None) * straightness * position @ self.line
        return np.column_stack(
            [
                position * self.slope_sd,
                shape * np.sqrt(self.effect_share) * self.factors.shape,
                outside * self.curvature * self.factors.curve_beyond,
                outside * self.spread * self.factors.trend_beyond,
            ]
        )

    def of_average(self, z: Array) -> Array:
        """The error from averaging a modified effect over a sample, and not the population."""
        return z[:, :0] if self.average_slope is None else (z - self.centre) @ self.average_slope

    def of_first_stage(self, grad_z: Array, distance: Array) -> Array:
        """The error from continuing the first stage's curves this far outside the actions."""
        if self.first_stage_curvature is None:
            return grad_z[:, :0]
        # Where the fitted f is flat, the true one need not be.
        typical = np.linalg.norm(self.first_stage_curvature.T @ self.axes) * self.spread
        errors = np.column_stack(
            [grad_z @ self.first_stage_curvature, np.full(len(grad_z), _FLAT_ERROR * typical)]
        )
        return _FIRST_STAGE_BEYOND * distance[:, None] * errors

    def own(self, members: Array, grad_z: Array) -> Array:
        """The variance that reading the latents adds to an answer with this gradient in them."""
        apart = ((members - members.mean(0)) * grad_z).sum(2)
        count, factor = len(members), self.factors.disagreement
        # Each member leaves out one fold, so they are the replicates of a jackknife.
        if factor is None:
            replicates = max(count, _CALIBRATED_MEMBERS)
            factor = (replicates - 1) / replicates**0.5
        scale = factor**2 / max(count - 1, 1)
        typical = ((grad_z @ self.error) * grad_z).sum(1)
        typical = np.maximum(typical, _FLAT_ERROR * self.error_share * self.spread**2)
        return scale * (apart**2).sum(0) + self.factors.typical**2 * typical

    def unread(self, f: Array, foreign: Array) -> Array:
        """The variance of f where features are unlike any seen: at worst they say nothing of Z."""
        return foreign * (self.spread**2 + (f - self.level) ** 2)

    def difference(self, after: Linearised, before: Linearised) -> Linearised:
        own = after.own + before.own
        if after.z is not None and before.z is not None:
            # Two readings of nearly the same features err alike.
            apart = (((after.z - before.z) @ self.axes) ** 2).mean(1)
            own = own * -np.expm1(-apart / (self.error_share + 1e-12))
        changes = after.value - before.value, after.gradient - before.gradient
        unread = after.unread + before.unread
        change = Linearised(*changes, after.shared - before.shared, own, unread=unread)
        if after.distance is not None and before.distance is not None:
            change = replace(change, distance=np.maximum(after.distance, before.distance))
        if after.direct is not None and before.direct is not None:
            change = replace(change, direct=after.direct - before.direct)
        return change


def _bounded_error(error: Array | None, canonical: Canonical) -> Array:
    """The latents' error is part of the control variables, so it cannot exceed them."""
    if error is None:
        return np.zeros_like(canonical.axes)
    to_v = canonical.axes / np.sqrt(np.maximum(1 - canonical.correlations**2, 1e-9))
    sizes, turn = np.linalg.eigh(to_v.T @ error @ to_v)
    back = turn.T @ np.linalg.inv(to_v)
    return back.T * sizes.clip(0, 1) @ back


def _error_of_average(predictor: LinearPredictor, rows: Rows, centre: Array) -> Array:
    sample, step = rows.sample, difference_step(rows.z.std(0))
    at_centre = Rows(sample, np.broadcast_to(centre, rows.z.shape), rows.v)
    blocks = chunks(len(rows), len(predictor.coef))
    slopes = np.concatenate([predictor.gradient("z", at_centre.points(b), step) for b in blocks])
    weights = sample.weights / sample.weights.sum()
    sums = sample.unit_sums(weights[:, None] * (slopes - weights @ slopes))
    return root(sums.T @ sums)


def _first_stage_curvature(first_stage: FirstStage, rows: Rows) -> Array | None:
    """Of the part that is no line in the instruments; a product with a control is a line."""
    curved = tuple(
        term
        for term in first_stage.chosen
        if sum(1 + factor.level for factor in term.factors if factor.source == "a") > 1
    )
    if not curved:
        return None
    straight = tuple(term for term in first_stage.chosen if term not in curved)
    weights = rows.sample.weights
    left = residualise(rows.z - rows.v, expanded(rows.sample, straight).exogenous[:, :-1], weights)
    return root(gram(left, left, weights))
