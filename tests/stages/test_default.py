"""The default second stage, on latents that are known."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.linear_model import BayesianRidge

from latentiv import LatentIV
from latentiv.stages.evidence import Moments, weigh_groups
from latentiv.stages.random_features import Family, Frame, draw_basis
from latentiv.stages.shapes import averaged

EFFECTS = {
    "linear": lambda z: 2 * z,
    "saturating": lambda z: 2 * np.tanh(z),
    "growing": lambda z: z + 0.3 * z**2,
    "oscillating": lambda z: np.sin(2 * z),
}


def confounded(rng, rows=6_000):
    a, v = rng.uniform(-2, 2, rows), rng.normal(size=rows)
    return a, v, a + v


@pytest.fixture
def basis(rng):
    families = [Family("step"), Family("square"), Family("wave")]
    return draw_basis(families, Frame(np.ones(3), np.eye(3)), np.eye(3), 8, rng)


def test_gradients_are_the_functions_differences(rng, basis):
    points = rng.normal(size=(20, 3))
    coef = rng.normal(size=basis(points).shape[1])
    differences = [(basis(points + h) - basis(points - h)) @ coef / 0.02 for h in 0.01 * np.eye(3)]
    assert_allclose(basis.gradient(points, coef), np.transpose(differences), atol=2e-3)


def test_binned_averages_are_the_full_ones(rng, basis):
    centres, shifts = rng.normal(0, 2, (5, 3)), rng.gamma(2, size=(1_000, 3)) - 2
    weights = rng.dirichlet(np.ones(1_000))
    full = [weights @ basis(centre + shifts) for centre in centres]
    assert_allclose(basis.average(centres, shifts, weights), full, atol=0.02)


def weigh(x, y, counts, cost):
    x, y, groups = x - x.mean(0), y - y.mean(), len(counts)
    moments = Moments(x.T @ x, x.T @ y, y @ y, len(y))
    free, costs = np.zeros(groups, dtype=bool), np.full(groups, cost)
    return weigh_groups(moments, counts, np.ones(groups), free, costs, np.zeros(groups), 30)


def test_one_group_is_scikit_learns_bayesian_ridge(rng):
    x = rng.normal(size=(80, 30))
    y = x @ rng.normal(0, 0.4, 30) + rng.normal(size=80)
    ours, theirs = weigh(x, y, [30], 0.0), BayesianRidge(tol=1e-9).fit(x, y)
    assert_allclose(ours.coef, theirs.coef_, atol=1e-3)
    assert ours.noise == pytest.approx(1 / theirs.alpha_, rel=0.01)


def test_dropping_every_group_prints_nothing(rng, capfd):
    posterior = weigh(rng.normal(size=(500, 20)), rng.normal(size=500), [10, 10], 10.0)
    ctypes.CDLL(None).fflush(None)  # LAPACK writes through C's buffer
    assert not posterior.coef.any() and capfd.readouterr() == ("", "")


def test_a_group_that_explains_nothing_is_dropped(rng):
    x = rng.normal(size=(500, 20))
    posterior = weigh(x, x[:, :10].sum(1) + rng.normal(size=500), [10, 10], 2.0)
    assert posterior.variances[0] == pytest.approx(1, rel=0.15)
    assert not posterior.coef[10:].any()


@pytest.mark.parametrize("shape", EFFECTS)
def test_effects_and_unseen_actions_match_quadrature(rng, shape):
    f, (a, v, z) = EFFECTS[shape], confounded(rng)
    y = f(z) - 1.5 * v + 0.3 * rng.normal(size=len(z))
    model = LatentIV(encoder="identity").fit(z, y, instruments=a)
    grid, actions = np.linspace(-2.5, 2.5, 11), np.array([-3.0, 0.0, 3.0])
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    assert_allclose(model.predict(grid), f(grid), atol=0.12)
    under_do = f(actions[:, None] + nodes) @ weights / weights.sum()
    assert_allclose(model.predict_do(actions), under_do, atol=0.2)


def test_on_linear_data_it_is_two_stage_least_squares(rng):
    a, v, z = confounded(rng, 2_000)
    y = 2 * z - 1.5 * v + rng.normal(size=len(z))
    slope = LatentIV().fit(z, y, instruments=a).effect([0.0], [5.0])[0] / 5
    assert slope == pytest.approx(np.cov(a, y)[0, 1] / np.cov(a, z)[0, 1], abs=0.01)


def test_a_binary_outcome_gets_chances(rng):
    a, v, z = confounded(rng)
    y = rng.random(len(z)) < expit(1.5 * z - v)
    model = LatentIV(encoder="identity").fit(z, y, instruments=a)
    actions = np.array([-30.0, -1.0, 0.0, 1.0, 30.0])
    lower, upper = model.predict_do_interval(actions)
    assert_allclose(
        model.predict_do(actions), expit(1.5 * actions[:, None] + 0.5 * v).mean(1), atol=0.03
    )
    assert lower.min() >= 0 and upper.max() <= 1 and (upper - lower)[2] < 0.1


def test_shapes_are_weighted_by_the_marginal_likelihood(rng):
    x, noise = rng.normal(size=(40, 5)), 0.7
    y = x[:, 0] + rng.normal(size=40)
    moments, fixed, none = Moments(x.T @ x, y @ x, y @ y, 40, noise), np.ones(2, bool), np.zeros(2)
    priors = np.array([[1.0, 0.01], [0.3, 0.0]])
    found = [weigh_groups(moments, [2, 3], prior, fixed, none, none, 2) for prior in priors]
    kernels = [x * prior.repeat([2, 3]) @ x.T for prior in priors]
    covariances = [kernel + noise * np.eye(40) for kernel in kernels]
    likelihoods = np.array([multivariate_normal(cov=each).pdf(y) for each in covariances])
    means = [k @ np.linalg.solve(c, y) for k, c in zip(kernels, covariances, strict=True)]
    mixed = averaged(found, [each.log_evidence for each in found])
    assert_allclose(x @ mixed.coef, likelihoods @ means / likelihoods.sum())


def test_a_steep_effect_of_many_treatments_is_learned(rng):
    a, v = rng.uniform(-2, 2, (2, 4_000, 6))
    directions = rng.normal(size=(6, 3))
    f = np.tanh((a + v) @ directions).sum(1)
    model = LatentIV(encoder="identity").fit(a + v, f + v[:, 0] + rng.normal(0, 0.3, 4_000), a)
    assert np.var(model.predict(a + v) - f) < 0.02 * f.var()
