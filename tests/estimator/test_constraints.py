"""best_action under constraints and costs, against linear programming and grids."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pydantic import ValidationError
from scipy.optimize import linprog
from scipy.stats import chi2

from latentiv import InputError, LatentIV
from latentiv.estimator.best_action import Goal
from latentiv.estimator.constraints import parse_constraint

NAMES = ["dose", "heat", "heat (°C)", "a", "b", "a-b", "2x", "7", "arm[<=30]"]
SLOPES = np.array([2.0, -1.0, 0.5, 1.2])


def fit(A, push, noise=1e-3, stage="linear"):
    """The instruments add `push` to the outcome's mean, through one confounded treatment."""
    v, error = noise * np.random.default_rng(1).normal(size=(2, len(A)))
    x = np.asarray(push, dtype=float) + v
    return LatentIV(encoder="identity", second_stage=stage).fit(x, x + v + error, A)


@pytest.fixture(scope="module")
def plane():
    A = pd.DataFrame(np.random.default_rng(0).uniform(-2, 2, (500, 4)), columns=[*"pqrs"])
    return fit(A, A @ SLOPES)


@pytest.fixture(scope="module")
def trial():
    """Arms a, b and c add 0, 2 and 1, and so does each unit of the dose."""
    rng = np.random.default_rng(0)
    A = pd.DataFrame({"dose": rng.uniform(0, 4, 600), "arm": rng.choice([*"abc"], 600)})
    return A, A["dose"] + A["arm"].map({"a": 0, "b": 2, "c": 1})


@pytest.mark.parametrize(
    ("text", "coefficients", "limit"),
    [
        ("dose + heat <= 3", {"dose": 1, "heat": 1}, 3),
        ("2*dose >= heat/4 - 1e-1", {"dose": -2, "heat": 0.25}, 0.1),
        ("-2 (dose - .5heat) + dose * 3 ≤ −1", {"dose": 1, "heat": 1}, -1),
        ("heat (°C) - heat <= 0", {"heat (°C)": 1, "heat": -1}, 0),
        ("a-b <= a - b", {"a-b": 1, "a": -1, "b": 1}, 0),
        ("2x + 7 * `7` <= 7", {"2x": 1, "7": 7}, 7),
        ("arm[<=30]<=1", {"arm[<=30]": 1}, 1),
    ],
)
def test_a_constraint_is_read_as_written(text, coefficients, limit):
    assert parse_constraint(text, NAMES) == [(text, coefficients, limit, False)]


def test_a_chain_is_several_constraints():
    found = [constraint[1:] for constraint in parse_constraint("1 <= a = 2 b", NAMES)]
    assert found == [({"a": -1}, -1, False), ({"a": 1, "b": -2}, 0, True)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("doses <= 3", "Did you mean 'dose'"),
        ("dose * heat <= 3", "not linear"),
        ("1 / dose <= 3", "not linear"),
        ("dose ** 2 <= 3", r"where it has '\*'"),
        ("dose / 0 <= 3", "divides by zero"),
        ("dose < 3", "<=, >= or == where it has '<'"),
        ("dose heat <= 3", "where it has 'heat'"),
        ("dose <= 1 000", "where it has '000'"),
        ("dose + heat", "at its end"),
        ("(dose <= 3", "closing bracket"),
        ("7 <= 8", "names no instrument"),
        ("dose <= 1e999", "too large"),
        ("dose <= abs(-3)", "'abs' is none of"),
        pytest.param("(" * 5_000 + "dose", "too deeply", id="nested"),
        (3, "is text"),
    ],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_constraint(text, NAMES)


@pytest.mark.parametrize("seed", range(4))
def test_a_linear_world_gets_the_vertex_of_linear_programming(plane, seed):
    rng, maximize = np.random.default_rng(seed), seed % 2 == 0
    rows, inside, prices = rng.normal(size=(4, 4)), rng.uniform(-1, 1, 4), rng.normal(size=4)
    limits = rows @ inside + [0, 1, 1, 1]
    sums = [
        " + ".join(f"{w} * {name}" for w, name in zip(row, "pqrs", strict=True)) for row in rows
    ]
    texts = [f"{sums[0]} == {limits[0]}", *(f"{limits[k]} >= {sums[k]}" for k in (1, 2, 3))]
    cost = dict(zip("pqrs", prices, strict=True))
    best = plane.best_action((-2, 2), maximize, constraints=texts, cost=cost)

    losses = prices - SLOPES if maximize else prices + SLOPES
    vertex = linprog(losses, rows[1:], limits[1:], rows[:1], limits[:1], (-2, 2)).x
    assert_allclose(best.action, vertex, atol=1e-9)
    excess = rows @ best.action - limits
    assert abs(excess[0]) < 1e-14 and excess.max() < 1e-14
    assert (best.estimate, best.cost) == pytest.approx((SLOPES @ vertex, prices @ vertex), abs=1e-2)


def test_a_round_vertex_is_round_and_repeated_equalities_count_once(plane):
    texts = ["p + s == 1", "2 p + 2 s == 2", "p - q <= 3"]
    best = plane.best_action((-2, 2), constraints=texts)
    assert best.action.tolist() == [1, -2, 2, 0]
    _, lower, upper, _ = plane.estimate_do(best.action).iloc[0]
    scheffe = np.sqrt(chi2.ppf(0.95, 4) / chi2.ppf(0.95, 1))  # the mean and three free directions
    assert best.upper - best.lower == pytest.approx(scheffe * (upper - lower), rel=0.02)


def test_units_and_loose_bounds_cost_no_accuracy():
    units = np.array([1e-9, 1e6])
    A = pd.DataFrame(np.random.default_rng(0).random((300, 2)) * units, columns=["molar", "cells"])
    texts = ["1e9 molar + cells / 1e6 <= 1.5", "molar <= 1e-9"]
    best = fit(A, A @ ([2, 1] / units)).best_action((0, 1e12), constraints=texts)
    assert_allclose(best.action, [1e-9, 5e5], rtol=1e-9)


def test_an_optimum_inside_a_face_is_that_of_a_fine_grid():
    rng = np.random.default_rng(0)
    A = pd.DataFrame(rng.uniform(0, 4, (1_500, 2)), columns=["dose", "heat"])
    X = A + 0.2 * rng.normal(size=A.shape)
    y = -((X["dose"] - 3) ** 2) - (X["heat"] - 2) ** 2 + 0.1 * rng.normal(size=len(A))
    model = LatentIV(encoder="identity", effort="quick").fit(X.add_prefix("x_"), y, A)
    best = model.best_action((0, 4), constraints="dose + heat <= 3", cost={"dose": 1})
    assert best.action.sum() <= 3
    assert_allclose(best.action, [1.75, 1.25], atol=0.05)  # where 2(3 − dose) − 1 = 2(2 − heat)
    doses, joint = np.linspace(1.5, 2, 501), chi2.cdf(chi2.ppf(0.95, 3), 1)
    lower, _ = model.predict_do_interval(np.c_[doses, 3 - doses], level=joint)
    assert best.action["dose"] == pytest.approx(doses[(lower - doses).argmax()], abs=2e-3)


def test_a_budget_for_many_switches_is_spent_as_integer_programming_would():
    rng = np.random.default_rng(0)
    A, gains, sizes = rng.random((800, 24)) < 0.5, rng.uniform(1, 3, 24), rng.integers(2, 9, 24)
    budget = " + ".join(f"{size} a{j}" for j, size in enumerate(sizes))
    best = fit(A, A @ gains).best_action(constraints=[f"{budget} == 31"])
    packed = linprog(-gains, A_eq=[sizes], b_eq=[31], bounds=(0, 1), integrality=1)
    assert best.action.tolist() == packed.x.round().tolist()


@pytest.mark.parametrize(
    ("goal", "dose", "arm", "cost"),
    [
        ({"cost": {"arm": {"b": 1.5, "c": 0.2}}}, 4, "c", 0.2),
        ({"cost": {"dose": 1.5, "arm[b]": 0.5}}, 0, "b", 0.5),
        ({"cost": {"arm[a]": 3}, "maximize": False}, 0, "c", 0),
        ({"constraints": ["dose + 3 arm[b] + 0.5 arm[c] <= 4"]}, 3.5, "c", 0),
        ({"constraints": ["dose + 5 arm[b] == 5"]}, 0, "b", 0),
    ],
)
def test_levels_have_costs_and_enter_constraints(trial, goal, dose, arm, cost):
    best = fit(*trial).best_action(**dict(Goal(bounds={"dose": [0, 4]}, **goal)))
    assert (*best.action, best.cost) == (dose, arm, cost)


@pytest.mark.parametrize("drop_first", [True, False])
@pytest.mark.parametrize(
    ("goal", "arm"),
    [
        ({}, "b"),
        ({"maximize": False}, "a"),
        ({"bounds": (0, 1)}, "b"),
        ({"bounds": {"arm_b": 0}}, "c"),
        ({"bounds": {"arm_c": 1}}, "c"),
        ({"bounds": {"arm": ["arm_c"]}}, "c"),
        ({"constraints": ["arm_b + arm_c == 0"]}, "a"),
        ({"cost": {"arm_b": 1.5}}, "c"),
    ],
)
def test_dummy_coded_arms_get_one_arm_in_their_own_columns(trial, drop_first, goal, arm):
    A = pd.get_dummies(trial[0], drop_first=drop_first)
    model = fit(A, trial[1])
    best = model.best_action(**goal)
    assert list(best.action.index) == list(A)
    assert best.action.iloc[1:].tolist() == [name == f"arm_{arm}" for name in A.columns[1:]]
    assert model.predict_do(best.action).item() == pytest.approx(best.estimate)


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"constraints": ["dose >= 5"]}, r"No action meets 'dose >= 5' while 'dose' runs from"),
        ({"constraints": ["dose <= 1", "dose >= 1.00000001"]}, "No action meets"),
        ({"constraints": ["arm_b + arm_c == 2"]}, "'arm' is one of 'none', 'arm_b'"),
        ({"constraints": ["arm_b == 0.5"], "bounds": {"dose": 1}}, "No action meets"),
        ({"bounds": {"arm_b": 1, "arm_c": 1}}, "no level of 'arm'"),
        ({"cost": {"doze": 1}}, "Did you mean 'dose'"),
        ({"cost": {"arm": 1}}, r"'arm\[none\]'"),
        ({"cost": {"dose": np.nan}}, "finite number"),
        ({"cost": 0.2}, "dict by instrument"),
    ],
)
def test_impossible_goals_are_refused(trial, goal, message):
    with pytest.raises(InputError, match=message):
        fit(pd.get_dummies(trial[0], drop_first=True), trial[1]).best_action(**goal)


def test_the_answer_unpacks_as_five_and_keeps_its_cost(plane):
    best = pickle.loads(pickle.dumps(plane.best_action((-1, 1), cost={"p": 0.25})))
    _action, estimate, lower, upper, _distance = best
    assert lower < estimate < upper and estimate == pytest.approx(np.abs(SLOPES).sum(), abs=1e-2)
    assert best.cost == 0.25 and repr(best).endswith("cost=0.25)")


def test_a_goal_refuses_an_unknown_setting():
    with pytest.raises(ValidationError, match="maximise"):
        Goal(maximise=False)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentiv.FailedCheckWarning")
def test_the_interval_covers_when_the_cost_makes_all_actions_equal():
    """Then the choice is pure luck. Scheffé's bound is passed with a probability of about 3.5%."""
    rng, effects, missed, plain = np.random.default_rng(0), np.array([2, -1, 0.5]), 0, 0
    goal = {"constraints": "a0 + a1 + a2 == 0", "cost": {"a0": 2, "a1": -1, "a2": 0.5}}
    for _ in range(150):
        a, v = rng.normal(size=(2, 300, 3))
        y = (a + v) @ effects - v[:, 0] + rng.normal(size=300)
        model = LatentIV(encoder="identity", second_stage="linear").fit(a + v, y, a)
        best = model.best_action((-5, 5), **goal)
        truth = best.action @ effects
        missed += not best.lower <= truth <= best.upper
        plain += model.predict_do_interval(best.action)[0].item() > truth
    assert 1 <= missed <= 13 and plain > missed
