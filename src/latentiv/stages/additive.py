"""One evidence-weighted regression of Y on random features of Z and of V, and on the controls."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentiv.core.sample import Array, sums_of_products
from latentiv.stages.evidence import Moments, Posterior, weigh_groups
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
FREE_LINE = 2.0  # hardly shrunk, since effect and confounding may cancel in the outcome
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
    """`design_effect` rows count as one. The `chosen` terms are as free as the controls.

    `control_line` is the prior variance of h's line.
    """

    link: Link
    design_effect: float
    rounds: int
    chosen: tuple[Term, ...]
    control_line: float = FREE_LINE


class Shape(NamedTuple):
    """The profiles that f may have, and the prior variance of its line."""

    profiles: tuple[Profile, ...]
    line: float = FREE_LINE


class _Group(NamedTuple):
    """Columns that share a prior variance."""

    width: int
    profile: Profile
    prior: float


class Regression:
    """The sums that all shapes share. Under a curved link they are those at the `previous` fit."""

    def __init__(
        self,
        effect: RandomFeatureBasis,
        control: RandomFeatureBasis,
        rows: Rows,
        prior: Prior,
        previous: Additive | None,
    ) -> None:
        self.effect, self.control, self.rows, self.prior = effect, control, rows, prior
        link, terms = prior.link, outcome_terms(effect, control, prior.chosen)
        target, weights = working_response(rows, link, previous)
        self.level = np.average(target, weights=weights)

        def columns(block: slice) -> Array:
            """The design, which ends in the intercept, and then the target."""
            design = design_of(terms, rows.points(block))
            return np.column_stack([design, target[block] - self.level])

        products = sums_of_products(columns, weights / prior.design_effect)
        total, self.means = products[-2, -2], products[-2, :-2] / products[-2, -2]
        xx = products[:-2, :-2] - total * np.outer(self.means, self.means)
        count = len(rows) / prior.design_effect
        self.moments = Moments(xx, products[-1, :-2], products[-1, -1], count, link.dispersion)

        groups = [*_groups(effect, FREE_LINE), *_groups(control, prior.control_line)]
        free = len(xx) - sum(group.width for group in groups)
        self.groups = [*groups, _Group(free, "line", _FLAT_PRIOR * max(free, 1))]
        self.owner = np.repeat(range(len(self.groups)), [group.width for group in self.groups])
        energy = np.bincount(self.owner, np.diag(xx), len(self.groups)) / total
        variance = link.index_sd**2 if link.index_sd else self.moments.yy / total
        priors = np.array([group.prior for group in self.groups])
        self.start = priors * variance / np.maximum(energy, 1e-3)

    def posterior(self, shape: Shape | None = None) -> Posterior:
        """Under one shape of f. Without one, each of its families must earn its place."""
        start, widths = self.start.copy(), [group.width for group in self.groups]
        fixed = np.array([group.profile == "line" for group in self.groups])
        entry = np.array([_ENTRY[group.profile] for group in self.groups])
        if shape is not None:
            curves = slice(1, len(self.effect.groups))
            start[0] *= shape.line / FREE_LINE
            start[curves] *= [profile in shape.profiles for profile in self.effect.profiles[1:]]
            entry[curves] = 0
        costs, least_r_squared = entry.T
        rounds = self.prior.rounds
        return weigh_groups(self.moments, widths, start, fixed, costs, least_r_squared, rounds)

    def fitted(self, posterior: Posterior) -> Additive:
        rows, prior, link = self.rows, self.prior, self.prior.link
        in_effect, in_control = np.split(posterior.variances[:-1] > 0, [len(self.effect.groups)])
        effect, control = self.effect.only(in_effect), self.control.only(in_control)
        variances = posterior.variances[self.owner]
        coef = np.append(posterior.coef[variances > 0], self.level - self.means @ posterior.coef)
        penalty = np.append(posterior.noise * prior.design_effect / variances[variances > 0], 0.0)
        if not link.is_linear:
            kept = outcome_terms(effect, control, prior.chosen)
            coef = maximise_likelihood(
                lambda block: design_of(kept, rows.points(block)), rows.sample, link, penalty, coef
            )
        outcome = OutcomeModel(effect, control, coef, penalty, link=link, chosen=prior.chosen)
        of_effect, of_control, *_ = outcome.predictor(rows.z.shape[1], rows.sample.c.shape[1])
        return Additive(effect, control, of_effect.coef, of_control.coef, outcome)


def _groups(basis: RandomFeatureBasis, line_prior: float) -> list[_Group]:
    return [
        _Group(len(group), group.profile, line_prior if group.profile == "line" else _CURVE_PRIOR)
        for group in basis.groups
    ]


def working_response(rows: Rows, link: Link, previous: Additive | None) -> tuple[Array, Array]:
    y, weights = rows.sample.y, rows.sample.weights / rows.sample.weights.mean()
    if link.is_linear:
        return y, weights
    index = np.full(len(rows), link.index(np.average(y, 0, weights)))
    if previous is not None:
        index = previous.outcome.index(rows)
    target, curvature = link.working_response(y, index)
    return target, weights * curvature
