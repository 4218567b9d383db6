"""One evidence-weighted regression of Y on random features of Z and of V, and on the controls."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentiv.core.sample import Array, sums_of_products
from latentiv.stages.evidence import Moments, weigh_groups
from latentiv.stages.links import Link
from latentiv.stages.newton import maximise_likelihood
from latentiv.stages.outcome import OutcomeModel, outcome_terms
from latentiv.stages.random_features import Profile, RandomFeatureBasis
from latentiv.stages.terms import Rows, Term, design_of


class _Entry(NamedTuple):
    """The log evidence, and the R², that a group must add."""

    cost: float
    least_r_squared: float


# Profiles that keep moving outside the data must add more.
_ENTRY: dict[Profile, _Entry] = {
    "line": _Entry(0.0, 0.0),
    "step": _Entry(2.0, 0.0),
    "square": _Entry(10.0, 1e-3),
    "wave": _Entry(15.0, 1e-3),
}
# Prior variances, relative to the outcome's.
_CURVE_PRIOR = 0.3  # only a start, from which the evidence moves it
_CONTROL_LINE_PRIOR = 2.0  # hardly shrunk, since the confounding may outweigh the effect
_FLAT_PRIOR = 1e4  # for each control, which any shrinkage would leave confounding


@dataclass(frozen=True)
class Additive:
    """An outcome model, with its two functions at hand."""

    effect: RandomFeatureBasis
    control: RandomFeatureBasis
    effect_coef: Array
    control_coef: Array
    outcome: OutcomeModel


@dataclass(frozen=True)
class Prior:
    """`line` is the prior variance of f's line, and `design_effect` rows count as one.

    The `chosen` terms are as free of any prior as the controls.
    """

    link: Link
    line: float
    design_effect: float
    rounds: int
    chosen: tuple[Term, ...]


class _Group(NamedTuple):
    """Columns that share a prior variance."""

    width: int
    profile: Profile
    prior: float


def fit_additive(
    effect: RandomFeatureBasis,
    control: RandomFeatureBasis,
    rows: Rows,
    prior: Prior,
    previous: Additive | None,
) -> Additive:
    """Under a curved link, the evidence is that of the working response at `previous`."""
    link, controls = prior.link, rows.sample.c.shape[1]
    target, weights = _working_response(rows, link, previous)
    weights = weights / prior.design_effect
    level = np.average(target, weights=weights)
    terms = outcome_terms(effect, control, prior.chosen)

    def columns(block: slice) -> Array:
        """The design, which ends in the intercept, and then the target."""
        return np.column_stack([design_of(terms, rows.points(block)), target[block] - level])

    products = sums_of_products(columns, weights)
    total, means = products[-2, -2], products[-2, :-2] / products[-2, -2]
    xx = products[:-2, :-2] - total * np.outer(means, means)
    count = len(rows) / prior.design_effect
    moments = Moments(xx, products[-1, :-2], products[-1, -1], count, link.dispersion)

    groups = [*_groups(effect, prior.line), *_groups(control, _CONTROL_LINE_PRIOR)]
    free = len(xx) - sum(group.width for group in groups)
    groups.append(_Group(free, "line", _FLAT_PRIOR * max(free, 1)))
    widths = [group.width for group in groups]
    owner = np.repeat(range(len(groups)), widths)
    energy = np.bincount(owner, np.diag(xx), len(groups)) / total
    variance = link.index_sd**2 if link.index_sd else moments.yy / total
    start = np.array([group.prior for group in groups]) * variance / np.maximum(energy, 1e-3)
    fixed = np.array([group.profile == "line" for group in groups])
    costs, least_r_squared = np.array([_ENTRY[group.profile] for group in groups]).T
    posterior = weigh_groups(moments, widths, start, fixed, costs, least_r_squared, prior.rounds)

    in_effect, in_control = np.split(posterior.variances[:-1] > 0, [len(effect.groups)])
    effect, control = effect.only(in_effect), control.only(in_control)
    variances = posterior.variances[owner]
    coef = np.append(posterior.coef[variances > 0], level - means @ posterior.coef)
    penalty = np.append(posterior.noise * prior.design_effect / variances[variances > 0], 0.0)
    if not link.is_linear:
        kept = outcome_terms(effect, control, prior.chosen)
        coef = maximise_likelihood(
            lambda block: design_of(kept, rows.points(block)), rows.sample, link, penalty, coef
        )
    outcome = OutcomeModel(effect, control, coef, penalty, link=link, chosen=prior.chosen)
    of_effect, of_control, *_ = outcome.predictor(rows.z.shape[1], controls)
    return Additive(effect, control, of_effect.coef, of_control.coef, outcome)


def _groups(basis: RandomFeatureBasis, line_prior: float) -> list[_Group]:
    return [
        _Group(len(group), group.profile, line_prior if group.profile == "line" else _CURVE_PRIOR)
        for group in basis.groups
    ]


def _working_response(rows: Rows, link: Link, previous: Additive | None) -> tuple[Array, Array]:
    y, weights = rows.sample.y, rows.sample.weights / rows.sample.weights.mean()
    if link.is_linear:
        return y, weights
    index = np.full(len(rows), link.index(np.average(y, 0, weights)))
    if previous is not None:
        index = previous.outcome.index(rows)
    target, curvature = link.working_response(y, index)
    return target, weights * curvature
