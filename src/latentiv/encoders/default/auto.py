"""The default encoder: a linear solution, bent by cross-fitted networks if held-out rows agree."""

from dataclasses import replace
from functools import partial

import numpy as np

from latentiv.core.sample import Array, Context, Sample, chunks, some_rows
from latentiv.encoders.base import Latents, Representation
from latentiv.encoders.canonical import alignment, orientation
from latentiv.encoders.default.ensemble import EnsembleEncoder, Member
from latentiv.encoders.default.plan import Plan, plan_for
from latentiv.encoders.default.selection import bend_share, curvature, strength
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

_SURE_SHARE = 0.15  # a direction that adds this much of an instrument's variance is no bent copy


class Auto:
    def fit(self, sample: Sample, context: Context) -> Representation:
        if sample.x.ndim == 4:
            from latentiv.encoders.preprocessing.images import fit_on_images

            return fit_on_images(sample, context, self.fit)
        plan = plan_for(sample, context.effort)
        start = _best_start(sample, context, plan)
        rng = context.rng("judging")
        rows = some_rows(len(sample), plan.judged_rows, rng)
        # With nothing to unmix or denoise, only a curved E[X | A] calls for a network.
        bare = start.sample.x.shape[1] == start.latent_dim
        if bare and not _is_curved(_with(start, start.z, rows), rng):
            return _straight(start, sample, context)
        if len(start.shares) > 1 and start.shares[-1] < _SURE_SHARE:
            pilot = replace(plan, steps=min(plan.steps // 4, 250))
            z = _bent(start, pilot, context)[1]
            latent_dim = len(relevant_r_squared(_with(start, z, rows), rng))
            if latent_dim < start.latent_dim:
                fewer = replace(context, latent_dim=latent_dim)
                start = linear_start(sample, fewer, start.reduction.columns, plan.members)

        members, z, losses = _bent(start, plan, context)
        share = bend_share(_with(start, start.z, rows), z[rows], bare, rng)
        if share == 0:
            return replace(_straight(start, sample, context), losses=losses)
        members, z = _blend(start, members, z, share)
        corrections, z = _corrected(start, z, plan, rng)
        encoder = EnsembleEncoder(start.reduction, members, corrections)
        error = latent_error(encoder.from_reduced, start.sample, start.reduction.factors)
        return Representation(encoder, Latents(z, np.ones(len(z), dtype=bool), error), losses)


def _with(start: LinearStart, z: Array, rows: Array | slice) -> Sample:
    return replace(start.sample, x=z).take(rows)


def _is_curved(latents: Sample, rng: np.random.Generator) -> bool:
    """By a test against any curve, or by the straightener's, which is keener on gentle ones."""
    return curvature(latents, rng) > 0 or fit_straightener(latents) is not None


def _best_start(sample: Sample, context: Context, plan: Plan) -> LinearStart:
    """The linear start on the columns as they are, or with long tails pulled in if that helps."""
    rng = context.rng("columns")
    straight, warped = fit_columns(sample.x[fitted_rows(sample, rng)])
    if len(warped.warped) <= len(warped.continuous) // 10:
        return linear_start(sample, context, straight, plan.members)
    few = sample.take(some_rows(len(sample), plan.judged_rows, rng))

    def attempt(columns: Columns, given: Context) -> tuple[float, float, LinearStart | None]:
        try:
            start = linear_start(few, given, columns, plan.members)
        except NotIdentifiedError:
            return 0.0, np.inf, None
        latents = _with(start, start.z, slice(None))
        return strength(latents), curvature(latents, context.rng("curvature")), start

    before, after = attempt(straight, context), attempt(warped, context)
    helps = after[0] > 1.05 * before[0] and after[1] <= before[1]
    chosen = (after if helps else before)[2]
    if chosen is not None and len(few) == len(sample):
        return chosen
    return linear_start(sample, context, warped if helps else straight, plan.members)


def _straight(start: LinearStart, sample: Sample, context: Context) -> Representation:
    """The features themselves if they are as few as the latents, or else the linear solution."""
    untouched = not len(start.reduction.columns.warped)
    if sample.x[0].size == start.latent_dim and untouched and not np.isnan(sample.x).any():
        return Identity().fit(sample, context)
    return start.representation()


def _bent(
    start: LinearStart, plan: Plan, context: Context
) -> tuple[list[Member], Array, dict[str, list[float]]]:
    """Trained members in shared coordinates, each row's held-out latents, and the loss curves."""
    from latentiv.encoders.default.training import train_members

    members, losses = train_members(start, plan, context)
    sample = start.sample
    inputs = sample.x if start.reduction.batch is None else np.hstack([sample.x, sample.c])
    few = some_rows(len(sample), plan.judged_rows, context.rng("alignment"))
    each = np.stack([member(inputs[few]) for member in members])
    means = each.mean(1, keepdims=True)
    centred = each - means
    maps = alignment(centred.mT[:, None] @ centred[None] / each.shape[1])
    members = [
        m.then(to, offset=-mean[0] @ to) for m, to, mean in zip(members, maps, means, strict=True)
    ]
    z = np.empty((len(sample), start.latent_dim))
    for fold, member in enumerate(members):
        rows = np.flatnonzero(start.folds == fold)
        for block in chunks(len(rows), 1024):
            z[rows[block]] = member(inputs[rows[block]])
    return members, z, losses


def _corrected(
    start: LinearStart, z: Array, plan: Plan, rng: np.random.Generator
) -> tuple[list[Straightener | Stretch], Array]:
    """Corrections of few parameters, for the smooth errors that all members share."""
    corrections: list[Straightener | Stretch] = []
    rows = some_rows(len(z), 5 * plan.judged_rows, rng)
    for fit in (fit_straightener, partial(fit_stretch, steps=plan.stretch_steps)):
        if correction := fit(_with(start, z, rows)):
            corrections.append(correction)
            z = np.concatenate([correction(z[block]) for block in chunks(len(z), 512)])
    return corrections, z


def _blend(
    start: LinearStart, members: list[Member], z: Array, share: float
) -> tuple[list[Member], Array]:
    """`share` of the networks and the rest linear, in directions ordered from the most moved."""
    sample, weights = start.sample, start.sample.weights
    design = np.column_stack([start.z, np.ones(len(z))])
    to_bent = (1 - share) * regress(design, z, weights)
    z = share * z + design @ to_bent
    free, a = (residualise(values, sample.c, weights) for values in (z, sample.a))
    order = canonical(free, a, weights)[1]
    order *= orientation(a, free @ order, weights)
    batches = 0 if start.reduction.batch is None else sample.c.shape[1]
    straight = np.pad(
        start.canonical.directions @ to_bent[:-1] @ order, ((0, 0), (0, batches), (0, 0))
    )
    members = [
        member.then(share * order, line, to_bent[-1] @ order)
        for member, line in zip(members, straight, strict=True)
    ]
    return members, z @ order
