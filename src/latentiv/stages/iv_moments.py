"""The effect from the IV moments alone: E[Y − f(Z, C) − k(C) | A, C] = 0.

They need valid instruments and nothing else. Each term in Z is instrumented by the same term at
the first stage's fitted values, and a mistake in that stage costs precision only.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.moments import (
    GROUPS,
    affordable_features,
    kernel_features,
    moment_test,
)
from latentiv.core.sample import Array
from latentiv.linalg import regress, whiten
from latentiv.stages.bases import Basis
from latentiv.stages.first_stage import FirstStage, control_terms
from latentiv.stages.k_class import expected_rows, fit_k_class
from latentiv.stages.links import LINEAR
from latentiv.stages.outcome import Estimand, OutcomeModel
from latentiv.stages.random_features import Family, Frame, RandomFeatureBasis, draw_basis
from latentiv.stages.splines import Spline
from latentiv.stages.terms import Factor, Rows, Term, design_of

_CURVE_LEVELS = (1, 2, 3, 4)  # the moments see a curve only through V's blur, so no finer one
_CURVE_COST = 4.0  # beyond BIC, so that about one straight effect in a thousand is curved
_MOST_ROWS = 50_000  # for choosing the curve, and for testing the moments
_MANY_ZEROS = 0.1  # as in a Poisson count with a mean of about two
_LEVEL = 0.005  # of that test; a false alarm costs much precision


def fit_iv_moments(
    rows: Rows, first_stage: FirstStage, chosen: tuple[Term, ...], may_curve: bool
) -> OutcomeModel:
    """A straight effect, or with `may_curve` the curve that the moments call for."""
    chosen = tuple(term for term in chosen if "v" not in term.sources)
    few = rows.some(_MOST_ROWS, np.random.default_rng(0))
    is_binary = len(np.unique(few.z)) <= 2
    may_curve = may_curve and not is_binary
    more = _for_curves(few) if may_curve else ()
    curve = _choose_curve(few, first_stage, chosen, more) if more else ()
    outcome = fit_k_class(rows, first_stage, chosen + curve, more if curve else ())
    assert outcome is not None  # fewer rows could tell the curve from the line
    # A mean near its bound cannot be a line, so there even a line is known to be too simple.
    is_bounded = rows.sample.kind == "count" and np.mean(few.sample.y == 0) > _MANY_ZEROS
    if more and (curve or rows.sample.binary or is_bounded):
        level = curve[0].factors[0].level if curve else 0
        finer = [term for term in _curves(few.z) if term.factors[0].level == level + 1]
        if finer and (wider := fit_k_class(rows, first_stage, (*chosen, *finer), more)):
            outcome = _with_doubt(outcome, wider, few)
    estimand: Estimand = "compliers" if is_binary else "responders"
    return replace(outcome, link=LINEAR[rows.sample.kind], estimand=estimand)


def meets_iv_moments(outcome: OutcomeModel, rows: Rows) -> bool:
    return not misfit(outcome, rows)


def misfit(outcome: OutcomeModel, rows: Rows) -> float:
    """The share of Y's variance that the model leaves to functions of the expected treatment.

    It is zero unless it is significant.
    """
    rng = np.random.default_rng(0)
    rows = rows.some(_MOST_ROWS, rng)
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


def _for_curves(rows: Rows) -> tuple[Term, ...]:
    """Instruments for any curve: the finest of the expected treatment, with knots where it lies."""
    expected = expected_rows(rows).z
    return tuple(_curves(expected))[-1:] if len(np.unique(expected)) > 2 else ()


def _curve(basis: Basis, level: int, z: Array) -> Term:
    columns = basis(z)
    factor, kept = Factor("z", basis, "treatment", level), np.arange(columns.shape[1])
    return Term("curve(treatment)", (factor,), kept=kept, scaler=Scaler.fit(columns))


def _choose_curve(
    rows: Rows, first_stage: FirstStage, chosen: tuple[Term, ...], more: tuple[Term, ...]
) -> tuple[Term, ...]:
    """Of the curves that beat a line, the simplest that meets the moments (Andrews 1999)."""
    # A Wald test alone would misfire where the curve is only weakly identified.
    straight = fit_k_class(rows, first_stage, chosen)
    if straight is None or meets_iv_moments(straight, rows):
        return ()
    gains = {}
    for curve in _curves(rows.z):
        outcome = fit_k_class(rows, first_stage, (*chosen, curve), more)
        if outcome and (gain := _gain(outcome, rows)) > _CURVE_COST:
            if meets_iv_moments(outcome, rows):
                return (curve,)
            gains[curve] = gain
    return (max(gains, key=gains.__getitem__),) if gains else ()


def _with_doubt(simple: OutcomeModel, finer: OutcomeModel, rows: Rows) -> OutcomeModel:
    """The simple model's answers, with intervals that reach the next finer model's.

    Meeting the moments does not make a curve right, since they hardly see its details.
    """
    assert finer.covariance is not None
    simple_design, design = (design_of(model.terms, rows.points()) for model in (simple, finer))
    apart = simple_design @ simple.coef - design @ finer.coef
    difference = regress(design, apart, rows.sample.weights)
    covariance = finer.covariance.plus(np.outer(difference, difference))
    return replace(finer, coef=finer.coef + difference, covariance=covariance)


def _gain(outcome: OutcomeModel, rows: Rows) -> float:
    """The last chosen term's robust Wald statistic, less BIC's price for its columns."""
    assert outcome.covariance is not None
    *_, part, _ = outcome.predictor(rows.z.shape[1], rows.sample.c.shape[1])
    covariance = outcome.covariance.of(np.eye(len(outcome.coef))[part.columns])
    units = rows.sample.units
    if units <= 2 * len(part.coef):
        return -np.inf
    wald = part.coef @ np.linalg.lstsq(covariance, part.coef)[0]
    # As a likelihood ratio, which grows slowly where few clusters estimate the covariance.
    return float(
        (units - len(part.coef)) * np.log1p(wald / units) - len(part.coef) * np.log(len(rows))
    )
