"""The k-class estimate of given terms: two-stage least squares, or LIML with spare instruments."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigvals
from scipy.special import chdtri

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, chunks, sums_of_products
from latentiv.linalg import independent, regress
from latentiv.stages.bases import LinearBasis
from latentiv.stages.first_stage import FirstStage, instrument_terms
from latentiv.stages.outcome import OutcomeModel, outcome_terms
from latentiv.stages.random_features import RandomFeatureBasis
from latentiv.stages.sandwich import Equations, sandwich, with_first_stage, with_hidden_noise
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
    excess = _liml_excess(explained, total - explained, used.sum() - width, len(rows) - used.sum())
    moments = explained - excess * (total - explained)
    slopes = np.linalg.lstsq(moments[:-1, :-1] + ridge, moments[:-1, -1], rcond=1e-14)[0]
    slopes[-1] += level

    fitted = np.concatenate([system.right(block) @ slopes for block in chunks(len(rows), width)])
    residuals, v = sample.y - fitted, of_v(rows.v)
    confounding = regress(v, residuals, weights)
    noise = weights @ residuals**2 / max(len(rows) - width, 1)
    inverse = np.linalg.pinv(explained[:-1, :-1] + ridge, hermitian=True)
    coef[~in_h], coef[in_h] = slopes, confounding

    def equations(some: Array) -> Equations:
        design = design_of(outcome.terms, rows.points(some))
        projected = system.left(some) @ projection[:, :-1]
        weighted = design.copy()
        weighted[:, ~in_h] = projected - excess * (design[:, ~in_h] - projected)
        weighted *= weights[some, None]
        errors = residuals[some, None] - np.outer(v[some] @ confounding, in_h)
        if sample.clusters is None:
            leverage = ((projected @ inverse) * projected).sum(1) * weights[some]
            errors = with_hidden_noise(errors, leverage[:, None] * noise)
        jacobian = weighted.T @ design
        jacobian[np.ix_(~in_h, in_h)] = 0  # the moments don't involve h
        second = Equations(weighted * errors, jacobian)
        return with_first_stage(second, first_stage, rows.take(some), weights[some])

    both = np.append(penalty, np.zeros(first_stage.coef.size))
    covariance = sandwich(equations, sample, len(both), both, noise, small_sample=True)
    return replace(outcome, penalty=penalty, covariance=covariance)


def _liml_excess(explained: Array, left: Array, spare: int, freedom: int) -> float:
    """κ − 1 of LIML with Fuller's correction, which many weak instruments don't bias.

    Instruments that disagree would drive LIML far from each of their answers, so the excess is
    capped at what chance can give. Without `spare` instruments the result is 2SLS.
    """
    if spare < 1 or freedom < 1:
        return 0.0
    scale = np.sqrt(np.diag(explained + left))
    unexplained, total = (matrix / np.outer(scale, scale) for matrix in (left, explained + left))
    # One over the smallest variance ratio; columns that are their own instruments give zeros.
    largest = eigvals(np.linalg.lstsq(total, unexplained, rcond=1e-12)[0]).real.max()
    excess = min(1 / max(largest, 1e-12) - 1, chdtri(spare, _CHANCE) / freedom)
    return float(max(excess - 1 / freedom, 0.0))
