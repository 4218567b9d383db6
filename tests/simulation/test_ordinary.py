"""The worlds outside the papers' model: each has the trait it is named for, and a right truth."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from latentiv.simulation import Design, World, predict_test_rows, score, simulate

KINDS = [
    *("observed", "offer", "one_sided_offer", "censored", "heteroskedastic", "curved_controls"),
    *("group_modifier", "smooth_modifier", "saturating", "interacting", "direct_arms"),
]
EVERYTHING = {
    "preset": "curved_controls",
    "effect": "growing",
    "response": "interacting",
    "treatment": "censored",
    "heteroskedasticity": 0.5,
    "modifier": "smooth",
    "direct_instruments": 1,
}


def observe(preset, seed=0, **changes):
    world = World(Design(preset=preset, **changes), seed)
    return world, world.observe(np.random.default_rng(1), 50_000)


def residuals(target, *columns):
    design = np.column_stack([*columns, np.ones(len(target))])
    return target - design @ np.linalg.lstsq(design, target)[0]


def iv_slope(rows, chosen=slice(None), *more):
    a, z, y, c, *more = (part[chosen] for part in (rows.a, rows.z[:, 0], rows.y, rows.c, *more))
    moved = residuals(z, c, *more) - residuals(z, a, c, *more)
    return moved @ y / (moved @ z)


def slope_of(world):
    return world.effect(np.ones((1, 1)))[0]


@pytest.mark.parametrize("settings", [*({"preset": kind} for kind in KINDS), EVERYTHING], ids=str)
def test_the_truth_is_the_mean_of_many_rows(settings):
    design, rng, many = Design(**settings, test_rows=10), np.random.default_rng(0), 40_000
    world, truth = World(design, 2), simulate(design, 2)[1]
    for asked in (truth.tried, truth.unseen):
        for row in (0, 1):
            c = None if asked.c is None else np.tile(asked.c[row], (many, 1))
            y = world.sample(rng, np.tile(asked.a[row], (many, 1)), c).y
            assert y.mean() == pytest.approx(asked.mean[row], abs=4 * stats.sem(y))


@pytest.mark.parametrize("settings", [EVERYTHING, {"preset": "direct_arms"}], ids=str)
def test_all_but_the_effect_averages_to_zero(settings):
    _, rows = observe(**settings)
    rest = rows.y - rows.effect * rows.modifier
    assert rest.mean() == pytest.approx(0, abs=4 * stats.sem(rest))
    assert np.mean(rows.modifier) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("kind", KINDS[:5])
def test_an_observed_treatment_is_confounded_and_its_instruments_are_valid(kind):
    world, rows = observe(kind)
    assert np.array_equal(rows.x, rows.z)
    assert iv_slope(rows) == pytest.approx(slope_of(world), abs=0.08)
    z = residuals(rows.z[:, 0], rows.c)
    assert abs(z @ rows.y / (z @ z) - slope_of(world)) > 0.2


def test_take_up_and_censoring():
    for kind, without_offer in ("offer", (0.05, 0.4)), ("one_sided_offer", (0, 0)):
        _, rows = observe(kind)
        assert set(rows.z.flat) == {0, 1}
        assert without_offer[0] <= rows.z[rows.a == 0].mean() <= without_offer[1]
        assert 0.6 < rows.z[rows.a == 1].mean() < 0.95
    _, rows = observe("censored")
    assert rows.z.min() == 0 and np.mean(rows.z == 0) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("kind", "unequal"), [("observed", False), ("heteroskedastic", True)])
def test_the_instruments_move_the_scatter(kind, unequal):
    _, rows = observe(kind)
    size = np.abs(residuals(rows.z[:, 0], rows.a, rows.c))
    assert (residuals(size, rows.a).var() < 0.9 * size.var()) == unequal


def test_curved_controls_mislead_until_their_curves_and_products_are_held_fixed():
    straight = []
    for seed in range(4):
        world, rows = observe("curved_controls", seed)
        curves = [rows.c[:, 1:] ** power for power in range(2, 8)]
        products = rows.c * np.roll(rows.c, 1, axis=1)
        adjusted = iv_slope(rows, slice(None), products, *curves)
        assert adjusted == pytest.approx(slope_of(world), abs=0.03)
        straight.append(abs(iv_slope(rows) - slope_of(world)))
    assert min(straight) > 0.15


@pytest.mark.parametrize(("kind", "column"), [("group_modifier", 0), ("smooth_modifier", 1)])
def test_the_effect_at_given_controls_is_that_of_2sls_among_such_rows(kind, column):
    world, rows = observe(kind)
    low, high = np.quantile(rows.c[:, column], [0.1, 0.9])
    ends = rows.c[:, column] <= low, rows.c[:, column] >= high
    true = [slope_of(world) * rows.modifier[end].mean() for end in ends]
    assert [iv_slope(rows, end) for end in ends] == pytest.approx(true, abs=0.1)
    assert abs(true[0] - true[1]) > 2


@pytest.mark.parametrize("kind", ["saturating", "interacting"])
def test_the_first_stage_needs_curves_or_products(kind):
    _, rows = observe(kind)
    curves = np.hstack([rows.a**power for power in range(2, 12)])
    products = rows.a * np.roll(rows.a, 1, axis=1)
    needed, needless = (curves, products) if kind == "saturating" else (products, curves)
    assert residuals(rows.z, rows.a, needed).var() == pytest.approx(1, abs=0.04)
    assert residuals(rows.z, rows.a, needless).var() > 1.2


def test_only_the_stated_number_of_arms_act_directly():
    world, rows = observe("direct_arms", confounding=0)
    rest = rows.y - rows.effect
    means = np.array([rest[(rows.a == arm).all(1)].mean() for arm in world.arms()])
    assert np.sum(np.abs(means - means[0]) > 0.1) == 2


def test_the_scores_ask_at_the_controls():
    design = Design(preset="group_modifier", test_rows=500)
    world, truth = World(design), simulate(design)[1]
    by_group = [truth.test.modifier[truth.test.c[:, 0] == group][0] for group in (0, 1)]

    def scores(multipliers, mean_under_do):
        def effect(x0, x1, controls):
            change = world.effect(x1) - world.effect(x0)
            return change * np.take(multipliers, controls[:, 0].astype(int))

        model = SimpleNamespace(
            transform=lambda x, controls: x,
            predict=lambda x, controls: world.effect(x),
            predict_do=lambda a, controls=None: mean_under_do(a, controls),
            effect=effect,
        )
        return score(predict_test_rows(model, truth), truth)

    right = scores(by_group, world.mean_under_do)
    assert (right["contrast_error"], right["tried_error"]) == pytest.approx((0, 0))
    averaged = scores([1, 1], lambda a, _: world.mean_under_do(a))
    assert averaged["contrast_error"] > 0.4 and averaged["tried_error"] > 0.4
    assert scores([0, 0], world.mean_under_do)["contrast_error"] == pytest.approx(1)
