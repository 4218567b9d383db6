"""What happens to the features before any network sees them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from latentiv.core.sample import Context
from latentiv.encoders.default.straightening import fit_straightener
from latentiv.encoders.default.tails import fit_stretch
from latentiv.encoders.dimension import relevant_r_squared
from latentiv.encoders.linear import Linear, linear_start
from latentiv.encoders.preprocessing.columns import fit_columns
from latentiv.encoders.preprocessing.factors import Factors
from latentiv.simulation import latent_r2


def low_rank(rng, rows=2_000):
    x = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, 10))
    return x / x.std(0) + 0.05 * rng.normal(size=x.shape)


def test_only_long_tailed_columns_are_warped_and_keep_their_order(rng):
    normal = rng.normal(size=5_000)
    x = np.column_stack([normal, 1e6 * np.exp(1.5 * normal), np.sinh(2 * normal)])
    columns = fit_columns(x).warped
    warped = columns(x)
    assert_array_equal(columns.warped, [1, 2])
    assert np.corrcoef(warped.T)[0].min() > 0.99 > 0.8 > np.corrcoef(x.T)[0, 1:].max()
    assert_allclose(stats.spearmanr(warped).statistic, 1)


def test_a_missing_value_becomes_its_gaussian_conditional_mean(rng):
    x = low_rank(rng)
    covariance, mean = np.cov(x.T), x.mean(0)
    expected = mean[0] + (x[:50, 1:] - mean[1:]) @ np.linalg.solve(
        covariance[1:, 1:], covariance[1:, 0]
    )
    masked = x[:50].copy()
    masked[:, 0] = np.nan
    filled = Factors.fit(x, rng).repair(masked, np.ones(10, dtype=bool))
    assert_allclose(filled[:, 0], expected, atol=0.02)
    assert_array_equal(filled[:, 1:], x[:50, 1:])


def test_an_outlier_is_repaired_and_an_extreme_row_is_believed(rng):
    x = low_rank(rng)
    rows = np.vstack([x[0], 4 * x[np.abs(x).sum(1).argmax()]])
    seen = rows.copy()
    seen[0, 3] = 60
    repaired = Factors.fit(x, rng).repair(seen, np.ones(10, dtype=bool))
    assert_allclose(repaired[0], rows[0], atol=0.3)
    assert_array_equal(repaired[1], rows[1])


def test_a_faint_signal_below_many_loud_factors_is_kept(rng, as_sample):
    a = rng.normal(size=(3_000, 2))
    z = a[:, :1] + rng.normal(size=(3_000, 1))
    loud = 3 * rng.normal(size=(3_000, 60)) @ rng.normal(size=(60, 150))
    x = loud + z @ rng.normal(size=(1, 150)) + rng.normal(size=(3_000, 150))
    assert latent_r2(linear_start(as_sample(x, a), Context(1)).z, z) > 0.85


def test_held_out_latents_of_noise_do_not_follow_the_instruments(rng, as_sample):
    a = rng.normal(size=(300, 2))
    x = np.column_stack([a[:, :1] + rng.normal(0, 0.3, (300, 5)), rng.normal(size=(300, 200))])
    z = linear_start(as_sample(x, a), Context(2)).z
    assert max(abs(np.corrcoef(z.T, a[:, 1])[-1, :2])) < 0.2


@pytest.mark.parametrize("latents", [1, 2, 3, 4])
def test_curved_copies_of_a_direction_do_not_count_as_latents(rng, as_sample, latents):
    a = rng.exponential(size=(5_000, 6))
    z = a[:, :latents] + rng.normal(size=(5_000, latents))
    x = np.column_stack([z, np.tanh(z), rng.normal(size=(5_000, 2))])
    assert len(relevant_r_squared(x, as_sample(x, a), rng)) == latents


@pytest.mark.parametrize("distortion", [0.0, 0.12])
def test_straightening_undoes_a_distortion_and_leaves_straight_latents_alone(
    rng, as_sample, distortion
):
    a = rng.uniform(-2, 2, (20_000, 2))
    z = (a + rng.gamma(2, 0.7, a.shape) - 1.4) / 1.5
    seen = stats.zscore(z - distortion * z**2 / (1 + 0.1 * z**2))
    straightener = fit_straightener(seen, as_sample(seen, a))
    assert (straightener is None) == (distortion == 0)
    if distortion:
        assert 1 - latent_r2(straightener(seen), z) < (1 - latent_r2(seen, z)) / 4


@pytest.mark.parametrize("law", ["normal", "heavy"])
def test_flattened_tails_are_restored_and_true_ones_are_left(rng, as_sample, law):
    a = rng.normal(size=(10_000, 2))
    z = a + (rng.normal(size=a.shape) if law == "normal" else rng.standard_t(6, a.shape))
    flat = z / np.sqrt(1 + 0.03 * (z**2).sum(1, keepdims=True))
    restored, untouched = (fit_stretch(seen, as_sample(seen, a), 18)(seen) for seen in (flat, z))
    assert 1 - latent_r2(restored, z) < (1 - latent_r2(flat, z)) / 2
    assert latent_r2(untouched, z) > 0.998


@pytest.mark.parametrize("rows", [300, 1_500])
def test_luck_among_many_features_does_not_count_as_a_latent(rng, as_sample, rows):
    a = rng.normal(size=(rows, 4))
    z = a[:, :2] + rng.normal(size=(rows, 2))
    x = z @ rng.normal(size=(2, 40)) + rng.normal(size=(rows, 40))
    assert linear_start(as_sample(x, a), Context()).latent_dim == 2


@pytest.mark.parametrize("sign", [1, -1])
def test_linear_latents_rise_with_their_instrument_whatever_the_outcome(rng, as_sample, sign):
    a = rng.normal(size=(500, 1))
    z = a + rng.normal(size=(500, 1))
    sample = as_sample(z * [-1, 2] + rng.normal(0, 0.1, (500, 2)), a, y=sign * z[:, 0])
    assert np.corrcoef(Linear().fit(sample, Context(1)).latents.z.T, z.T)[0, 1] > 0.99
