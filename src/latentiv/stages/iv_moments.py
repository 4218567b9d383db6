"""The effect from the IV moments alone: E[Y − f(Z, C) − g(C) | A, C] = 0.

They need valid instruments and nothing else. Each term in Z is instrumented by the same term at
the first stage's fitted values, and a mistake in that stage costs precision only.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import eigvals
from scipy.special import chdtri

from latentiv.core.layers import Scaler
from latentiv.core.moments import (
    GROUPS,
    affordable_features,
    kernel_features,
    moment_test,
)
from latentiv.core.sample import Array, chunks, some_rows
from latentiv.errors import NotIdentifiedError
from latentiv.linalg import independent, regress, whiten
from latentiv.stages.bases import Basis, LinearBasis
from latentiv.stages.first_stage import FirstStage, control_terms, instrument_terms
from latentiv.stages.links import IDENTITY, LinearProbabilityLink
from latentiv.stages.outcome import OutcomeModel, outcome_terms
from latentiv.stages.random_features import Family, Frame, RandomFeatureBasis, draw_basis
from latentiv.stages.sandwich import Equations, sandwich, with_first_stage
from latentiv.stages.splines import Spline
from latentiv.stages.terms import Factor, Rows, Term, design_of

_CURVE_LEVELS = (1, 2, 3, 4)  # the moments see a curve only through V's blur, so no finer one
_CURVE_COST = 4.0  # beyond BIC, so that about one straight effect in a thousand is curved
_MOST_ROWS = 50_000  # for choosing the curve, and for testing the moments
_LEVEL = 0.005
_COLLINEAR = 1e-9
_CHANCE = 0.01  # LIML's correction is capped at this quantile of what valid instruments give


def fit_iv_moments(
    rows: Rows, first_stage: FirstStage, chosen: tuple[Term, ...], may_curve: bool
) -> OutcomeModel:
    """A straight effect, or with `may_curve` the curve that the moments call for."""
    chosen = tuple(term for term in chosen if "v" not in term.sources)
    few = rows.take(some_rows(len(rows), _MOST_ROWS, np.random.default_rng(0)))
    is_binary = len(np.unique(few.z)) <= 2
    if may_curve and not is_binary:
        chosen += _choose_curve(few, first_stage, chosen)
    outcome = _solve(rows, first_stage, chosen)
    if outcome is None:
        raise NotIdentifiedError(
            "The instruments do not move the treatment in every group of its modifiers, so the "
            "effect there is not identified. Name fewer modifiers, or none with modifiers=[]."
        )
    link = LinearProbabilityLink() if rows.sample.binary else IDENTITY
    return replace(outcome, link=link, estimand="compliers" if is_binary else "responders")


def meets_iv_moments(outcome: OutcomeModel, rows: Rows) -> bool:
    return not misfit(outcome, rows)


def misfit(outcome: OutcomeModel, rows: Rows) -> float:
    """The share of Y's variance that the model leaves to functions of the expected treatment.

    It is zero unless it is significant.
    """
    rng = np.random.default_rng(0)
    rows = rows.take(some_rows(len(rows), _MOST_ROWS, rng))
    sample, points = rows.sample, rows.points()
    predictor = outcome.predictor(rows.z.shape[1], sample.c.shape[1])
    residual = sample.y - predictor(points)
    if outcome.estimand != "everyone":  # h is no part of the moments
        residual += predictor.total("v", points)
    controls = design_of(control_terms(outcome.chosen), points)
    moved = whiten(rows.z - rows.v, controls, sample.weights)
    features = kernel_features(moved, affordable_features(sample, 16 * moved.shape[1]), rng)
    known, groups = np.hstack([moved, controls]), sample.folds(GROUPS, rng)
    test = moment_test(residual[:, None], features, known, sample.weights, groups)
    return max(test.largest, 0.0) / sample.y.var() if test and test.p_value < _LEVEL else 0.0


def _curves(z: Array) -> Iterator[Term]:
    dim = z.shape[1]
    if dim == 1:
        for level in _CURVE_LEVELS:
            yield _curve(Spline.of(z, 0, level), level, z)
    else:
        frame, rng = Frame(z.mean(0), np.diag(1 / z.std(0))), np.random.default_rng(0)
        _, squares = draw_basis([Family("square")], frame, np.eye(dim), 0, rng).groups
        # Of the two diagonals between each pair of axes, one is enough.
        distinct = (squares.directions >= 0).all(0)
        basis = RandomFeatureBasis(
            frame.mean, [replace(squares, directions=squares.directions[:, distinct])]
        )
        yield _curve(basis, 1, z)


def _curve(basis: Basis, level: int, z: Array) -> Term:
    columns = basis(z)
    factor, kept = Factor("z", basis, "treatment", level), np.arange(columns.shape[1])
    return Term("curve(treatment)", (factor,), kept=kept, scaler=Scaler.fit(columns))


def _choose_curve(
    rows: Rows, first_stage: FirstStage, chosen: tuple[Term, ...]
) -> tuple[Term, ...]:
    """Of the curves that beat a line, the simplest that meets the moments (Andrews 1999)."""
    # A Wald test alone would misfire where the curve is only weakly identified.
    straight = _solve(rows, first_stage, chosen)
    if straight is None or meets_iv_moments(straight, rows):
        return ()
    gains = {}
    for curve in _curves(rows.z):
        outcome = _solve(rows, first_stage, (*chosen, curve))
        if outcome and (gain := _gain(outcome, rows)) > _CURVE_COST:
            if meets_iv_moments(outcome, rows):
                return (curve,)
            gains[curve] = gain
    return (max(gains, key=gains.__getitem__),) if gains else ()


def _gain(outcome: OutcomeModel, rows: Rows) -> float:
    """The last chosen term's robust Wald statistic, less BIC's price for its columns."""
    assert outcome.covariance is not None
    *_, part, _ = outcome.predictor(rows.z.shape[1], rows.sample.c.shape[1])
    covariance, units = outcome.covariance[part.columns, part.columns], rows.sample.units
    if units <= 2 * len(part.coef):
        return -np.inf
    wald = part.coef @ np.linalg.lstsq(covariance, part.coef)[0]
    # As a likelihood ratio, which grows slowly where few clusters estimate the covariance.
    return float(
        (units - len(part.coef)) * np.log1p(wald / units) - len(part.coef) * np.log(len(rows))
    )


def _solve(rows: Rows, first_stage: FirstStage, chosen: tuple[Term, ...]) -> OutcomeModel | None:
    """The k-class estimate, then its residual's line in V. None if the terms are not identified."""
    sample, dim, scaler = rows.sample, rows.z.shape[1], Scaler.fit(rows.z)
    weights = sample.weights / sample.weights.mean()
    lines = RandomFeatureBasis.lines(scaler.mean, np.diag(1 / scaler.scale))
    of_v = LinearBasis(Scaler(np.zeros(dim), scaler.scale))
    effect, _, *rest = outcome_terms(lines, of_v, chosen)
    structural = [effect, *rest]
    # Rounded, or a curve of the expected values would find z itself in their last digits.
    expected = Rows(
        sample,
        (of_v(rows.z - rows.v - scaler.mean)).astype("f") * scaler.scale + scaler.mean,
        rows.v,
    )
    level = np.average(sample.y, weights=weights)
    probes = [*rest, *instrument_terms(first_stage.chosen)]
    if any(term.sources == {"z"} for term in chosen) and len(np.unique(expected.z[:1_000, 0])) > 2:
        probes += [*_curves(expected.z)][-1:]  # with knots where the expected values lie

    def columns(some: Array | slice) -> tuple[Array, Array]:
        """The instruments, and the structural terms followed by Y."""
        own = np.column_stack([design_of(structural, rows.points(some)), sample.y[some] - level])
        return design_of(probes, expected.points(some)), own

    count, width = (block.shape[1] for block in columns(slice(1)))
    products = np.zeros((count + width,) * 2)
    for block in chunks(len(rows), len(products)):
        both = np.hstack(columns(block)) * np.sqrt(weights[block, None])
        products += both.T @ both
    used = np.flatnonzero(independent(products[:count, :count], _COLLINEAR * len(rows)))
    cross, total = products[used, count:], products[count:, count:]
    projection = np.linalg.solve(products[np.ix_(used, used)], cross)
    explained = cross.T @ projection
    if (
        any("z" in term.sources for term in chosen)
        and not independent(explained[:-1, :-1], _COLLINEAR * len(rows)).all()
    ):
        return None
    excess = _liml_excess(
        explained, total - explained, len(used) - width + 1, len(rows) - len(used)
    )
    moments = explained - excess * (total - explained)
    coef = np.linalg.lstsq(moments[:-1, :-1], moments[:-1, -1], rcond=1e-14)[0]

    blocks = chunks(len(rows), width)
    fitted = np.concatenate([design_of(structural, rows.points(b)) @ coef for b in blocks])
    residuals, v = sample.y - level - fitted, of_v(rows.v)
    confounding = regress(v, residuals, weights)

    def equations(some: Array) -> Equations:
        instruments, own = columns(some)
        projected = instruments[:, used] @ projection[:, :-1]
        left = projected - excess * (own[:, :-1] - projected)
        left, design = (
            np.insert(block, [dim] * dim, v[some], axis=1) for block in (left, own[:, :-1])
        )
        left *= weights[some, None]
        in_v, jacobian = slice(dim, 2 * dim), left.T @ design
        scores = left * residuals[some, None]
        scores[:, in_v] -= left[:, in_v] * (v[some] @ confounding)[:, None]
        jacobian[:dim, in_v] = jacobian[2 * dim :, in_v] = 0  # the moments don't involve h
        return with_first_stage(
            Equations(scores, jacobian), first_stage, rows.take(some), weights[some]
        )

    coef = np.insert(coef, dim, confounding)
    coef[-1] += level
    covariance = sandwich(equations, sample, len(coef) + first_stage.coef.size, small_sample=True)
    covariance *= len(rows) / max(len(rows) - width, 1)
    return OutcomeModel(
        lines, of_v, coef, np.zeros(len(coef)), covariance=covariance, chosen=chosen
    )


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
