import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from latentiv.records import flatten, rebuild
from latentiv.simulation import PRESETS, Design, World, latent_r2, simulate


def rows_of(rows=20_000, **settings):
    world, rng = World(Design(**settings)), np.random.default_rng(1)
    return world, world.sample(rng, world.draw_actions(rng, rows))


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_gives_finite_rows_that_can_be_stored(preset):
    design = Design(preset=preset, rows=50, test_rows=10)
    observed, truth = rebuild(*flatten(simulate(design)))
    assert observed.a.shape == (50, design.instruments)
    assert truth.z.shape == (50, design.latents)
    assert all(np.isfinite(array).all() for array in flatten((observed, truth))[1].values())


def test_a_seed_fixes_the_rows_and_a_world_seed_fixes_the_world_alone():
    design = Design(preset="linear", rows=20, test_rows=10)
    assert np.array_equal(simulate(design, 3)[0].x, simulate(design, 3)[0].x)
    assert not np.allclose(World(design, 3).loadings, World(design, 4).loadings)
    fixed = design.model_copy(update={"world_seed": 0})
    (first, first_truth), (second, second_truth) = simulate(fixed, 3), simulate(fixed, 4)
    assert np.array_equal(first_truth.sweep.mean, second_truth.sweep.mean)
    assert not np.allclose(first.x, second.x)


@pytest.mark.parametrize(
    ("preset", "sums"),
    [
        ("infoiv", [-1.54585245, 0.62416859, 1.29296226]),
        ("rep4ex", [-7.50161674, 25.25910034, 8.66332727]),
        ("arms", [5.45662222, -2.02038149, -2.33913668]),
        ("nuisance", [0.57423361, -7.75258843, -1.88759802]),
    ],
)
def test_a_seed_gives_the_rows_that_the_published_figures_were_measured_on(preset, sums):
    observed, truth = simulate(Design(preset=preset, rows=20, test_rows=10), 1)
    assert [observed.x.sum(), observed.y.sum(), truth.test.y.sum()] == pytest.approx(sums)


@pytest.mark.parametrize("preset", ["rep4ex", "skewed", "growing"])
def test_the_do_mean_is_the_mean_outcome_of_rows_given_that_action(preset):
    world = World(Design(preset=preset))
    action = np.full((1, world.design.instruments), -2.0)
    y = world.sample(np.random.default_rng(0), np.repeat(action, 40_000, 0)).y
    assert y.mean() == pytest.approx(world.mean_under_do(action)[0], abs=4 * stats.sem(y))


def test_confounding_biases_least_squares_and_not_the_instrumental_estimate():
    world, rows = rows_of(preset="linear")
    slope = world.effect(np.eye(2))
    fitted = rows.a @ np.linalg.lstsq(rows.a, rows.z)[0]
    assert np.linalg.lstsq(fitted, rows.y)[0] == pytest.approx(slope, abs=0.06)
    assert np.linalg.norm(np.linalg.lstsq(rows.z, rows.y)[0] - slope) > 0.4
    _, rows = rows_of(preset="linear", confounding=0)
    assert np.linalg.lstsq(rows.z, rows.y)[0] == pytest.approx(slope, abs=0.02)


def test_skewed_confounders_are_standardised_lognormals():
    world, rows = rows_of(preset="skewed")
    v = rows.z - rows.a @ world.loadings.T
    assert v.mean() == pytest.approx(0, abs=0.02)
    assert v.std() == pytest.approx(1, abs=0.03)
    assert stats.skew(v.ravel()) == pytest.approx(stats.lognorm(0.5).stats("s"), abs=0.2)


def test_noise_is_the_stated_share_of_each_features_spread():
    _, rows = rows_of(preset="linear", feature_noise=0.5)
    assert latent_r2(rows.z, rows.x) == pytest.approx(1 / (1 + 0.5**2), abs=0.02)


def test_awkward_features_are_as_awkward_as_asked():
    heavy, skewed = (rows_of(preset=name)[1].x for name in ("heavy_tails", "skewed_features"))
    assert stats.kurtosis(heavy).min() > 5
    assert np.median(stats.skew(skewed)) > 3
    assert heavy.std(0).max() / heavy.std(0).min() > 1e3
    wild = rows_of(preset="wild_cells")[1].x
    outlying = np.abs(wild - np.median(wild, 0)) > 8 * stats.iqr(wild, axis=0)
    assert outlying.mean() == pytest.approx(0.001, rel=0.25)


def test_a_sprites_centre_and_area_give_back_its_latents():
    _, rows = rows_of(500, preset="sprites")
    assert rows.x.shape == (500, 1, 32, 32)
    area = rows.x.sum((1, 2, 3))
    column, row = (rows.x[:, 0].sum(axis) @ np.arange(32) / area for axis in (1, 2))
    assert latent_r2(np.column_stack([column, row, np.sqrt(area)]), rows.z) > 0.999


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "infoivv"}, "Did you mean 'infoiv'"),
        ({"row": 5}, "Extra inputs"),
        ({"features": 3}, "cannot hold 6 latents"),
        ({"preset": "sprites", "latents": 2}, "Sprites have 3 latents"),
        ({"preset": "observed", "features": 2}, "one feature per input"),
        ({"modifier": "smooth", "controls": 1}, "needs controls=2"),
        ({"treatment": "one_sided"}, "needs an offer"),
        ({"direct_instruments": 9}, "at most instruments=8"),
    ],
)
def test_an_impossible_design_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Design(**settings)
