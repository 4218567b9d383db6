"""The test statistics, against simulation, exact enumeration and linearmodels."""

from itertools import product

import numpy as np
import pytest
from linearmodels.iv import IV2SLS
from scipy import stats

from latentiv.core.identification import kernel_moment_test
from latentiv.core.moments import kernel_features, moment_test
from latentiv.core.sample import Sample
from latentiv.diagnostics import relevance
from latentiv.encoders.base import Latents
from latentiv.linalg import gram, residualise


def rejections(p_values, level):
    return np.mean(np.array(p_values) < level)


def test_the_kernel_test_has_its_level_under_unequal_variances():
    p_values = []
    for rng in np.random.default_rng(0).spawn(300):
        a = rng.normal(size=(600, 2))
        z = a @ [[1, 0], [1, 1]] + rng.normal(size=(600, 2)) * (0.5 + np.abs(a[:, :1]))
        p_values.append(kernel_moment_test(z, a, rng).p_value)
    assert 0.015 < rejections(p_values, 0.05) < 0.09
    assert 0.35 < rejections(p_values, 0.5) < 0.6


def test_the_kernel_test_measures_the_curved_share_in_any_coordinates():
    rng = np.random.default_rng(1)
    a = rng.normal(size=(8_000, 3))
    z = a[:, :2] + rng.normal(size=(8_000, 2))
    z[:, 0] += 0.5 * a[:, 2] ** 2
    plain, mapped = (
        kernel_moment_test(latents, a, np.random.default_rng(2))
        for latents in (z, z @ [[3, 1], [-1e3, 2]] + 7)
    )
    assert plain.p_value < 1e-6
    assert plain.largest == pytest.approx(0.5 / 2.5, abs=0.03)
    assert mapped.largest == pytest.approx(plain.largest, rel=1e-4)


def test_with_one_binary_instrument_the_kernel_test_never_rejects():
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=(200, 1)).astype(float)
    assert kernel_moment_test(np.exp(a + rng.normal(size=a.shape)), a, rng).p_value == 1


def test_random_features_approximate_their_kernel():
    points = np.array([[0.0, 0.0], [1.0, 2.0]])
    features = kernel_features(points, 100_000, np.random.default_rng(0))
    joint, additive = np.exp(-5 / 4), np.mean(np.exp([-1 / 2, -4 / 2]))
    assert 2 * np.mean(features[0] * features[1]) == pytest.approx((joint + additive) / 2, abs=0.01)


def test_the_p_value_is_close_to_the_exact_one_over_all_sign_flips():
    rng = np.random.default_rng(3)
    features, targets = rng.normal(size=(14, 4)), rng.normal(size=(14, 1))
    targets += features[:, :1]
    scores = features * targets
    totals = np.array(list(product([-1, 1], repeat=14))) @ scores
    exact = np.mean((totals**2).sum(1) >= (scores.sum(0) ** 2).sum())
    test = moment_test(targets, features, None, np.ones(14), np.arange(14))
    assert 0.005 < exact < 0.3
    assert test.p_value == pytest.approx(exact, rel=0.2)


def test_repeated_rows_mislead_the_test_unless_they_are_grouped():
    grouped, ungrouped = [], []
    for rng in np.random.default_rng(0).spawn(150):
        rows = np.repeat(rng.normal(size=(40, 5)), 5, axis=0)
        parts = rows[:, :1], rows[:, 1:4], rows[:, 4:], np.ones(200)
        grouped.append(moment_test(*parts, np.arange(200) // 5).p_value)
        ungrouped.append(moment_test(*parts, np.arange(200)).p_value)
    assert 0.01 < rejections(grouped, 0.05) < 0.12
    assert rejections(ungrouped, 0.05) > 0.4


def rank_check(z, a, c, weights, clusters=None):
    sample = Sample(z, z[:, 0], a, c, weights, clusters)
    return relevance.check(sample, Latents(z, np.ones(len(z), dtype=bool)))


@pytest.mark.parametrize("clustered", [False, True])
def test_with_one_latent_relevance_is_the_effective_f(clustered):
    rng = np.random.default_rng(0)
    a, c, weights = rng.normal(size=(900, 2)), rng.normal(size=(900, 2)), rng.uniform(1, 3, 900)
    z = 0.2 * a[:, :1] + c[:, :1] + rng.normal(size=(900, 1)) * (1 + np.abs(a[:, :1]))
    clusters = np.arange(900) // 3 if clustered else None
    errors = {"cov_type": "clustered", "clusters": clusters} if clustered else {}
    fit = IV2SLS(z, np.c_[a, c, np.ones(900)], None, None, weights=weights).fit(**errors)
    free = residualise(a, c, weights)
    moments, slopes = gram(free, free, weights), fit.params.to_numpy()[:2]
    effective = slopes @ moments @ slopes / np.trace(moments @ fit.cov.to_numpy()[:2, :2])
    check, _ = rank_check(z, a, c, weights, clusters)
    assert 0.97 < check.statistic / effective < 1  # less, by the leverage that it counts


def test_relevance_counts_the_degrees_of_freedom_of_many_controls():
    checks = []
    for rng in np.random.default_rng(0).spawn(300):
        z, a, c = np.hsplit(rng.normal(size=(120, 63)), [1, 3])
        checks.append(rank_check(z, a, c, np.ones(120))[0])
    assert 0.85 < np.mean([check.statistic for check in checks]) < 1.25
    assert 0.02 < rejections([check.p_value for check in checks], 0.05) < 0.08


def test_the_rank_test_is_uniform_when_one_direction_is_unmoved():
    p_values = []
    for rng in np.random.default_rng(0).spawn(300):
        a = rng.normal(size=(400, 4))
        z = a[:, :1] + rng.normal(size=(400, 2))
        p_values.append(rank_check(z, a, np.zeros((400, 0)), np.ones(400))[0].p_value)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
