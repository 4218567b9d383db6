"""An additive control function, Y = f(Z) + h(V) + terms, whose shape is chosen by evidence."""

from dataclasses import dataclass, replace

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.parallel import in_parallel
from latentiv.core.sample import Array, Context
from latentiv.linalg import gram, residualise, whiten, whitener
from latentiv.stages.additive import Additive, Prior, Regression
from latentiv.stages.first_stage import FirstStage, jackknifed
from latentiv.stages.joint import joint_covariance
from latentiv.stages.link_choice import link_for
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.random_features import Family, Frame, RandomFeatureBasis, draw_basis
from latentiv.stages.shapes import FAINT_LINE, averaged, probable_shapes
from latentiv.stages.terms import Rows, Term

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
# Curvature below this share of f's variance is what a good encoder's error would cause by itself.
_LEAST_CURVATURE = 0.002
_STRONG_R_SQUARED = 0.1  # of the first stage, in the direction that the instruments move most
_ROWS_PER_FEATURE = 15  # of a family, beyond the first few
_LEARNING_ROWS = 2_000  # with fewer, learned features fit the noise
_GRADIENT_ROWS = 2_000  # enough to tell the directions in which a function curves


@dataclass(frozen=True)
class _Budget:
    """One fit for each of `sizes`, the features in a family. Only the last uses all `rows`.

    Before it, the directions of step features are trained for so many `steps`.
    """

    sizes: tuple[int, ...]
    rounds: int
    rows: int
    steps: int


_BUDGETS = {
    "quick": _Budget((16, 32), 4, 50_000, 0),
    "standard": _Budget((24, 48, 80), 7, 200_000, 400),
    "thorough": _Budget((48, 64, 64, 160), 10, 500_000, 2_000),
}


def fit_control_function(
    everything: Rows, first_stage: FirstStage, chosen: tuple[Term, ...], context: Context
) -> OutcomeModel | None:
    """None where it would add nothing to the IV moments."""
    everything, excess = jackknifed(everything, first_stage)
    outcome, rows = fit_shapes(everything, chosen, context)
    if outcome.link.is_linear and not _draws_on_v(outcome):
        return None
    covariance = joint_covariance(outcome, first_stage, rows)
    return replace(outcome, covariance=covariance, estimand="everyone", liml_excess=excess)


def fit_shapes(
    everything: Rows, chosen: tuple[Term, ...], context: Context
) -> tuple[OutcomeModel, Rows]:
    """f and h, each a line plus families of features; and the rows that they were fitted on.

    Trial fits tell whether f curves, and how probable each shape is. The last fit averages those.
    """
    budget, rng, dim = _BUDGETS[context.effort], context.rng("second stage"), everything.z.shape[1]
    many = everything.some(budget.rows, rng)
    few = many.some(budget.rows // 10, rng)
    of_z = _frame(few.z, few.sample.weights, 0.0)
    # A V of mere rounding error must not be blown up to unit variance.
    of_v = _frame(few.v, few.sample.weights, 1e-5 * few.z.std(0))
    prior = Prior(link_for(few), _design_effect(many), budget.rounds, chosen)

    def draw(
        size: int, rows: Rows, previous: Additive | None, only_found: bool = False
    ) -> tuple[RandomFeatureBasis, RandomFeatureBasis]:
        """Features along the directions in which the previous fit curved."""
        for_dimension = size * min(1.6, (1 + dim) / 4)  # more latents have more directions
        count = int(min(for_dimension, 8 + len(rows) / _ROWS_PER_FEATURE))
        of_f, of_h, effect_law, control_law = _EFFECT, _CONTROL, np.eye(dim), np.eye(dim)
        if previous is not None:
            effect_law = _gradient_covariance(previous.effect, few.z, previous.effect_coef, of_z)
            control_law = _gradient_covariance(previous.control, few.v, previous.control_coef, of_v)
            if only_found:
                of_f = [f for f in of_f if shapes and f.profile in previous.effect.profiles]
                of_h = [f for f in of_h if f.profile in previous.control.profiles]
        effect = draw_basis(of_f, of_z, effect_law, count, rng)
        return effect, draw_basis(of_h, of_v, control_law, count, rng)

    fitted: Additive | None = None
    if not prior.link.is_linear:  # the evidence at a constant would be far off
        lines = (RandomFeatureBasis.lines(frame.mean, frame.axes) for frame in (of_z, of_v))
        trial = Regression(next(lines), next(lines), few, prior, None)
        fitted = trial.fitted(trial.posterior())
    for size in budget.sizes[:-1]:
        trial = Regression(*draw(size, few, fitted), few, prior, fitted)
        fitted = trial.fitted(trial.posterior())
    assert fitted is not None

    is_strong = _is_strong(few)
    shapes = probable_shapes(trial, is_strong) if _is_curved(fitted, few.z) else {}
    evidence = [posterior.log_evidence for posterior in shapes.values()]
    if shapes:
        fitted = trial.fitted(averaged(shapes.values(), evidence))
    elif fitted.control.straight:
        many = everything  # lines alone are cheap on any number of rows
    effect, control = draw(budget.sizes[-1], many, fitted, only_found=True)
    is_enough = len(many) / prior.design_effect >= _LEARNING_ROWS
    if budget.steps and is_enough and dim > 1 and "step" in effect.profiles:
        from latentiv.stages.learned_steps import with_learned_steps

        effect, control = with_learned_steps(
            effect, control, fitted, many, prior.design_effect, budget.steps, rng
        )
        if is_strong and "step" in control.profiles:  # they hold h's trend already
            prior = replace(prior, control_line=FAINT_LINE)
    last = Regression(effect, control, many, prior, fitted)
    found = averaged(in_parallel(last.posterior, shapes), evidence) if shapes else last.posterior()
    return last.fitted(found).outcome, many


def _draws_on_v(outcome: OutcomeModel) -> bool:
    """With lines alone, a control function is two-stage least squares."""
    of_z = (term for term in outcome.chosen if "z" in term.sources)
    smooth = any(factor.level for term in of_z for factor in term.factors)
    return smooth or not (outcome.is_straight and outcome.control_basis.straight)


def _frame(points: Array, weights: Array, least_sd: Array | float) -> Frame:
    mean, scale = np.average(points, 0, weights), np.maximum(points.std(0), least_sd)
    scaled = (points - mean) / scale
    covariance = gram(scaled, scaled, weights) + 1e-9 * np.eye(len(scale))
    return Frame(mean, whitener(covariance) / scale[:, None])


def _design_effect(rows: Rows) -> float:
    """How many rows are worth one independent row, given unequal weights and clusters."""
    sample = rows.sample
    weights = sample.weights / sample.weights.mean()
    if sample.clusters is None:
        return float(np.mean(weights**2))
    lines = whiten(np.hstack([rows.z, rows.v]), sample.c, weights)
    scores = np.tanh(lines) * residualise(sample.y, np.hstack([lines, sample.c]), weights)[:, None]
    clustered = (sample.unit_sums(scores * weights[:, None]) ** 2).sum()
    return max(float(clustered / (weights @ scores**2 + 1e-300).sum()), 1.0)


def _is_strong(rows: Rows) -> bool:
    """Under weak instruments a tight prior, and not the data, would settle the effect's slope."""
    weights, scale = rows.sample.weights, rows.z.std(0)
    free = residualise(rows.z / scale, rows.sample.c, weights)
    v = rows.v / scale @ whitener(gram(free, free, weights))
    return bool(1 - np.linalg.eigvalsh(gram(v, v, weights))[0] > _STRONG_R_SQUARED)


def _is_curved(fitted: Additive, z: Array) -> bool:
    effect = fitted.effect(z) @ fitted.effect_coef
    curve = residualise(effect, Scaler.fit(z)(z), np.ones(len(z)))
    return bool(curve.var() > _LEAST_CURVATURE * effect.var())


def _gradient_covariance(
    basis: RandomFeatureBasis, points: Array, coef: Array, frame: Frame
) -> Array:
    """The covariance of a fitted function's gradient in the frame, with a mean variance of 1."""
    identity = np.eye(len(frame.mean))
    if basis.straight:
        return identity
    gradients = basis.gradient(points[:: len(points) // _GRADIENT_ROWS + 1], coef)
    covariance = np.cov(np.linalg.solve(frame.axes, gradients.T)).reshape(identity.shape)
    return covariance * len(covariance) / (np.trace(covariance) + 1e-300)
