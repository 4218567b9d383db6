"""The default second stage: an additive control function whose shape is chosen by evidence."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from latentiv.inference.sandwich import cluster_sums
from latentiv.linalg import gram, residualise, whiten, whitener
from latentiv.sample import Array, Context, Sample, chunks, some_rows
from latentiv.stages.bases import Basis
from latentiv.stages.evidence import Moments, weigh_groups
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel, design_matrix
from latentiv.stages.ridges import Family, Frame, RidgeBasis, draw_basis

_STEPS = [Family("step", 0.6, 1.0), Family("step", 1.5, 1.5), Family("step", 4.0, 1.5)]
_EFFECT = [*_STEPS, Family("square"), Family("wave", 2.5, 0.7)]
_CONTROL = [
    Family("step", 0.7, 0.7),
    Family("step", 2.0, 1.5),
    Family("square"),
    Family("wave", 2.5, 0.5),
]
# The log evidence that a family must add. Those that keep moving outside the data must add more.
_ENTRY_COSTS = {"line": 0.0, "step": 2.0, "square": 10.0, "wave": 15.0}
_LINE_PRIOR, _FIRST_PRIOR = 0.5, 0.3  # shares of the outcome's variance
_ISOTROPY = 0.02  # what every direction keeps of a metric that follows the gradients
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
        both = replace(sample, x=np.hstack([z, v]))
        both = both.take(some_rows(len(both), budget.rows, rng))
        few = both.take(some_rows(len(both), budget.rows // 10, rng))
        frames = _frames(*np.hsplit(few.x, 2), few.weights)
        design_effect = _design_effect(*np.hsplit(both.x, 2), both)
        families, metrics = [_EFFECT, _CONTROL], [np.eye(dim)] * 2
        outcome = None
        for number, size in enumerate(budget.sizes, 1):
            rows = both if number == len(budget.sizes) else few
            count = int(min(size * min(1.6, 0.25 + 0.25 * dim), 8 + len(rows) / 15))
            effect, control = (
                draw_basis(*parts, count, rng)
                for parts in zip(families, frames, metrics, strict=True)
            )
            for _ in range(_NEWTON_STEPS if sample.binary and outcome is None else 1):
                outcome = _regress(effect, control, rows, design_effect, outcome, budget.rounds)
            assert outcome is not None
            fitted = [outcome.effect_basis, outcome.control_basis]
            coefs = np.split(outcome.coef, [outcome.effect_width(dim)])
            metrics = [
                _gradient_metric(*parts)
                for parts in zip(fitted, np.hsplit(few.x, 2), coefs, frames, strict=True)
            ]
            if number == len(budget.sizes) - 1 and len(few) == len(both):
                families = [_still_useful(*pair) for pair in zip(families, fitted, strict=True)]
        assert outcome is not None
        return outcome


def _still_useful(families: list[Family], fitted: Basis) -> list[Family]:
    assert isinstance(fitted, RidgeBasis)
    return [family for family in families if family.profile in fitted.profiles]


def _frames(z: Array, v: Array, weights: Array) -> list[Frame]:
    """Standard coordinates for Z and for V.

    Z's are stretched along what the instruments move most. Where they barely move it, a slope is
    then credited to the confounder rather than to the treatment.
    """

    def white(points: Array, scale: Array) -> Array:
        scaled = (points - np.average(points, 0, weights)) / scale
        return whitener(gram(scaled, scaled, weights) + 1e-9 * np.eye(len(scale))) / scale[:, None]

    for_z = white(z, z.std(0))
    unmoved, axes = np.linalg.eigh(gram(v @ for_z, v @ for_z, weights))
    stretch = np.maximum(unmoved, 0.02) ** -0.5
    return [
        Frame(np.average(z, 0, weights), for_z @ axes * stretch / np.sqrt(np.mean(stretch**2))),
        # A V of mere rounding error must not be blown up to unit variance.
        Frame(np.average(v, 0, weights), white(v, np.maximum(v.std(0), 1e-5 * z.std(0)))),
    ]


def _design_effect(z: Array, v: Array, sample: Sample) -> float:
    """How many rows are worth one independent row, given unequal weights and clusters."""
    weights = sample.weights / sample.weights.mean()
    if sample.clusters is None:
        return float(np.mean(weights**2))
    lines = whiten(np.hstack([z, v]), sample.c, weights)
    residual = residualise(sample.y, np.hstack([lines, sample.c]), weights)
    scores = np.tanh(lines) * residual[:, None]
    clustered = (cluster_sums(scores * weights[:, None], sample.clusters) ** 2).sum()
    return max(float(clustered / (weights @ scores**2 + 1e-300).sum()), 1.0)


def _regress(
    effect: RidgeBasis,
    control: RidgeBasis,
    sample: Sample,
    design_effect: float,
    previous: OutcomeModel | None,
    rounds: int,
) -> OutcomeModel:
    """One evidence-weighted fit to Z and V, side by side in `sample.x`."""
    (z, v), logistic = np.hsplit(sample.x, 2), sample.binary
    target, weights = sample.y, sample.weights / sample.weights.mean() / design_effect
    if logistic:
        target, weights = _newton_step(sample, weights, previous)
    level = np.average(target, weights=weights)

    counts = [*effect.counts, *control.counts, sample.c.shape[1]]
    products = np.zeros((sum(counts) + 2,) * 2)
    for rows in chunks(len(z), 4 * len(products)):
        block = design_matrix(effect, control, z[rows], v[rows], sample.c[rows])
        block = np.column_stack([block, target[rows] - level])
        block *= np.sqrt(weights[rows, None])
        products += block.T @ block
    total, means = products[-2, -2], products[-2, :-2] / products[-2, -2]
    xx = products[:-2, :-2] - total * np.outer(means, means)
    noise = 1.0 if logistic else None
    moments = Moments(xx, products[-1, :-2], products[-1, -1], len(z) / design_effect, noise)

    profiles = [*effect.profiles, *control.profiles, "line"]
    fixed = np.array([profile == "line" for profile in profiles])
    energy = np.bincount(np.repeat(range(len(counts)), counts), np.diag(xx), len(counts)) / total
    variance = 4.0 if logistic else moments.yy / total
    start = np.where(fixed, _LINE_PRIOR, _FIRST_PRIOR) * variance / np.maximum(energy, 1e-3)
    start[-1] = 1e4 * variance  # the controls go as good as unpenalised
    costs = np.array([_ENTRY_COSTS[profile] for profile in profiles])
    posterior = weigh_groups(moments, counts, start, fixed, costs, rounds)

    priors = np.repeat(posterior.variances, counts)
    in_effect, in_control = np.split(posterior.variances[:-1] > 0, [len(effect.counts)])
    return OutcomeModel(
        effect.only(in_effect),
        control.only(in_control),
        np.append(posterior.coef[priors > 0], level - means @ posterior.coef),
        np.append(posterior.noise * design_effect / priors[priors > 0], 0.0),
        logistic,
    )


def _newton_step(
    sample: Sample, weights: Array, previous: OutcomeModel | None
) -> tuple[Array, Array]:
    """The working response and weights that turn a logistic fit into least squares."""
    index = np.full(len(sample), logit(np.clip(np.average(sample.y, 0, weights), 1e-6, 1 - 1e-6)))
    if previous is not None:
        z, v = np.hsplit(sample.x, 2)
        for rows in chunks(len(z), len(previous.coef)):
            index[rows] = previous.design(z[rows], v[rows], sample.c[rows]) @ previous.coef
    curvature = np.maximum(expit(index) * expit(-index), 1e-3)
    return index + (sample.y - expit(index)) / curvature, weights * curvature


def _gradient_metric(basis: Basis, points: Array, coef: Array, frame: Frame) -> Array:
    """Stretches the frame along the directions in which a fitted function's gradient changes."""
    assert isinstance(basis, RidgeBasis)
    identity = np.eye(len(frame.mean))
    if basis.profiles == ["line"]:
        return identity
    slopes = basis.slope(points[:: len(points) // 2_000 + 1], coef[: sum(basis.counts)])
    bend = np.cov(np.linalg.solve(frame.axes, slopes.T)).reshape(identity.shape)
    share = bend * len(bend) / (np.trace(bend) + 1e-300)
    values, axes = np.linalg.eigh((1 - _ISOTROPY) * share + _ISOTROPY * identity)
    return axes * np.sqrt(values)
