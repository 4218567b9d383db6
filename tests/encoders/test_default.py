"""The default encoder as users meet it, against the simulator's truth."""

import numpy as np
import pytest

from latentiv import LatentIV, NotIdentifiedError
from latentiv.core.sample import Context
from latentiv.encoders.default.auto import Auto
from latentiv.simulation import Design, latent_r2, predict_test_rows, score, simulate


def scores(design, **settings):
    observed, truth = simulate(design)
    model = LatentIV(**settings).fit(observed.x, observed.y, instruments=observed.a)
    return score(predict_test_rows(model, truth), truth) | {"latent_dim": model.latent_dim_}


def test_quick_effort_finds_the_dimension_and_beats_the_linear_encoder():
    design = Design(preset="wild_cells", rows=3_000)
    ours, linear = scores(design, effort="quick"), scores(design, encoder="linear", latent_dim=3)
    assert ours["latent_dim"] == 3
    assert 1 - ours["latent_r2"] < (1 - linear["latent_r2"]) / 3


def test_linear_data_cost_next_to_nothing_against_two_stage_least_squares():
    design = Design(preset="linear", rows=2_000, feature_noise=0.05)
    ours, linear = (
        scores(design, encoder=name, second_stage=name, latent_dim=2) for name in ("auto", "linear")
    )
    assert ours["effect_error"] < 1.3 * linear["effect_error"] + 1e-3
    assert ours["do_error"] < 1.3 * linear["do_error"] + 1e-3


def test_a_lone_feature_is_kept_unless_it_curves_the_first_stage(rng):
    a, v = rng.uniform(-2, 2, 4_000), rng.normal(size=4_000)
    z = (a + v)[:, None]
    y = z[:, 0] - v + 0.3 * rng.normal(size=4_000)
    model = LatentIV(effort="quick")
    np.testing.assert_array_equal(model.fit(z, y, instruments=a).transform(z), z)
    seen = np.exp(z / 1.5)
    assert latent_r2(model.fit(seen, y, instruments=a).transform(seen), z) > 0.98


def test_a_batch_effect_is_removed_through_the_controls(rng):
    observed, truth = simulate(Design(preset="growing", rows=3_000))
    batch = rng.integers(3, size=3_000)
    x = observed.x + (3 * observed.x.std(0) * rng.normal(size=(3, 20)))[batch]
    labels = np.array(["mon", "tue", "wed"])[batch]
    model = LatentIV(latent_dim=2, effort="quick").fit(x, observed.y, observed.a, controls=labels)
    assert latent_r2(model.transform(x, labels), truth.z) > 0.98


def test_idle_instruments_are_refused_nineteen_times_in_twenty(rng):
    refusals = 0
    for _ in range(100):
        x, a = rng.normal(size=(300, 8)), rng.normal(size=(300, 3))
        try:
            LatentIV(effort="quick").fit(x, x[:, 0] + rng.normal(size=300), instruments=a)
        except NotIdentifiedError:
            refusals += 1
    assert refusals >= 95


def test_training_stops_early_where_held_out_rows_gain_nothing(world):
    steps = {}
    for mixing in ("linear", "smooth"):
        sample, _ = world(preset="linear", mixing=mixing, rows=1_000, feature_noise=0.1)
        losses = Auto().fit(sample, Context(latent_dim=2)).losses
        steps[mixing] = len(losses["generalisation gap"])
    assert 3 * steps["linear"] < steps["smooth"]


@pytest.mark.slow
def test_another_cause_of_the_outcome_is_not_pulled_into_the_latents():
    design = Design(preset="other_cause", rows=5_000)
    ours, linear = (scores(design, encoder=name, latent_dim=2) for name in ("auto", "linear"))
    assert ours["latent_r2"] >= linear["latent_r2"]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["confounded", "nuisance", "heavy_tails", "few_rows"])
def test_the_default_has_less_error_than_infoiv(preset):
    design = Design(preset=preset)
    ours = scores(design)
    theirs = scores(
        design, encoder="infonce", second_stage="additive_mlp", latent_dim=design.latents
    )
    assert ours["latent_dim"] == design.latents
    assert ours["latent_r2"] > theirs["latent_r2"]
    assert ours["effect_error"] < theirs["effect_error"] / 1.5


@pytest.mark.slow
def test_sprites_are_recovered_and_drawn_back():
    observed, truth = simulate(Design(preset="sprites"))
    model = LatentIV().fit(observed.x, observed.y, instruments=observed.a)
    z = model.transform(truth.test.x)
    assert latent_r2(z, truth.test.z) > 0.95
    assert (model.inverse_transform(z) - truth.test.x).var() < 0.2 * truth.test.x.var(0).mean()


def test_a_weak_instrument_is_not_drowned_by_many_noisy_features(rng):
    a, v = rng.normal(size=(1_500, 2)), rng.normal(size=(1_500, 1))
    z = 0.15 * a[:, :1] + v
    x = z * rng.normal(size=40) + rng.normal(size=(1_500, 40))
    model = LatentIV(effort="quick").fit(x, (z - v)[:, 0] + rng.normal(size=1_500), instruments=a)
    assert np.corrcoef(model.transform(x)[:, 0], z[:, 0])[0, 1] > 0.9
