"""The default second stage: an additive control function whose shape is chosen by evidence."""

from dataclasses import dataclass, replace

import numpy as np

from latentiv.core.sample import Array, Context, Sample, cluster_sums, some_rows
from latentiv.linalg import gram, residualise, whiten, whitener
from latentiv.stages.additive import Additive, fit_additive
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.random_features import Family, Frame, RandomFeatureBasis, draw_basis
from latentiv.stages.sandwich import joint_covariance

_EFFECT = [
    Family("step", 0.6, 1.0),
    Family("step", 1.5, 1.5),
    Family("step", 4.0, 1.5),
    Family("square"),
    Family("wave", 2.5, 0.7, isotropy=0.01),
]
_CONTROL = [
    Family("step", 0.7, 0.7),
    Family("step", 2.0, 1.5),
    Family("square"),
    Family("wave", 2.5, 0.5, isotropy=0.01),
]
# The prior variance of f's line, as a share of the outcome's. It is hardly shrunk, except beside
# steps alone: those can rise as a line does, so it must earn the right to keep rising outside.
_LINE_ALONE, _LINE_BESIDE_STEPS = 2.0, 0.006
# A bend below this share of f's variance is what a good encoder's error would cause by itself.
_LEAST_BEND = 0.002
_WELL_MOVED = 0.1  # the share of variance that the instruments explain in their best direction
_NEWTON_STEPS = 3


@dataclass(frozen=True)
class _Budget:
    """One fit for each of `sizes`, the ridges in a family. Only the last uses all `rows`."""

    sizes: tuple[int, ...]
    rounds: int
    rows: int


_BUDGETS = {
    "quick": _Budget((16, 32), 4, 50_000),
    "standard": _Budget((28, 36, 80), 7, 200_000),
    "thorough": _Budget((48, 64, 64, 160), 10, 500_000),
}


class AutoStage:
    """Y = f(Z) + h(V) + controls, each function a line plus the ridge families that earn a place.

    Each fit draws its ridges along the directions in which the one before it bent. A binary
    outcome gets a logistic link.
    """

    def fit(
        self, z: Array, v: Array, sample: Sample, first_stage: FirstStage, context: Context
    ) -> OutcomeModel:
        budget, rng, dim = _BUDGETS[context.effort], context.rng("second stage"), z.shape[1]
        everything = replace(sample, x=np.hstack([z, v]))
        both = everything.take(some_rows(len(sample), budget.rows, rng))
        few = both.take(some_rows(len(both), budget.rows // 10, rng))
        z, v = np.hsplit(few.x, 2)
        # A V of mere rounding error must not be blown up to unit variance.
        frames = _frame(z, few.weights, 0.0), _frame(v, few.weights, 1e-5 * z.std(0))
        design_effect = _design_effect(both)

        families, bends = [_EFFECT, _CONTROL], [np.eye(dim)] * 2
        line = _LINE_ALONE
        fitted: Additive | None = None
        for number, size in enumerate(budget.sizes, 1):
            rows = both if number == len(budget.sizes) else few
            count = int(min(size * min(1.6, 0.25 + 0.25 * dim), 8 + len(rows) / 15))
            effect, control = (
                draw_basis(*parts, count, rng)
                for parts in zip(families, frames, bends, strict=True)
            )
            for _ in range(_NEWTON_STEPS if sample.binary and fitted is None else 1):
                fitted = fit_additive(
                    effect, control, rows, design_effect, line, fitted, budget.rounds
                )
            assert fitted is not None
            bends = [_bend(fitted.effect, z, fitted.effect_coef, frames[0])]
            bends.append(_bend(fitted.control, v, fitted.control_coef, frames[1]))
            if number == len(budget.sizes) - 1:
                found = fitted.effect.profiles if _is_bent(fitted, z) else []
                levelling = set(found) == {"line", "step"} and _well_moved(z, v, few)
                line = _LINE_BESIDE_STEPS if levelling else _LINE_ALONE
                families = [
                    [family for family in _EFFECT if family.profile in found],
                    [family for family in _CONTROL if family.profile in fitted.control.profiles],
                ]
                if not any(families):
                    both = everything  # lines alone are cheap on any number of rows
        assert fitted is not None
        z, v = np.hsplit(both.x, 2)
        return replace(fitted.outcome, covariance=joint_covariance(fitted.outcome, z, v, both))


def _frame(points: Array, weights: Array, least_sd: Array | float) -> Frame:
    mean, scale = np.average(points, 0, weights), np.maximum(points.std(0), least_sd)
    scaled = (points - mean) / scale
    covariance = gram(scaled, scaled, weights) + 1e-9 * np.eye(len(scale))
    return Frame(mean, whitener(covariance) / scale[:, None])


def _design_effect(both: Sample) -> float:
    """How many rows are worth one independent row, given unequal weights and clusters."""
    weights = both.weights / both.weights.mean()
    if both.clusters is None:
        return float(np.mean(weights**2))
    lines = whiten(both.x, both.c, weights)
    scores = np.tanh(lines) * residualise(both.y, np.hstack([lines, both.c]), weights)[:, None]
    clustered = (cluster_sums(scores * weights[:, None], both.clusters) ** 2).sum()
    return max(float(clustered / (weights @ scores**2 + 1e-300).sum()), 1.0)


def _well_moved(z: Array, v: Array, sample: Sample) -> bool:
    """Under weak instruments a tight prior, and not the data, would settle the effect's slope."""
    free = residualise(z, sample.c, sample.weights)
    white = whitener(gram(free, free, sample.weights))
    unmoved = np.linalg.eigvalsh(white @ gram(v, v, sample.weights) @ white)[0]
    return bool(1 - unmoved > _WELL_MOVED)


def _is_bent(fitted: Additive, z: Array) -> bool:
    effect = fitted.effect(z) @ fitted.effect_coef
    return bool(
        residualise(effect, z - z.mean(0), np.ones(len(z))).var() > _LEAST_BEND * effect.var()
    )


def _bend(basis: RandomFeatureBasis, points: Array, coef: Array, frame: Frame) -> Array:
    """The covariance of a fitted function's gradient in the frame, with a mean variance of 1."""
    identity = np.eye(len(frame.mean))
    if basis.straight:
        return identity
    slopes = basis.slope(points[:: len(points) // 2_000 + 1], coef)
    bend = np.cov(np.linalg.solve(frame.axes, slopes.T)).reshape(identity.shape)
    return bend * len(bend) / (np.trace(bend) + 1e-300)
