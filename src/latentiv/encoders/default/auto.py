"""The default encoder: a linear solution, plus residual networks if held-out rows agree."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from latentiv.core.parallel import in_parallel
from latentiv.core.sample import Array, Context, Sample, chunks, some_rows
from latentiv.encoders.base import Latents, Representation
from latentiv.encoders.canonical import alignment, orientation
from latentiv.encoders.default.ensemble import EnsembleEncoder
from latentiv.encoders.default.member import Member
from latentiv.encoders.default.plan import Plan, plan_for
from latentiv.encoders.default.selection import curvature, looks_linear, residual_weight, strength
from latentiv.encoders.default.straightening import Straightener, fit_straightener
from latentiv.encoders.default.tails import Stretch, fit_stretch
from latentiv.encoders.dimension import relevant_r_squared
from latentiv.encoders.error import latent_error
from latentiv.encoders.identity import Identity
from latentiv.encoders.linear import LinearStart, linear_start
from latentiv.encoders.preprocessing.columns import Columns, fit_columns
from latentiv.encoders.preprocessing.reduction import fitted_rows
from latentiv.errors import NotIdentifiedError
from latentiv.linalg import canonical, regress, residualise

# A direction with this R² on A is taken as real. A weaker one may be a curved copy of the others.
_SURE_R_SQUARED = 0.15
_ALIGNED_ROWS = 2_000  # members agree so closely that few rows tell how they are turned
_TRIAL_STEPS = 60  # where data look linear, training stops here unless held-out rows gained
_PILOT_STEPS = 250  # the pilot only counts directions
_WARP_GAIN = 1.05  # a warp must add this much information, so that ties keep the columns as given


class _Networks(NamedTuple):
    members: list[Member]
    z: Array  # held out
    losses: dict[str, list[float]]


class _Trial(NamedTuple):
    start: LinearStart | None
    strength: float
    curvature: float


class Auto:
    def fit(self, sample: Sample, context: Context) -> Representation:
        if sample.x.ndim == 4:
            from latentiv.encoders.preprocessing.images import fit_on_images

            return fit_on_images(sample, context, self.fit)
        plan = plan_for(sample, context.effort)
        columns, start = best_columns(sample, context)
        start = start or linear_start(sample, context, columns, plan.members)
        rng = context.rng("selection")
        rows = some_rows(len(sample), plan.selection_rows, rng)
        few = start.sample.take(rows)
        # With nothing to unmix or denoise, only a curved E[X | A] calls for a network.
        bare = start.sample.x.shape[1] == start.latent_dim
        if bare and not _is_curved(start.z[rows], few, rng):
            return _without_networks(start, sample, context)
        if not bare and looks_linear(start.z[rows], few, rng):
            trial = _train(start, replace(plan, steps=_TRIAL_STEPS), context)
            if not _gains_from_curves(trial.z[rows], few, rng):
                return replace(_without_networks(start, sample, context), losses=trial.losses)
        start = _without_copies(start, sample, rows, plan, context)

        members, z, losses = _train(start, plan, context)
        weight = residual_weight(start.z[rows], z[rows], few, bare, rng)
        if weight == 0:
            return replace(_without_networks(start, sample, context), losses=losses)
        members, z = _blend(start, members, z, weight)
        corrections, z = _corrected(z, start.sample, plan, rng)
        encoder = EnsembleEncoder(start.reduction, members, corrections)
        error = latent_error(encoder.from_reduced, start.sample, start.reduction)
        return Representation(encoder, Latents(z, np.ones(len(z), dtype=bool), error), losses)


def _is_curved(z: Array, sample: Sample, rng: np.random.Generator) -> bool:
    """By a test against any curve, or by the straightener's, which is keener on gentle ones."""
    return curvature(z, sample, rng) > 0 or fit_straightener(z, sample) is not None


def _gains_from_curves(z: Array, sample: Sample, rng: np.random.Generator) -> bool:
    """Whether held-out latents beat their own best linear approximation."""
    straight = z - residualise(z, np.hstack([sample.x, sample.c]), sample.weights)
    return residual_weight(straight, z, sample, False, rng) > 0


def _without_copies(
    start: LinearStart, sample: Sample, rows: Array | slice, plan: Plan, context: Context
) -> LinearStart:
    """The start with as many latents as a pilot training finds, if its last one is in doubt."""
    if len(start.r_squared) < 2 or start.r_squared[-1] >= _SURE_R_SQUARED:
        return start
    pilot = _train(start, replace(plan, steps=min(plan.steps // 3, _PILOT_STEPS)), context)
    found = relevant_r_squared(pilot.z[rows], start.sample.take(rows), context.rng("pilot"))
    if len(found) >= start.latent_dim:
        return start
    fewer = replace(context, latent_dim=len(found))
    return linear_start(sample, fewer, start.reduction.columns, plan.members)


def best_columns(sample: Sample, context: Context) -> tuple[Columns, LinearStart | None]:
    """The columns as they are, or with long tails pulled in if that helps the linear start.

    That start comes with them, if it was made on all rows.
    """
    rng, plan = context.rng("columns"), plan_for(sample, context.effort)
    plain, warped = fit_columns(sample.x[fitted_rows(sample, rng)])
    if len(warped.warped) <= len(warped.continuous) // 10 or not sample.a.size:
        return plain, None
    few = sample.take(some_rows(len(sample), plan.selection_rows, rng))

    def attempt(columns: Columns) -> _Trial:
        try:
            start = linear_start(few, context, columns, plan.members)
        except NotIdentifiedError:
            return _Trial(None, 0.0, np.inf)
        curved = curvature(start.z, start.sample, context.rng("curvature"))
        return _Trial(start, strength(start.z, start.sample), curved)

    before, after = attempt(plain), attempt(warped)
    helps = after.strength > _WARP_GAIN * before.strength and after.curvature <= before.curvature
    chosen = after.start if helps else before.start
    return warped if helps else plain, chosen if len(few) == len(sample) else None


def _without_networks(start: LinearStart, sample: Sample, context: Context) -> Representation:
    """The features themselves if they are as few as the latents, or else the linear solution."""
    untouched = not len(start.reduction.columns.warped)
    if sample.features == start.latent_dim and untouched and not np.isnan(sample.x).any():
        return Identity().fit(sample, context)
    return start.representation()


def _train(start: LinearStart, plan: Plan, context: Context) -> _Networks:
    """Trained members in shared coordinates, each row's held-out latents, and the loss curves."""
    from latentiv.encoders.default.training import train_members

    members, losses = train_members(start, plan, context)
    sample = start.sample
    inputs = sample.x if start.reduction.batch is None else np.hstack([sample.x, sample.c])
    few = some_rows(len(sample), _ALIGNED_ROWS, context.rng("alignment"))
    each = np.stack([*in_parallel(lambda member: member(inputs[few]), members)])
    means = each.mean(1, keepdims=True)
    centred = each - means
    maps = alignment(centred.mT[:, None] @ centred[None] / each.shape[1])
    members = [
        m.then(to, offset=-mean[0] @ to) for m, to, mean in zip(members, maps, means, strict=True)
    ]
    blocks = chunks(len(sample), 1024)

    def held_out(block: slice) -> Array:
        folds = start.folds[block]
        z = np.empty((len(folds), start.latent_dim))
        for fold, member in enumerate(members):
            z[folds == fold] = member(inputs[block][folds == fold])
        return z

    z = np.concatenate([*in_parallel(held_out, blocks)])
    return _Networks(members, z, losses)


def _corrected(
    z: Array, sample: Sample, plan: Plan, rng: np.random.Generator
) -> tuple[list[Straightener | Stretch], Array]:
    """Corrections of few parameters, for the smooth errors that all members share."""
    rows = some_rows(len(z), 5 * plan.selection_rows, rng)
    few = sample.take(rows)

    def in_blocks(correction: Straightener | Stretch, z: Array) -> Array:
        return np.concatenate([correction(z[block]) for block in chunks(len(z), 512)])

    straightener = fit_straightener(z[rows], few)
    if straightener:
        z = in_blocks(straightener, z)
    stretch = fit_stretch(z[rows], few, plan.stretch_steps)
    return [straightener, stretch] if straightener else [stretch], in_blocks(stretch, z)


def _blend(
    start: LinearStart, members: list[Member], z: Array, weight: float
) -> tuple[list[Member], Array]:
    """`weight` of the networks and the rest linear, in directions from the most relevant down."""
    sample = start.sample
    design = np.column_stack([start.z, np.ones(len(z))])
    coef = (1 - weight) * regress(design, z, sample.weights)
    slopes, intercept = coef[:-1], coef[-1]
    z = weight * z + design @ coef
    centred, a = (residualise(values, sample.c, sample.weights) for values in (z, sample.a))
    _, axes = canonical(centred, a, sample.weights)
    axes *= orientation(a, centred @ axes, sample.weights)
    batch_controls = 0 if start.reduction.batch is None else sample.c.shape[1]
    lines = np.pad(start.directions @ slopes @ axes, ((0, 0), (0, batch_controls), (0, 0)))
    members = [
        member.then(weight * axes, line, intercept @ axes)
        for member, line in zip(members, lines, strict=True)
    ]
    return members, z @ axes
