"""One evidence-weighted regression of the outcome on ridges of Z, ridges of V and the controls."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from latentiv.core.sample import Array, Sample, chunks
from latentiv.stages.evidence import Moments, weigh_groups
from latentiv.stages.outcome import OutcomeModel, design_matrix
from latentiv.stages.random_features import RandomFeatureBasis

# The log evidence, and the share of the outcome's variance, that a group must add. Profiles that
# keep moving outside the data must add more.
_ENTRY = {"line": (0.0, 0.0), "step": (2.0, 0.0), "square": (10.0, 1e-3), "wave": (15.0, 1e-3)}
# Prior variances, as shares of the outcome's.
_FIRST_PRIOR, _CONTROL_LINE, _CONTROLS = 0.3, 2.0, 1e4
_LOGISTIC_VARIANCE = 4.0


@dataclass(frozen=True)
class Additive:
    """An outcome model, with its two functions at hand."""

    effect: RandomFeatureBasis
    control: RandomFeatureBasis
    effect_coef: Array
    control_coef: Array
    outcome: OutcomeModel


def fit_additive(
    effect: RandomFeatureBasis,
    control: RandomFeatureBasis,
    both: Sample,
    design_effect: float,
    line_prior: float,
    previous: Additive | None,
    rounds: int,
) -> Additive:
    """`both.x` holds Z and V side by side. A binary outcome takes a Newton step from `previous`."""
    (z, v), logistic = np.hsplit(both.x, 2), both.binary
    target, weights = both.y, both.weights / both.weights.mean() / design_effect
    if logistic:
        target, weights = _newton_step(both, weights, previous)
    level = np.average(target, weights=weights)

    counts = [*map(len, effect.groups), *map(len, control.groups), both.c.shape[1]]
    products = np.zeros((sum(counts) + 2,) * 2)
    for rows in chunks(len(z), 4 * len(products)):
        block = design_matrix(effect, control, z[rows], v[rows], both.c[rows])
        block = np.column_stack([block, target[rows] - level])
        block *= np.sqrt(weights[rows, None])
        products += block.T @ block
    total, means = products[-2, -2], products[-2, :-2] / products[-2, -2]
    xx = products[:-2, :-2] - total * np.outer(means, means)
    noise = 1.0 if logistic else None
    moments = Moments(xx, products[-1, :-2], products[-1, -1], len(z) / design_effect, noise)

    profiles = [*effect.profiles, *control.profiles, "line"]
    shares = np.full(len(counts), _FIRST_PRIOR)
    shares[[0, len(effect.groups), -1]] = line_prior, _CONTROL_LINE, _CONTROLS * max(counts[-1], 1)
    energy = np.bincount(np.repeat(range(len(counts)), counts), np.diag(xx), len(counts)) / total
    variance = _LOGISTIC_VARIANCE if logistic else moments.yy / total
    start = shares * variance / np.maximum(energy, 1e-3)
    fixed = np.array([profile == "line" for profile in profiles])
    costs, least_shares = np.array([_ENTRY[profile] for profile in profiles]).T
    posterior = weigh_groups(moments, counts, start, fixed, costs, least_shares, rounds)

    in_effect, in_control = np.split(posterior.variances[:-1] > 0, [len(effect.groups)])
    effect, control = effect.only(in_effect), control.only(in_control)
    priors = np.repeat(posterior.variances, counts)
    coef = np.append(posterior.coef[priors > 0], level - means @ posterior.coef)
    penalty = np.append(posterior.noise * design_effect / priors[priors > 0], 0.0)
    widths = [sum(map(len, basis.groups)) for basis in (effect, control)]
    effect_coef, control_coef, _ = np.split(coef, np.cumsum(widths))
    outcome = OutcomeModel(effect, control, coef, penalty, logistic)
    return Additive(effect, control, effect_coef, control_coef, outcome)


def _newton_step(both: Sample, weights: Array, previous: Additive | None) -> tuple[Array, Array]:
    """The working response and weights that turn a logistic fit into least squares."""
    index = np.full(len(both), logit(np.clip(np.average(both.y, 0, weights), 1e-6, 1 - 1e-6)))
    if previous is not None:
        (z, v), outcome = np.hsplit(both.x, 2), previous.outcome
        for rows in chunks(len(z), len(outcome.coef)):
            index[rows] = outcome.design(z[rows], v[rows], both.c[rows]) @ outcome.coef
    curvature = np.maximum(expit(index) * expit(-index), 1e-3)
    return index + (both.y - expit(index)) / curvature, weights * curvature
