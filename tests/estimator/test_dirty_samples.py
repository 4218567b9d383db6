"""Samples as users really have them: small, labelled, coded, dependent or from another device."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from latentiv import (
    FailedCheckWarning,
    InputError,
    LatentIV,
    NotIdentifiedError,
    UnfamiliarFeaturesWarning,
)
from latentiv.encoders.identity import Identity

MIXING = np.random.default_rng(1).normal(size=(3, 12))


def study(rng, a, noise=None, other_cause=0.0):
    """Features, outcome and the true effect. Under do(A) the slopes are 1, 0.5 and 0.25."""
    noise = rng.normal(size=(len(a), 4)) if noise is None else noise
    v, cause = noise[:, :2], other_cause * noise[:, 2]
    z = a[:, :3] @ [[1, 0], [0, 1], [0.5, -0.5]] + v
    x = 5 + np.c_[z, cause] @ MIXING + 0.1 * rng.normal(size=(len(a), 12))
    effect = z @ [1, 0.5]
    return x, effect - v[:, 0] + cause + 0.5 * noise[:, 3], effect


def quick(**settings):
    return LatentIV(encoder="linear", effort="quick", **settings)


def classic():
    return LatentIV(encoder="identity", second_stage="linear")


@pytest.mark.parametrize("sites", [5, 12])
@pytest.mark.parametrize("shift", [0.0, 0.5])
def test_a_few_sites_keep_both_latents(rng, sites, shift):
    a, site = rng.normal(size=(1_500, 3)), np.arange(1_500) % sites
    x, y, _ = study(rng, a)
    x += shift * rng.normal(size=(sites, 12))[site]
    labelled = quick().fit(x, y, a, clusters=site)
    assert labelled.latent_dim_ == 2
    if not shift:
        assert_allclose(labelled.transform(x), quick().fit(x, y, a).transform(x))


def test_a_few_rows_find_both_latents_or_are_refused(rng):
    found = []
    for a in rng.normal(size=(12, 60, 3)):
        x, y, _ = study(rng, a)
        found.append(quick().fit(x, y, a).latent_dim_)
    assert min(found) == np.median(found) == 2
    with pytest.raises(NotIdentifiedError, match=r"too few to tell.*latent_dim"):
        quick().fit(x[:45], y[:45], a[:45])


@pytest.mark.parametrize("encoder", ["identity", Identity(), {"name": "identity"}])
def test_every_spelling_of_the_identity_needs_enough_instruments(rng, encoder):
    a, *z = rng.normal(size=(3, 200))
    with pytest.raises(NotIdentifiedError, match="2 latents need at least 2"):
        LatentIV(encoder=encoder).fit(a[:, None] + np.transpose(z), sum(z), a)


@pytest.mark.parametrize("role", ["instruments", "controls"])
@pytest.mark.parametrize(
    ("values", "code", "cells"),
    [
        ("normal", 9999, 1),
        ("normal", -99, 150),
        ("years", 99, 4),
        ("flag", 9, 30),
        ("age", 4100, 1),
    ],
)
def test_a_code_among_numbers_is_refused_with_its_place(rng, role, values, code, cells):
    a, v = rng.normal(size=(2, 1_000))
    column = {
        "normal": rng.normal(size=1_000),
        "years": rng.integers(6, 20, 1_000),
        "flag": rng.integers(2, size=1_000),
        "age": rng.uniform(20, 70, 1_000),
    }[values]
    column[40 : 40 + cells] = code
    inputs = {"instruments": {"a": a}}
    inputs[role] = inputs.get(role, {}) | {"suspect": column}
    with pytest.raises(InputError, match=f"'suspect' of {role} holds {code} in row 40"):
        classic().fit(a + v, v, **inputs)


def test_a_bare_categorical_of_numbers_is_a_category(rng):
    site, (a, v) = rng.integers(4, size=300), rng.normal(size=(2, 300))
    model = classic().fit(a + v, v, a, pd.Categorical(site))
    assert len(model.schema_.controls.encoded_names) == 3


def test_long_tails_and_high_doses_are_no_codes(rng):
    for _ in range(10):
        a, v = rng.normal(size=(2, 1_000))
        controls = {
            "income": rng.lognormal(10, 2, 1_000),
            "size": rng.pareto(1.0, 1_000),
            "dose": rng.choice([0, 1, 10, 1_000], 1_000),
            "series": rng.choice([0, 1, 3, 9], 1_000, p=[0.3, 0.3, 0.2, 0.2]),
            "visits": rng.negative_binomial(0.1, 0.02, 1_000),
        }
        assert classic().fit(a + v, v, a, controls).coef_ == pytest.approx([0], abs=0.15)


@pytest.mark.parametrize("degree", [3, 4])
def test_powers_of_calendar_years_fit_as_centred_ones(rng, degree):
    year, (a, v) = rng.integers(1990, 2021, 800) * 1.0, rng.normal(size=(2, 800))
    centred, powers = (year - 2005) / 10, np.arange(1, degree + 1)
    a += centred**degree
    raw, expected = (
        classic().fit(a + v, a + 2 * v + 5 * centred**degree, a, base[:, None] ** powers)
        for base in (year, centred)
    )
    assert_allclose([raw.coef_, raw.stderr_], [expected.coef_, expected.stderr_], rtol=1e-4)
    assert_allclose(
        raw.predict_do([0], controls=[2001.0**powers]),
        expected.predict_do([0], controls=[(-0.4) ** powers]),
        atol=1e-3,
    )


@pytest.fixture(scope="module")
def device():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(2_500, 3))
    x, y, effect = study(rng, a)
    return quick().fit(x[:2_000], y[:2_000], a[:2_000]), x, effect


def test_familiar_rows_have_no_distance_and_no_warning(device):
    model, x, _ = device
    assert not model.feature_distance(x[:2_000]).any()
    with warnings.catch_warnings(action="error"):
        model.estimate(x[2_000:])
        model.effect(x.mean(0, keepdims=True), x[2_000:])


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + np.resize([2, -1, -2], 12),
        lambda x: 1.8 * x + 32,
        lambda x: x / 1_000,
        lambda x: x * (np.arange(12) > 3),
    ],
    ids=["offsets", "degrees", "units", "dead sensors"],
)
def test_rows_from_another_device_are_counted_and_covered(device, change):
    model, x, effect = device
    rows = np.vstack([change(x[2_000:]), x[:100]])
    with pytest.warns(UnfamiliarFeaturesWarning, match="500 of 600 rows"):
        lower, upper = model.predict_interval(rows)
    assert np.mean((lower[:500] < effect[2_000:]) & (effect[2_000:] < upper[:500])) > 0.9
    assert_allclose(upper[500:], model.predict_interval(x[:100])[1])


def test_a_repaired_outlier_is_counted(device):
    model, x, _ = device
    rows = x[:50].copy()
    rows[3, 0] = 9999
    with pytest.warns(UnfamiliarFeaturesWarning, match="1 of 50 rows"):
        model.predict(rows)
    assert np.flatnonzero(model.feature_distance(rows)).tolist() == [3]


def test_the_best_actions_bound_allows_for_the_choosing(rng):
    covered = []
    for _ in range(10):
        arm, v = rng.integers(60, size=1_200), rng.normal(size=1_200)
        z, labels = arm / 20 + v, pd.Series(arm).astype("category")
        covered.append(LatentIV().fit(z, rng.normal(size=1_200), labels).best_action().lower < 0)
    assert sum(covered) >= 9  # the best of 60 plain bounds holds in one fit of five


def test_the_best_of_many_idle_knobs_promises_no_more_than_is_possible(rng):
    a = rng.uniform(-2, 2, (2_000, 40))
    x, y, _ = study(rng, a)
    best = quick(latent_dim=2).fit(x, y, a).best_action((-2, 2))
    assert 2 < best.lower < best.action[:3] @ [1, 0.5, 0.25]


def test_features_that_record_another_cause_fail_no_check(rng):
    a = rng.normal(size=(3_000, 3))
    x, y, _ = study(rng, a, other_cause=1.0)
    model = quick().fit(x, y, a)
    assert model.checks_.verdict == "pass"
    assert "something else that predicts" in model.diagnostics_.loc["reconstruction", "meaning"]
    leaky = quick().fit(np.c_[x, y + 0.01 * rng.normal(size=3_000)], y, a)
    assert "computed from the outcome" in leaky.diagnostics_.loc["reconstruction", "meaning"]


@pytest.mark.parametrize("fault", ["drift", "copies"])
def test_dependent_rows_fail_the_check_that_names_clusters(rng, fault):
    draws = rng.normal(size=(2_000, 7))
    if fault == "drift":
        draws, rows = lfilter([0.5], [1, -0.85], draws, axis=0), np.arange(2_000)
    else:
        rows = rng.permutation(2_000) // 3
    x, y, _ = study(rng, draws[:, :3], draws[:, 3:])
    inputs = x[rows], y[rows], draws[rows, :3]
    checks = quick().fit(*inputs).checks_
    assert checks.named("fail") == ["dependence"]
    assert "`clusters`" in checks.checks["dependence"].meaning
    assert not quick().fit(*inputs, clusters=rows // 50).checks_.named("fail")


@pytest.mark.parametrize("order", ["y", "z", "a", "coarse", "pairs"])
def test_sorted_or_coarse_rows_are_not_dependent(rng, order):
    a, v, noise = rng.normal(size=(3, 600))
    columns, controls = {"z": a + v, "y": a + 2 * v + noise, "a": a}, None
    if order == "coarse":
        columns = {name: (values > 0) * 1.0 for name, values in columns.items()}
    if order == "pairs":
        controls = pd.Categorical(np.arange(600) // 2)
    rows = np.argsort(columns.get(order, np.arange(600)))
    model = classic().fit(*(values[rows] for values in columns.values()), controls)
    assert model.checks_.checks["dependence"].verdict in ("pass", "n/a")


@pytest.mark.parametrize("call", ["predict", "estimate_do", "effect_interval", "best_action"])
def test_a_failed_check_is_said_once_with_the_first_answer(rng, tmp_path, call):
    a, v = rng.normal(size=(2_000, 2)), rng.normal(size=2_000)
    z = a.sum(1) + v
    classic().fit(z, z + v + a[:, 0], a).save(tmp_path / "model")
    model = LatentIV.load(tmp_path / "model")
    inputs = {"predict": [z], "estimate_do": [a], "effect_interval": [z, z], "best_action": []}
    with pytest.warns(FailedCheckWarning, match="exclusion") as heard:
        getattr(model, call)(*inputs[call])
        model.predict_do(a)
    assert [warning.filename for warning in heard] == [__file__]


def test_an_interval_takes_controls_where_its_siblings_do(rng):
    a, v, c = rng.normal(size=(3, 500))
    model = classic().fit(a + v, v + c, a, c)
    assert_allclose(
        model.effect_interval([0], [1], [2], 0.5), model.effect_interval([0], [1], level=0.5)
    )
    with pytest.raises(InputError, match=r"pass level=0\.9"):
        model.effect_interval([0], [1], 0.9)
