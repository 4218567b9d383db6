"""The default on ordinary study designs, against closed forms and other libraries."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from linearmodels.iv import IV2SLS, IVLIML
from numpy.testing import assert_allclose
from scipy.special import expit

from latentiv import InputError, LatentIV
from latentiv.simulation import Design, predict_test_rows, score, simulate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def slope(model):
    return model.summary().treatments.iloc[0]


def assert_covers(row, truth, half_width):
    assert abs(row["estimate"] - truth) < 3 * row["stderr"]
    assert row["upper"] - row["estimate"] < half_width


def test_a_straight_effect_is_two_stage_least_squares(rng):
    a, u, c = rng.normal(size=(3, 2_000))
    x = a + u + c
    y = x + u + c + rng.normal(size=2_000) * (1 + np.abs(a))
    theirs = IV2SLS(y, sm.add_constant(c), x, a).fit(debiased=True)
    ours = slope(LatentIV().fit(x, y, a, c))
    assert_allclose(
        ours[["estimate", "stderr"]],
        [theirs.params.iloc[-1], theirs.std_errors.iloc[-1]],
        rtol=1e-3,
    )


def test_many_weak_instruments_get_fullers_estimate(rng):
    a, u = rng.normal(size=(2_000, 50)), rng.normal(size=2_000)
    x = a @ rng.normal(0, 0.04, 50) + u
    y = 0.9 * u + 0.4 * rng.normal(size=2_000)
    fuller = IVLIML(y, np.ones(2_000), x, a, fuller=1).fit().params.iloc[-1]
    assert IV2SLS(y, np.ones(2_000), x, a).fit().params.iloc[-1] > fuller + 0.1
    assert slope(LatentIV().fit(x, y, a))["estimate"] == pytest.approx(fuller, abs=1e-3)


@pytest.mark.parametrize("binary_outcome", [False, True])
def test_a_binary_treatment_gets_the_compliers_wald_ratio(rng, binary_outcome):
    offer, u = rng.integers(2, size=4_000), rng.normal(size=4_000)
    took = offer * (u > 0)
    y = took * (1 + u) + np.exp(u) + rng.normal(size=4_000)
    y = y > 2 if binary_outcome else y
    model = LatentIV().fit(took, y, offer)
    wald = (y[offer == 1].mean() - y[offer == 0].mean()) / took[offer == 1].mean()
    assert slope(model)["estimate"] == pytest.approx(wald)
    assert "compliers" in model.summary().estimand and model.checks_.verdict == "pass"


def test_a_confounder_that_scales_the_effect_does_not_curve_it(rng):
    a, u = rng.normal(size=(2, 5_000))
    model = LatentIV().fit(a + u, (1 + 0.5 * u) * (a + u) + rng.normal(size=5_000), a)
    assert_allclose(model.effect([0.0], [-2.0, 2.0]), [-2, 2], atol=0.15)


def test_the_moments_alone_find_a_curve_under_unequal_scatter(rng):
    a, u = rng.normal(size=(2, 8_000))
    x, to = a + 0.7 * np.exp(0.3 * a) * u, np.array([-2.0, 1.0, 2.0])
    model = LatentIV().fit(x, 0.3 * x**2 + u + u**2 / 2 + rng.normal(size=8_000), a)
    assert_allclose(model.effect([0.0], to), 0.3 * to**2, atol=0.15)
    assert model.diagnostics_.loc["independence", "verdict"] == "n/a"


def test_controls_may_confound_through_curves_and_products(rng):
    c, u = rng.normal(size=(4_000, 6)), rng.normal(size=4_000)
    hidden = np.cos(1.5 * c[:, 1]) + 0.5 * c[:, 2] * c[:, 4]
    a = hidden + rng.normal(size=4_000)
    inputs = a + u, hidden + u + rng.normal(size=4_000), a, c
    assert slope(LatentIV(encoder="identity", second_stage="linear").fit(*inputs))["lower"] > 0.2
    assert_covers(slope(LatentIV().fit(*inputs)), 0, 0.06)


@pytest.fixture(scope="module")
def regions():
    """The effect is 1, -1 and 2 in three regions, which also shift the treatment."""
    rng, rows = np.random.default_rng(2), 6_000
    region, (a, u, age) = rng.integers(3, size=rows), rng.normal(size=(3, rows))
    controls = pd.DataFrame({"region": np.array(["east", "north", "west"])[region], "age": age})
    x = a + region + u
    y = np.array([1, -1, 2])[region] * x + region + age + u + rng.normal(size=rows)
    new = pd.DataFrame({"region": ["east", "north", "west"], "age": 1.0})
    return (x, y, a, controls), new


def test_each_question_is_answered_at_the_controls_given(regions):
    inputs, new = regions
    model, slopes, level = LatentIV().fit(*inputs), np.array([1, -1, 2]), np.arange(3)
    assert_allclose(model.effect([0.0], [1.0], new), slopes, atol=0.1)
    assert_allclose(model.predict([2.0], new, given="controls"), 2 * slopes + level + 1, atol=0.2)
    assert_allclose(
        model.predict_do([1.0], controls=new), slopes * (1 + level) + level + 1, atol=0.2
    )
    best = [model.best_action((-1, 1), controls=new[i : i + 1]).action[0] for i in range(3)]
    assert_allclose(best, [1, -1, 1], atol=0.02)
    table = model.summary().modifiers
    assert list(table.index) == [f"x0 at region = {name}" for name in new["region"]]
    assert_allclose(table["estimate"], model.effect([0.0], [1.0], new))


def test_without_controls_an_answer_is_the_mean_over_the_rows(regions, tmp_path):
    (x, y, a, controls), _ = regions
    LatentIV().fit(x, y, a, controls).save(tmp_path)
    model = LatentIV.load(tmp_path)
    assert model.effect([0.0], [1.0])[0] == pytest.approx(
        model.effect([0.0], [1.0], controls).mean()
    )
    for action in (-1.0, 9.0):
        each = model.predict_do([action], controls=controls)
        assert model.predict_do([action])[0] == pytest.approx(each.mean(), abs=2e-3)
    at_own = model.predict(x, controls, given="controls")
    assert at_own.mean() == pytest.approx(y.mean())
    each = model.predict([2.0], controls, given="controls")
    assert model.predict([2.0])[0] == pytest.approx(each.mean())


def test_modifiers_may_be_named_or_ruled_out(regions):
    inputs, new = regions
    assert LatentIV(modifiers=[]).fit(*inputs).effect([0.0], [1.0], new).std() < 1e-9
    assert LatentIV(modifiers=["Age"]).fit(*inputs).model_.outcome.modifiers == ["age"]
    with pytest.raises(InputError, match="Did you mean 'region'"):
        LatentIV(modifiers=["regio"]).fit(*inputs)
    with pytest.raises(InputError, match="second_stage"):
        LatentIV(modifiers=["age"], second_stage="linear").fit(*inputs)


def test_confounding_that_differs_by_group_is_no_modifier(rng):
    group, (a, u) = rng.integers(2, size=5_000), rng.normal(size=(2, 5_000))
    model = LatentIV().fit(a + u, a + u + 3 * group * u + rng.normal(size=5_000), a, group)
    assert model.summary().modifiers.empty
    assert_covers(slope(model), 1, 0.1)


def test_a_probability_may_be_modified_too(rng):
    group, (a, u) = rng.integers(2, size=8_000), rng.normal(size=(2, 8_000))
    y = rng.random(8_000) < expit((2 * group - 1) * (a + u) + 0.5 * u)
    model = LatentIV().fit(a + u, y, a, group)
    change = (expit(1 + 0.5 * u) - expit(0.5 * u)).mean()
    assert_allclose(model.effect([0.0], [1.0], [[0], [1]]), [-change, change], atol=0.03)
    assert model.predict_do([2.0])[0] == pytest.approx(0.5, abs=0.03)


def test_a_saturating_dose_is_followed_and_continued_gently(rng):
    dose, u = rng.uniform(0, 10, 3_000), rng.normal(size=3_000)
    x = 5 * dose / (dose + 2) + u
    y = x - 0.5 * u + 0.5 * rng.normal(size=3_000)
    model, doses = LatentIV().fit(x, y, dose), np.array([0.5, 2, 6, 9.5, 12, 20])
    answers, truth = model.estimate_do(doses), 5 * doses / (doses + 2)
    assert_allclose(answers["estimate"][:4], truth[:4], atol=0.12)
    assert (answers["lower"].le(truth) & answers["upper"].ge(truth))[4:].all()
    assert (answers["upper"] - answers["lower"])[3:].is_monotonic_increasing
    assert model.best_action((0, 50)).lower < 5 and model.checks_.verdict == "pass"
    for settings in {"first_stage": "linear"}, {"second_stage": "linear"}:
        assert LatentIV(**settings).fit(x, y, dose).summary().terms["first_stage"] == []


def test_a_response_shaped_like_a_u_identifies_the_effect(rng):
    a, u = rng.normal(size=(2, 2_000))
    assert_covers(slope(LatentIV().fit(a**2 + u, a**2 + 2 * u + rng.normal(size=2_000), a)), 1, 0.1)


def test_at_tried_actions_a_wrong_model_still_gives_the_direct_regression(rng):
    arm, (u, age) = rng.integers(5, size=3_000), rng.normal(size=(2, 3_000))
    x = arm + u
    y = np.sin(x) + 2.0 * (arm == 3) + u + age + rng.normal(size=3_000)  # arm 3 breaks exclusion
    model = LatentIV().fit(x, y, pd.Series(arm).astype("category"), age)
    ours = model.estimate_do(np.arange(5), controls=[0.5])
    direct = sm.OLS(y, np.c_[np.eye(5)[arm], age]).fit(cov_type="HC2")
    theirs = direct.get_prediction(np.c_[np.eye(5), np.full(5, 0.5)]).summary_frame()
    assert_allclose(ours["estimate"], theirs["mean"], atol=0.02)
    assert (
        ((ours["upper"] - ours["estimate"]) / (1.96 * theirs["mean_se"])).between(0.99, 1.3).all()
    )


@pytest.mark.parametrize("preset", ["saturating", "interacting"])
def test_hidden_latents_may_curve_in_the_instruments(preset):
    observed, truth = simulate(Design(preset=preset, rows=3_000, shifts=()))
    auto, linear = (
        score(
            predict_test_rows(
                LatentIV(2, effort="quick", first_stage=kind).fit(
                    observed.x, observed.y, observed.a
                ),
                truth,
            ),
            truth,
        )
        for kind in ("auto", "linear")
    )
    assert auto["latent_r2"] > 0.97 and auto["effect_error"] < linear["effect_error"]


def test_a_latent_that_only_a_curve_moves_is_found(rng):
    a, v = rng.uniform(-1, 1, (3_000, 2)), 0.5 * rng.normal(size=(3_000, 2))
    z = np.c_[2 * a[:, 0], 3 * a[:, 1] ** 2] + v
    x = z @ rng.normal(size=(2, 8)) + 0.05 * rng.normal(size=(3_000, 8))
    model = LatentIV(effort="quick").fit(x, (z - v).sum(1) + 0.3 * rng.normal(size=3_000), a)
    assert model.latent_dim_ == 2
    assert np.std(model.predict(x) - z.sum(1)) < 0.12


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["one_sided_offer", "heteroskedastic", "group_modifier"])
def test_intervals_cover_and_checks_pass(preset):
    effects, actions, failed = [], [], 0
    for seed in range(80):
        observed, truth = simulate(Design(preset=preset, rows=2_000, test_rows=50, shifts=()), seed)
        model, test = LatentIV().fit(observed.x, observed.y, observed.a, observed.c), truth.test
        lower, upper = model.effect_interval(test.x, test.x + 1, level=0.8, controls=test.c)
        (rise,) = np.polyfit(test.z[:, 0], test.effect, 1)[:1] * test.modifier * np.ones((1, 50))
        effects.append(np.mean((lower < rise) & (rise < upper)))
        lower, upper = model.predict_do_interval(truth.tried.a, controls=truth.tried.c, level=0.8)
        actions.append(np.mean((lower < truth.tried.mean) & (truth.tried.mean < upper)))
        failed += model.checks_.verdict == "fail"
    assert 0.7 < np.mean(effects) < 0.9 and 0.75 < np.mean(actions) < 0.87
    assert failed <= 4


@pytest.mark.parametrize("never_offered", [0, 2])
def test_a_group_that_was_never_offered_gets_no_other_groups_effect(rng, never_offered):
    group, u = rng.integers(3, size=6_000), rng.normal(size=6_000)
    offer = rng.integers(2, size=6_000) * (group != never_offered)
    took, slopes = offer * (u > -0.5), np.array([3.0, 1.0, -2.0])
    y = slopes[group] * took + u + rng.normal(size=6_000)
    model = LatentIV().fit(took, y, offer, pd.Series(group).astype("category"))
    lower, upper = model.effect_interval([0.0], [1.0], np.arange(3), 0.999)
    assert ((lower < slopes) & (slopes < upper)).all()
    assert list(upper - lower > 2) == [number == never_offered for number in range(3)]


def test_a_dilution_series_is_not_overshot_between_its_doses(rng):
    dose, u = rng.choice([0, 0.01, 0.1, 1, 10, 100], 1_200), rng.normal(size=1_200)
    x = 8 * dose / (dose + 0.5) + u
    model, doses = LatentIV().fit(x, x - 0.5 * u + rng.normal(size=1_200), dose), np.r_[0.5, 3, 50]
    lower, upper = model.predict_do_interval(doses)
    assert ((lower < 8 * doses / (doses + 0.5)) & (8 * doses / (doses + 0.5) < upper)).all()
    assert model.best_action().estimate == pytest.approx(8, abs=0.3)
