"""Sets for weak and for many instruments, against ivmodels and by simulation."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from linearmodels.datasets import card
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit

from latentiv import FailedCheckWarning, LatentIV, NotIdentifiedError

pytestmark = pytest.mark.filterwarnings("ignore::latentiv.FailedCheckWarning")
STAGES = pytest.mark.parametrize("stage", ["linear", "auto"])


def weak_study(rng, instruments, f, rows=4_000):
    """A slope of 1 under strong confounding and equal variances, as ivmodels assumes."""
    a, (v, noise) = rng.normal(size=(rows, instruments)), rng.normal(size=(2, rows))
    z = a.sum(1) * np.sqrt(f / rows) + v
    return z, z + 0.8 * v + 0.6 * noise, a


def slope(z, y, a, stage="auto", level=0.95, **more):
    model = LatentIV(encoder="identity", second_stage=stage).fit(z, y, a, **more)
    return model.summary(level).treatments.iloc[0]


@STAGES
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_one_instrument_gives_the_anderson_rubin_set(rng, stage, level):
    z, y, a = weak_study(rng, 1, 16)
    ours = slope(z, y, a, stage, level)
    ivmodels = pytest.importorskip("ivmodels.tests")
    quadric = ivmodels.inverse_anderson_rubin_test(a, z[:, None], y, alpha=1 - level)
    theirs = np.sort(np.roots([quadric.A[0, 0], quadric.b[0], quadric.c]).real)
    assert_allclose([ours.lower, ours.upper], theirs, atol=0.04 * np.ptp(theirs))
    assert ours.estimate - ours.lower > 1.2 * (ours.upper - ours.estimate)
    _, p_value = ivmodels.anderson_rubin_test(a, z[:, None], y, np.zeros(1))
    assert np.log(ours.p_value) == pytest.approx(np.log(p_value), rel=0.1)


@pytest.mark.parametrize(("instruments", "f"), [(4, 8), (30, 3)])
def test_spare_instruments_give_the_conditional_likelihood_ratio_set(rng, instruments, f):
    z, y, a = weak_study(rng, instruments, f)
    ours, classic = slope(z, y, a), slope(z, y, a, "linear")
    test = pytest.importorskip("ivmodels.tests").conditional_likelihood_ratio_test

    def excess(effect):
        return test(a, z[:, None], y, np.array([effect]))[1] - 0.05

    # ivmodels' own inversion fails on the complex eigenvalues of numpy 2.5.
    theirs = [brentq(excess, ours.estimate, ours.estimate + far, xtol=1e-4) for far in (-3, 3)]
    assert_allclose([ours.lower, ours.upper], theirs, atol=0.05 * np.ptp(theirs))
    # 2SLS may lean out of the set, and its interval always reaches it.
    expected = theirs[0], max(theirs[1], classic.estimate)
    assert_allclose([classic.lower, classic.upper], expected, atol=0.05 * np.ptp(theirs))


@STAGES
def test_cards_weak_instrument_is_answered_without_bounds(stage):
    men = card.load()
    controls = men[["exper", "expersq", "black", "smsa", "south", "smsa66"]].assign(
        region=men.filter(like="reg66").idxmax(axis="columns")
    )
    model = LatentIV(second_stage=stage, encoder="auto" if stage == "auto" else "identity")
    model.fit(men["educ"], men["lwage"], men["nearc2"], controls)
    assert model.diagnostics_.loc["relevance", "verdict"] == "fail"
    with pytest.warns(FailedCheckWarning, match="relevance"):
        assert np.ravel(model.effect_interval([12], [13])).tolist() == [-np.inf, np.inf]
    assert np.ravel(model.effect_interval([12], [12])).tolist() == [0, 0]
    assert np.isfinite(model.predict_do_interval([0, 1])).all()


def test_a_hidden_treatment_that_nothing_moves_is_refused(rng):
    a, z = rng.normal(size=(2, 500))
    with pytest.raises(NotIdentifiedError, match="no sign of moving"):
        LatentIV().fit(z[:, None] + rng.normal(size=(500, 6)), z, a)


@pytest.mark.slow
def test_the_set_covers_under_a_weak_instrument_and_unequal_variances(rng):
    covered = []
    for _ in range(200):
        a, v, noise = rng.normal(size=(3, 300))
        v *= 0.5 + np.abs(a)
        z = 0.15 * a + v
        found = slope(z, z + v + 0.2 * noise, a, "linear", level=0.8)
        covered.append(found.lower <= 1 <= found.upper)
    assert 0.75 < np.mean(covered) < 0.92


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["hidden", "curved", "binary"])
def test_many_instruments_do_not_lean_towards_least_squares(rng, kind):
    """At F = 13, a share of 1 / F of the confounding of 1.5 would be a bias of 0.06."""
    errors = []
    for _ in range(16):
        a, (v, noise) = rng.normal(size=(2_000, 150)), rng.normal(size=(2, 2_000))
        z = a.sum(1) * np.sqrt(12 / 2_000) + v
        x, y, ends = z, 1.5 * v + 0.3 * noise, np.array([-0.5, 0.5])
        if kind == "hidden":
            x, ends = z[:, None] + 0.1 * rng.normal(size=(2_000, 5)), np.outer(ends, np.ones(5))
        elif kind == "curved":
            y += 0.5 * z**2
        else:
            y = rng.random(2_000) < expit(4 * y)
        scale = 3 if kind == "binary" else 1  # a probability moves about a third as far
        errors.append(scale * LatentIV(effort="quick").fit(x, y, a).effect(ends[:1], ends[1:])[0])
    assert abs(np.mean(errors)) < 0.035


def hidden_fit(rng, f):
    """Five instruments, and a slope of 1 that six features show."""
    a, v = rng.normal(size=(500, 5)), rng.normal(size=500)
    z = a.sum(1) * np.sqrt((f - 1) / 500) + v
    x = z[:, None] + 0.02 * rng.normal(size=(500, 6))
    y = z + 0.8 * v + 0.6 * rng.normal(size=500)
    return LatentIV(1, effort="quick").fit(x, y, a).model_


def test_a_well_moved_hidden_treatment_pays_nothing_for_the_refusal(rng):
    assert hidden_fit(rng, 30).passing == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_a_barely_moved_hidden_treatment_covers_among_the_samples_that_are_answered():
    covered, ends = [], np.split(np.outer([0.0, 1.0], np.ones(6)), 2)
    for seed in range(250):
        with suppress(NotIdentifiedError):
            effect = hidden_fit(np.random.default_rng(seed), 2).effect(*ends)
            bounds = effect.interval(), replace(effect, passing=1.0).interval()
            covered.append([lower[0] <= 1 <= upper[0] for lower, upper in bounds])
    ours, ignoring_the_refusal = np.mean(covered, 0)
    assert 25 < len(covered) < 100
    assert ours >= 0.9 > ignoring_the_refusal > 0.6
