"""The k-class estimate of given terms: two-stage least squares, or LIML with spare instruments."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigvals
from scipy.special import chdtri

from latentiv.core.clusters import design_effect
from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, chunks, sums_of_products
from latentiv.linalg import independent, regress, residualise
from latentiv.stages.bases import LinearBasis
from latentiv.stages.first_stage import FirstStage, instrument_terms
from latentiv.stages.joint import first_equations
from latentiv.stages.outcome import OutcomeModel, outcome_terms
from latentiv.stages.random_features import RandomFeatureBasis
from latentiv.stages.sandwich import Equations, Stage, pseudo_events, sandwich
from latentiv.stages.terms import Rows, Term, design_of

# A hundredth of a row: nothing beside data, and a wide interval for a group that has none.
_MODIFIER_RIDGE = 1e-2
_COLLINEAR = 1e-9  # of a column's variance
_CHANCE = 0.01  # LIML's correction is capped at this quantile of what valid instruments give


def expected_rows(rows: Rows) -> Rows:
    """The rows with Z at the first stage's fitted values.

    Those are rounded, or a curve of them would find Z itself in their last digits.
    """
    scaler = Scaler.fit(rows.z)
    rounded = scaler(rows.z - rows.v).astype(np.float32)
    return replace(rows, z=rounded * scaler.scale + scaler.mean)


@dataclass(frozen=True)
class _System:
    """Y on the `structural` terms at `rows`, instrumented by `instruments` at `expected`."""

    rows: Rows
    expected: Rows
    structural: list[Term]
    instruments: list[Term]

    def left(self, some: Array | slice) -> Array:
        return design_of(self.instruments, self.expected.points(some))

    def right(self, some: Array | slice) -> Array:
        return design_of(self.structural, self.rows.points(some))

    def products(self, y: Array, weights: Array) -> tuple[Array, Array, Array]:
        """With W the instruments and S the structural columns followed by y: WᵀW, WᵀS and SᵀS."""
        count = self.left(slice(1)).shape[1]
        sums = sums_of_products(
            lambda block: np.column_stack([self.left(block), self.right(block), y[block]]), weights
        )
        return sums[:count, :count], sums[:count, count:], sums[count:, count:]


def fit_k_class(
    rows: Rows, first_stage: FirstStage, chosen: tuple[Term, ...], more: tuple[Term, ...] = ()
) -> OutcomeModel | None:
    """A line in Z and the chosen terms; None if the instruments cannot tell a curve from the line.

    `more` are the instruments for a curve, as terms of the expected Z. The control function is the
    line in V through the residuals. It plays no part in the estimate, and serves predictions given
    both X and an action.
    """
    sample, scaler = rows.sample, Scaler.fit(rows.z)
    lines = RandomFeatureBasis.lines(scaler.mean, np.diag(1 / scaler.scale))
    of_v = LinearBasis(Scaler(0 * scaler.mean, scaler.scale))
    effect, _, *rest = outcome_terms(lines, of_v, chosen)
    instruments = [*rest, *instrument_terms(first_stage.chosen), *more]
    system = _System(rows, expected_rows(rows), [effect, *rest], instruments)
    weights = sample.weights / sample.weights.mean()
    level = np.average(sample.y, weights=weights)

    own, cross, total = system.products(sample.y - level, weights)
    used, least = independent(own, _COLLINEAR * len(rows)), _COLLINEAR * len(rows)
    projection = np.zeros_like(cross)
    projection[used] = np.linalg.solve(own[np.ix_(used, used)], cross[used])
    explained, width = cross.T @ projection, len(total) - 1
    coef = np.zeros(width + rows.z.shape[1])
    outcome = OutcomeModel(lines, of_v, coef, chosen=chosen)
    predictor = outcome.predictor(rows.z.shape[1], sample.c.shape[1])
    in_h = predictor.mask(lambda term: "v" in term.sources)
    penalty = _MODIFIER_RIDGE * predictor.mask(lambda term: term.sources == {"z", "c"})
    ridge = np.diag(penalty[~in_h])
    if more and not independent(explained[:-1, :-1] + ridge, least).all():
        return None
    freedom = len(rows) - used.sum()
    deff = first_stage_design_effect(rows)
    excess = liml_excess(explained, total - explained, used.sum() - width, freedom, deff)
    excess = max(excess - 1 / max(freedom, 1), 0.0)  # Fuller's correction, which gives it moments
    moments = explained - excess * (total - explained)
    slopes = np.linalg.lstsq(moments[:-1, :-1] + ridge, moments[:-1, -1], rcond=1e-14)[0]
    slopes[-1] += level

    fitted = np.concatenate([system.right(block) @ slopes for block in chunks(len(rows), width)])
    residuals, v = sample.y - fitted, of_v(rows.v)
    confounding = regress(v, residuals, weights)
    coef[~in_h], coef[in_h] = slopes, confounding
    scale = np.sqrt(weights)

    def at(some: Array) -> Equations:
        points = rows.points(some)
        design, projected = design_of(outcome.terms, points), np.zeros((len(some), len(coef)))
        projected[:, ~in_h] = system.left(some) @ projection[:, :-1]
        instruments = np.where(in_h, design, projected - excess * (design - projected))
        instruments *= scale[some, None]

        def scores(own: Array | slice, errors: Array) -> Array:
            of_h = errors[:, 1:] @ (confounding / scaler.scale)
            return instruments[own] * (errors[:, :1] - np.outer(of_h, in_h))

        return Equations(projected * scale[some, None], scores)

    information, jacobian = np.zeros((2, len(coef), len(coef)))
    information[np.ix_(~in_h, ~in_h)] = explained[:-1, :-1] + ridge
    jacobian[np.ix_(~in_h, ~in_h)] = moments[:-1, :-1] + ridge  # the moments don't involve h
    for block in chunks(len(rows), len(coef)):
        design = design_of(outcome.terms, rows.points(block))
        jacobian[in_h] += (v[block] * weights[block, None]).T @ design
    bread = np.linalg.pinv(jacobian, rcond=1e-14)
    stages = Stage(at, information, bread), first_equations(first_stage, sample)
    errors = np.column_stack([residuals, rows.v]) * scale[:, None]
    covariance = sandwich(stages, errors, sample, pseudo_events(sample, fitted, scale))
    noise = weights @ residuals**2 / max(len(rows) - width, 1)
    covariance = covariance.plus(bread * (noise * penalty) @ bread.T)
    return replace(outcome, penalty=penalty, covariance=covariance, liml_excess=excess)


def liml_excess(explained: Array, left: Array, spare: int, freedom: int, deff: float) -> float:
    """κ − 1 of LIML, which many weak instruments don't bias.

    `explained` and `left` split the products of the structural columns and the outcome. Instruments
    that disagree would drive LIML far from each of their answers, so the excess is capped at what
    chance can give under the design effect `deff`. Without `spare` instruments the result is 2SLS.
    """
    if spare < 1 or freedom < 1:
        return 0.0
    scale = np.sqrt(np.diag(explained + left)) + 1e-150
    unexplained, total = (matrix / np.outer(scale, scale) for matrix in (left, explained + left))
    # One over the smallest variance ratio; columns that are their own instruments give zeros.
    largest = eigvals(np.linalg.lstsq(total, unexplained, rcond=1e-12)[0]).real.max()
    return float(np.clip(1 / max(largest, 1e-12) - 1, 0, deff * chdtri(spare, _CHANCE) / freedom))


def first_stage_design_effect(rows: Rows) -> float:
    sample = rows.sample
    if sample.clusters is None:
        return 1.0
    moved = residualise(rows.z - rows.v, sample.c, sample.weights)
    return design_effect(moved * rows.v * sample.weights[:, None], sample)
