"""summary, best_action, inverse_transform and the distance of an action from the data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2

from latentiv import InputError, LatentIV
from latentiv.core.support import ActionSupport
from latentiv.encoders.decoder import fit_decoder
from latentiv.inputs import prepare


@pytest.fixture(scope="module")
def arms(draw):
    """A dose whose best value is 1, a switch worth 1, and arms of which "b" is best by 1."""
    rng = np.random.default_rng(0)
    A = pd.DataFrame(
        {
            "dose": rng.uniform(-3, 3, 3_000),
            "lamp": rng.random(3_000) < 0.5,
            "arm": rng.choice(["a", "b", "c"], 3_000),
        }
    )
    push = A["lamp"] + A["arm"].map({"a": 0, "b": 2, "c": 1})
    X = pd.DataFrame({"level": A["dose"], "vigour": push}) + 0.3 * rng.normal(size=(3_000, 2))
    y = X["vigour"] - (X["level"] - 1) ** 2 / 2 + 0.1 * rng.normal(size=3_000)
    return LatentIV(encoder="identity", effort="quick").fit(X, y, instruments=A)


@pytest.mark.parametrize("stage", ["linear", "auto"])
def test_the_summary_gives_the_true_slopes_in_outcome_units(draw, stage):
    study = draw(3_000)
    study = study.but(X=study.X[["ph", "salt"]] * [1, 100], y=10 * study.y, A=study.A / [1, 1, 5])
    summary = study.fit(LatentIV(encoder="identity", second_stage=stage)).summary()
    for table, truth in ((summary.treatments, [20, -0.1]), (summary.actions, [20, -10, 25])):
        assert_allclose(table["estimate"], truth, rtol=0.1)
        assert (np.abs(table["estimate"] - truth) < 4 * table["stderr"]).all()
        assert_allclose(table["upper"] - table["lower"], 2 * 1.96 * table["stderr"], rtol=0.1)
    for word in ("growth", "3,000", "salt", "light: per unit", "relevance"):
        assert word in summary


def test_the_summary_compares_levels_and_switches(arms):
    effects = arms.summary().actions["estimate"]
    assert_allclose(effects[["lamp: 0 to 1", "arm: a to b", "arm: a to c"]], [1, 2, 1], atol=0.1)


def test_the_summary_says_which_features_follow_a_latent(fitted):
    assert "One sd more of z1 goes with '" in fitted.summary()


def test_a_curved_effect_has_no_coefficients(arms):
    with pytest.raises(AttributeError, match='second_stage="linear"'):
        _ = arms.coef_


@pytest.mark.parametrize(("maximize", "corner"), [(True, [1, -1, 1]), (False, [-1, 1, -1])])
def test_the_best_action_of_a_linear_effect_is_a_corner(fitted, maximize, corner):
    best = fitted.best_action((-1, 1), maximize=maximize)
    assert_allclose(best.action[["dose", "heat", "light"]], corner, atol=1e-3)
    estimate, lower, upper, distance = fitted.estimate_do(best.action).iloc[0]
    assert (best.estimate, best.distance) == pytest.approx((estimate, distance))
    scheffe = np.sqrt(chi2.ppf(0.95, 4) / chi2.ppf(0.95, 1))
    assert best.upper - best.lower == pytest.approx(scheffe * (upper - lower), rel=0.01)
    assert best.estimate == pytest.approx(3.5 if maximize else -3.5, abs=0.3)


def test_the_best_action_has_an_inner_optimum_a_switch_and_a_level(arms):
    action = arms.best_action().action
    assert action["dose"] == pytest.approx(1, abs=0.2)
    assert (action["lamp"], action["arm"]) == (1, "b")
    held = arms.best_action({"dose": (-2, 0), "lamp": 0, "arm": ["a", "c"]}).action
    assert held["dose"] == pytest.approx(0, abs=1e-3)
    assert (held["lamp"], held["arm"]) == (0, "c")


def test_the_best_action_avoids_a_gain_that_is_within_the_noise():
    rng = np.random.default_rng(0)
    a = rng.normal(size=500)
    x, noise = a + rng.normal(size=500), rng.normal(size=500)
    y = 0.01 * x + noise - a * (a @ noise) / (a @ a)  # an estimated slope of about 0.01
    model = LatentIV(encoder="identity", second_stage="linear").fit(x, y, instruments=a)
    assert 0 < model.coef_[0] < model.stderr_[0]
    best = model.best_action([(-50, 50)])
    grid = np.linspace(-50, 50, 2_001)
    assert abs(best.action[0]) < 2
    joint = chi2.cdf(chi2.ppf(0.95, 2), 1)
    best_of_grid = model.predict_do_interval(grid, level=joint)[0].max()
    assert best.lower == pytest.approx(best_of_grid, abs=1e-3)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"dos": (0, 1)}, "Did you mean 'dose'"),
        ({"dose": (1, 0)}, "finite"),
        ({"dose": (0, np.inf)}, "finite"),
        ({"arm": ["d"]}, "level of 'arm'"),
        ([(0, 1), (0, 1)], "each of the 3"),
    ],
)
def test_unusable_bounds_are_refused(arms, bounds, message):
    with pytest.raises(InputError, match=message):
        arms.best_action(bounds)


def test_inverse_transform_returns_the_features(draw, fitted):
    X = draw(seed=1).X
    back = fitted.inverse_transform(fitted.transform(X))
    assert list(back.columns) == list(X.columns)
    assert (back - X).to_numpy().std() < 0.1 * X.to_numpy().std()
    assert fitted.inverse_transform([0.0, 1.0]).shape == (1, 5)
    with pytest.raises(InputError, match="2 latents"):
        fitted.inverse_transform(np.zeros((4, 3)))


def test_the_decoder_follows_curves_and_ignores_noise_and_batches(draw):
    def mean_features(z):
        return np.c_[np.tanh(z[:, 0]), z[:, 0] * z[:, 1], 1e6 + z[:, 1], np.zeros(len(z))]

    study, rng = draw(3_000), np.random.default_rng(0)
    batch = study.z[:, 1] + rng.normal(size=3_000)  # confounded with the latent
    x = mean_features(study.z) + 0.3 * rng.normal(size=(3_000, 4))
    x[:, 2] += 5 * (batch - batch.mean())
    decoder = fit_decoder(study.z, prepare(x, study.y, study.A, controls=batch).sample)
    inner = rng.uniform(-2, 2, (500, 2))
    error = np.sqrt(((decoder.decode(inner) - mean_features(inner)) ** 2).mean(0))
    assert (error < [0.1, 0.15, 0.03, 0.03]).all()  # a straight line's are 0.3 and 1.3


def test_distance_is_zero_in_the_data_and_counts_standard_deviations_beyond(study, fitted):
    assert (fitted.action_distance(study.A) == 0).all()
    dose = study.A["dose"]
    beyond = {"dose": dose.max() + 3 * dose.std(ddof=0), "heat": 0, "light": 0}
    assert fitted.action_distance(beyond).item() == pytest.approx(3, abs=0.1)


def test_distance_sees_a_new_combination_of_familiar_values():
    # The rows fill the unit disc after whitening by a known map, so the true distance is known.
    rng = np.random.default_rng(0)
    disc = rng.uniform(-1, 1, (40_000, 2))
    disc = 2 * disc[np.linalg.norm(disc, axis=1) < 1]  # unit variances
    squeeze = np.array([[0.99, 0.99], [0.141, -0.141]])
    support = ActionSupport.of(disc @ squeeze, np.ones(len(disc)))
    opposed = np.array([[0.0, 7.0]]) @ squeeze
    assert (np.abs(opposed) < 1).all()
    assert support.distance(opposed) == pytest.approx([5], abs=0.1)
