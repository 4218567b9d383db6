"""Intervals that hold however weak the instruments are.

A slope is a ratio, so its noise depends on its true value. Each candidate value is tested with the
variance that it implies, which gives the set of Anderson and Rubin (1949), and with spare
instruments that of the conditional likelihood ratio (Moreira 2003; Mikusheva 2010). The variances
are the sandwich's. An answer takes this set for the part of its error that the slopes cause.
"""

from dataclasses import dataclass, fields
from functools import lru_cache

import numpy as np
from scipy.special import chdtrc, chdtri, ndtri

from latentiv.core.sample import Array, Sample, chunks
from latentiv.linalg import gram, regress, residualise
from latentiv.records import record
from latentiv.stages.first_stage import FirstStage, expanded
from latentiv.stages.k_class import first_stage_design_effect, liml_excess
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.relevance import Canonical
from latentiv.stages.terms import LinearPredictor, Points, Rows, products

_WEAKEST = 8  # directions, since the errors' covariance grows with their fourth power
_SLOPE_ROWS = 5_000  # enough for f's best line, which is free of noise
_LEAST_SHARE = 1e-6  # of the first stage's fit that is not chance; past it a set has no bounds
# Midpoints of a probability scale that is stretched at 0, where the upper tail of Q lies.
_NODES = (np.arange(200) + 0.5) / 200
_TAILS, _MASSES = _NODES**3, 3 * _NODES**2 / (3 * _NODES**2).sum()


@dataclass(frozen=True)
class RatioErrors:
    """If an answer is off by δ, the slopes' part of its variance is v0 − 2 v1 δ + v2 δ².

    The set is centred `shift` away, on LIML. `rest` is the answer's other variance. `strength` is
    the likelihood ratio's conditioning statistic, to which `spare` instruments add a χ² by chance.
    """

    shift: Array
    v0: Array
    v1: Array
    v2: Array
    rest: Array
    strength: Array
    spare: int

    @classmethod
    def joined(cls, parts: list[RatioErrors]) -> RatioErrors:
        names = [field.name for field in fields(cls)][:-1]
        columns = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        return cls(*columns, parts[0].spare)  # type: ignore[call-arg, arg-type]

    def margins(self, quantile: Array, level: float) -> tuple[Array, Array]:
        """How far the set reaches below and above the estimate, which it always holds.

        A set of two rays counts as the whole line.
        """
        critical = quantile**2
        if self.spare:
            critical = critical / np.interp(1 / self.strength, *_deflation(self.spare, level))
        a, b = 1 - critical * self.v2, self.shift - critical * self.v1
        with np.errstate(invalid="ignore", divide="ignore"):
            half = np.sqrt(np.maximum(b**2 - a * (self.shift**2 - critical * self.v0), 0))
            below, above = (np.where(a > 0, (half + side * b) / a, np.inf) for side in (-1, 1))
        rest = quantile * np.sqrt(self.rest)
        return np.hypot(below.clip(0), rest), np.hypot(above.clip(0), rest)

    def score(self, error: Array) -> Array:
        """The normal quantile of the test that each answer is off by `error`."""
        variance = self.v0 - 2 * error * self.v1 + error**2 * self.v2 + self.rest
        ratio = (error - self.shift) ** 2 / np.maximum(variance, 1e-300)
        if not self.spare:
            return np.sqrt(ratio)
        return -ndtri(_tail(ratio, 1 / self.strength, self.spare) / 2)


def _tail(ratio: Array, weakness: Array, spare: int) -> Array:
    """P(χ²₁ > ratio (1 − weakness Q)) for Q ~ χ²(spare): the ratio's conditional p-value."""
    left = np.maximum(1 - weakness[:, None] * chdtri(spare, _TAILS), 0)
    return np.asarray(chdtrc(1, ratio[:, None] * left) @ _MASSES)


@lru_cache
def _deflation(spare: int, level: float) -> tuple[Array, Array]:
    """Weaknesses up to where a set loses its bounds, and χ²₁'s quantile over the critical ratio."""
    weakness = (1 - np.linspace(1, 0, 33) ** 2) / chdtri(spare, 1 - level)
    low, high = np.full_like(weakness, 1e-12), np.ones_like(weakness)
    for _ in range(20):
        middle = (low + high) / 2
        is_enough = _tail(chdtri(1, 1 - level) / middle, weakness, spare) <= 1 - level
        low, high = np.where(is_enough, middle, low), np.where(is_enough, high, middle)
    return weakness, np.append(low[:-1], 1e-12)


@record("slope_errors")
class SlopeErrors:
    """The errors of f's mean slopes along the least moved axes, and of the first stage there.

    `loadings` regresses the outcome's coefficients on the slopes, whose covariance is `wald`.
    `joint` covers the slopes, then the first stage's relative errors by instrument and latent, on
    the scale of the likelihood ratio. `smallest` is LIML's overidentification statistic, and
    `free_share` the share of the rows that the first stage leaves to estimate the noise.
    """

    loadings: Array
    wald: Array
    joint: Array
    shift: Array
    smallest: float
    free_share: float
    spare: int

    @classmethod
    def of(
        cls, outcome: OutcomeModel, first_stage: FirstStage, rows: Rows, canonical: Canonical
    ) -> SlopeErrors:
        assert outcome.covariance is not None
        sample, weak = expanded(rows.sample, first_stage.chosen), slice(-_WEAKEST, None)
        predictor = outcome.predictor(rows.z.shape[1], rows.sample.c.shape[1])
        spare, freedom = sample.a.shape[1] - rows.z.shape[1], len(rows) - sample.exogenous_width
        deff = first_stage_design_effect(rows)
        excess, shift = outcome.liml_excess, np.zeros(rows.z.shape[1])
        may_lean = spare or sample.a_levels is not None
        if may_lean and outcome.is_straight and outcome.link.is_linear and not outcome.modifiers:
            excess, shift = _liml(predictor, rows, sample, canonical, deff)

        slopes = _mean_slopes(predictor, rows, canonical.axes)[weak]
        correlations, dim = canonical.correlations[weak], len(slopes)
        relative = np.kron(canonical.gradient[:, weak] / correlations, canonical.axes[:, weak]).T
        gradient = np.zeros((dim + dim**2, len(outcome.coef) + len(relative.T)))
        gradient[:dim, : len(outcome.coef)], gradient[dim:, len(outcome.coef) :] = slopes, relative
        joint = outcome.covariance.of(gradient)

        def real_share(excess: float) -> Array:
            """Of the first stage's fit, what is left once a k-class estimate discounts chance."""
            return np.maximum(1 - excess * (correlations**-2 - 1), _LEAST_SHARE)

        factors = np.append(real_share(outcome.liml_excess), np.ones(dim**2))
        factors /= np.sqrt(np.append(real_share(excess), real_share(excess).repeat(dim)))
        own = slice(len(outcome.coef))
        with_slopes = outcome.covariance.matrix[own, own] @ slopes.T
        return cls(
            loadings=with_slopes @ np.linalg.pinv(slopes @ with_slopes),
            wald=joint[:dim, :dim].copy(),
            joint=joint * np.outer(factors, factors),
            shift=shift[weak],
            smallest=excess * freedom / deff,
            free_share=freedom / len(rows),
            spare=spare,
        )

    def of_answers(self, gradient: Array, variance: Array) -> RatioErrors:
        dim, along = len(self.shift), gradient @ self.loadings
        leaning = along @ self.joint[:dim, :dim]
        v0 = (leaning * along).sum(1)
        # An error in the answer most likely comes with these errors in the slopes.
        scale = products(along, leaning / np.where(v0 > 0, v0, np.inf)[:, None])
        v1 = ((along @ self.joint[:dim, dim:]) * scale).sum(1)
        v2 = ((scale @ self.joint[dim:, dim:]) * scale).sum(1)
        shift, rest = along @ self.shift, variance - ((along @ self.wald) * along).sum(1)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            at_centre = 1 - 2 * shift * (v1 / v0) + shift * (shift / v0) * v2
            concentration = at_centre / np.maximum(v2 - v1 * (v1 / v0), 1e-100)
        strength = self.smallest + np.nan_to_num(concentration, nan=1e100).clip(1e-9, 1e100)
        return RatioErrors(shift, v0, v1, v2, rest.clip(0), self.free_share * strength, self.spare)


def _mean_slopes(predictor: LinearPredictor, rows: Rows, axes: Array) -> Array:
    """The slopes of f's best line along the axes, as combinations of the coefficients."""
    few = rows.take(slice(None, None, len(rows) // _SLOPE_ROWS + 1))
    position = np.column_stack([(few.z - few.z.mean(0)) @ axes, np.ones(len(few))])
    slopes = np.zeros((len(axes), len(predictor.coef)))
    for term, columns, _ in predictor.reading("z"):
        values = term(Points(few.sample.c, z=few.z, averaged=True))
        slopes[:, columns] = regress(position, values, few.sample.weights)[:-1]
    return slopes


def _liml(
    predictor: LinearPredictor, rows: Rows, wide: Sample, canonical: Canonical, deff: float
) -> tuple[float, Array]:
    """LIML's κ − 1, and how far its slopes along the canonical axes lie from the predictor's."""
    points = (rows.points(block) for block in chunks(len(rows), len(predictor.coef)))
    fitted = np.concatenate([predictor(each) - predictor.total("v", each) for each in points])
    both = np.column_stack([rows.z @ canonical.axes, wide.y - fitted])
    both = residualise(both, wide.c, wide.weights)
    unexplained = residualise(both, np.hstack([wide.a, wide.c]), wide.weights)
    left = gram(unexplained, unexplained, wide.weights)
    explained = gram(both - unexplained, both - unexplained, wide.weights)
    spare, freedom = wide.a.shape[1] - rows.z.shape[1], len(rows) - wide.exogenous_width
    excess = liml_excess(explained, left, spare, freedom, deff)
    moments = explained - excess * left
    return excess, np.linalg.lstsq(moments[:-1, :-1], moments[:-1, -1])[0]
