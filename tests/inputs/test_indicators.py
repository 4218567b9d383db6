"""Exclusive indicator columns are one category."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentiv import InputError, LatentIV
from latentiv.inputs import indicators, prepare
from latentiv.inputs.indicators import exclusive_groups, shared_stem


def trial(arms=4, rows=1_200):
    """Each arm's treatment is its number, and the outcome is twice the treatment."""
    rng = np.random.default_rng(0)
    arm, dose, v = rng.integers(arms, size=rows), rng.normal(size=rows), rng.normal(size=rows)
    x = arm + dose + v
    labels = pd.Categorical.from_codes(arm, [f"{number:02}" for number in range(arms)])
    return x, 2 * x - v + rng.normal(size=rows), pd.DataFrame({"arm": labels, "dose": dose})


def fit(x, y, instruments, controls=None, **settings):
    return LatentIV(encoder="identity", effort="quick", **settings).fit(x, y, instruments, controls)


def dummies(codes, prefix, **options):
    return pd.get_dummies(codes, prefix=prefix, **options)


@pytest.mark.parametrize("arms", [4, 45])
@pytest.mark.parametrize(("drop_first", "as_array"), [(True, True), (False, False)])
def test_indicators_give_the_fit_of_their_category(arms, drop_first, as_array, tmp_path):
    x, y, A = trial(arms)
    spelt = pd.get_dummies(A, drop_first=drop_first)
    A = A[["dose", "arm"]]  # as get_dummies orders them
    given = spelt.to_numpy(dtype=float) if as_array else spelt
    fit(x, y, given).save(tmp_path)
    model, expected = LatentIV.load(tmp_path), fit(x, y, A)
    assert_allclose(model.estimate_do(given), expected.estimate_do(A), atol=1e-8)
    assert_allclose(model.summary().actions, expected.summary().actions, atol=1e-8)

    instruments = model.schema_.instruments
    category = instruments.columns[1]
    assert instruments.names == list(instruments.given)
    assert (category.name, len(category.levels), category.coded) == ("arm", arms, arms > 40)
    assert category.levels[:2] == (("none", "a1") if as_array else ("arm_00", "arm_01"))
    assert "levels of one category, 'arm'" in " ".join(model.summary().split())


def test_two_indicators_on_add_up_at_a_distance():
    x, y, A = trial()
    model = fit(x, y, pd.get_dummies(A[["arm"]], drop_first=True), second_stage="linear")
    rows = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
    none, first, second, both = model.predict_do(rows)
    assert both - none == pytest.approx(first + second - 2 * none)
    assert (model.action_distance(rows) > 0).tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("arms", "drop_first", "row", "rule"),
    [
        (4, False, [1, 1], "exactly"),
        (4, False, [0, 0], "exactly"),
        (45, False, [0, 0], "exactly"),
        (45, True, [1, 1], "at most"),
        (45, True, [0.5, 0], "at most"),
    ],
)
def test_a_setting_without_an_answer_is_refused(arms, drop_first, row, rule):
    x, y, A = trial(arms)
    spelt = pd.get_dummies(A[["arm"]], drop_first=drop_first, dtype=float)
    model = fit(x, y, spelt, second_stage="linear")
    new = pd.DataFrame(0.0, ["new"], spelt.columns)
    new.iloc[0, :2] = row
    with pytest.raises(InputError, match=f"Row 'new' .* never saw: {rule} one of 'arm_0"):
        model.predict_do(new)


def test_rows_are_prepared_again_as_for_a_model_that_grouped_nothing(monkeypatch):
    x, y, A = trial()
    spelt = pd.get_dummies(A, drop_first=True)
    grouped = prepare(x, y, spelt).schema
    with monkeypatch.context() as patch:
        patch.setattr(indicators, "exclusive_groups", lambda *_: [])
        apart = prepare(x, y, spelt).schema
    for like, name in ((grouped, "arm=arm_01"), (apart, "arm_01")):
        assert prepare(x, y, spelt, like=like).schema.instruments.encoded_names[1] == name


def test_one_indicator_names_its_whole_category_as_a_modifier():
    x, y, A = trial()
    site = pd.Series(np.resize(["east", "north", "west"], len(y)), name="site")
    y = y + x * (site == "west")
    spelt = fit(x, y, A, dummies(site, "site", drop_first=True), modifiers=["site_west"])
    table = spelt.summary().modifiers
    assert table.index.str.endswith(("= none", "= site_north", "= site_west")).all()
    assert_allclose(table, fit(x, y, A, site, modifiers=["site"]).summary().modifiers, atol=1e-8)
    assert_allclose(table["estimate"], [2, 2, 3], atol=0.2)


@pytest.mark.parametrize("levels", [3, 60])
def test_crossed_categories_are_told_apart_and_from_a_rare_switch(rng, levels):
    first, second = (dummies(rng.integers(levels, size=900), p, drop_first=True) for p in "pq")
    rare = pd.DataFrame({"rare": first.iloc[:, 0] & (first.iloc[:, 0].cumsum() <= 2)})
    table = pd.concat([rare, first, second], axis=1).assign(lamp=rng.random(900) < 0.5, dose=2.0)
    assert exclusive_groups(table, named=True) == [tuple(first), tuple(second)]


def test_many_small_arms_beside_a_large_reference_are_one_category():
    table = dummies(np.r_[np.zeros(3_000, int), np.repeat(np.arange(1, 101), 4)], "g")
    assert exclusive_groups(table.iloc[:, 1:], named=False) == [tuple(table)[1:]]


@pytest.mark.parametrize(("name", "belongs"), [("alarm", False), ("arm_9", True)])
def test_a_column_too_rare_to_tell_goes_by_its_name(name, belongs):
    table = dummies(np.resize([0, 0, 0, 0, 1, 2], 600), "arm", drop_first=True)
    table[name] = np.arange(600) < 2
    assert exclusive_groups(table, named=True) == [("arm_1", "arm_2", name)[: 2 + belongs]]


@pytest.mark.parametrize(("switches", "share"), [(2, 0.03), (5, 0.01), (40, 0.01)])
def test_independent_switches_are_not_grouped_for_missing_each_other(rng, switches, share):
    tables = [pd.DataFrame(rng.random((500, switches)) < share).add_prefix("s") for _ in range(60)]
    assert sum(not (table["s0"] & table["s1"]).any() for table in tables) > 20
    assert sum(bool(exclusive_groups(table, named=True)) for table in tables) <= 1


@pytest.mark.parametrize(
    ("names", "stem"),
    [
        (["diet_low_fat", "diet_low_salt", "diet_vegan"], "diet"),
        (["reg662", "reg663"], "reg"),
        (["arm_1", "arm_2"], "arm"),
        (["drug", "drought"], ""),
        (["1", "2"], ""),
    ],
)
def test_the_category_is_named_by_the_stem(names, stem):
    assert shared_stem(names) == stem
