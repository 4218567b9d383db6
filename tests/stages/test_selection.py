"""The search for terms: what it finds, what it leaves, and the curves that it draws on."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from latentiv.core.sample import Context, Sample
from latentiv.linalg import residualise
from latentiv.stages.first_stage import expanded
from latentiv.stages.selection.choices import assignment_terms, exogenous_terms
from latentiv.stages.splines import LEVELS, Spline, freedom
from latentiv.stages.terms import Points


def rows_of(rng, rows=3_000, instruments=2, controls=3):
    a, c = rng.normal(size=(rows, instruments)), rng.normal(size=(rows, controls))
    return Sample(a[:, :0], np.zeros(rows), a, c, np.ones(rows))


def found(target, sample):
    return {term.name for term in exogenous_terms(target[:, None], sample, Context(), ())}


@pytest.mark.parametrize("level", [*LEVELS][:-1])
def test_each_level_holds_the_one_before(rng, level):
    x = rng.gamma(2.0, size=(2_000, 1))
    coarse, fine = (Spline.of(x, 0, k)(x) for k in (level, level + 1))
    assert coarse.shape[1] == freedom(level)
    assert np.abs(residualise(coarse, np.hstack([x, fine]), np.ones(2_000))).max() < 1e-6


def test_a_parabola_goes_on_along_its_outer_chords():
    x = np.linspace(0, 2, 50)[:, None]
    spline = Spline.of(x, 0, 1)
    coef = np.linalg.lstsq(np.c_[spline(x), x, np.ones(50)], x[:, 0] ** 2)[0]
    new = np.array([[-1.0], [1.5], [5.0]])
    assert_allclose(
        np.c_[spline(new), new, np.ones(3)] @ coef, [-0.5, 2.25, 4 + 3.5 * 3], atol=1e-9
    )


def test_the_true_terms_are_found_among_fifty_controls(rng):
    sample = rows_of(rng, controls=50)
    a, c = sample.a.T, sample.c.T
    target = 0.3 * c[4] * c[31] + 0.5 * np.abs(c[9]) + 0.3 * a[1] * c[20] + rng.normal(size=3_000)
    assert found(target, sample) == {"c4 × c31", "curve(c9)", "a1 × c20"}


def test_the_data_choose_a_curves_resolution(rng):
    sample = replace(rows_of(rng), c=rng.uniform(0, 1, (3_000, 1)))
    season = np.sin(2 * np.pi * 6 * sample.c[:, 0])
    terms = exogenous_terms(
        season[:, None] + 0.2 * rng.normal(size=(3_000, 1)), sample, Context(), ()
    )
    assert residualise(season, expanded(sample, terms).c, sample.weights).std() < 0.03


@pytest.mark.parametrize("noise", ["equal", "unequal", "clustered"])
def test_noise_seldom_gets_a_term(noise):
    false = 0
    for rng in np.random.default_rng(1).spawn(100):
        sample, target = rows_of(rng, 600), rng.normal(size=600)
        if noise == "unequal":
            target *= np.exp(0.7 * sample.a[:, 0])
        if noise == "clustered":
            site = np.arange(600) % 12
            target += rng.normal(size=12)[site]
            sample = replace(
                sample, a=0.3 * sample.a + rng.normal(size=(12, 2))[site], clusters=site
            )
        false += bool(found(target, sample))
    assert false <= 12  # the three orders of terms have 2% each


def test_a_term_averages_over_the_controls_exactly(rng):
    sample = replace(rows_of(rng), weights=rng.uniform(0.5, 2, 3_000))
    target = sample.a[:, 0] * sample.c[:, 1] ** 2 + rng.normal(size=3_000)
    terms = exogenous_terms(target[:, None], sample, Context(), ())
    assert "a0 × curve(c1)" in {term.name for term in terms}
    action = np.full_like(sample.a, 1.5)
    for term in terms:
        mean = np.average(term(Points(sample.c, action)), 0, sample.weights)
        assert_allclose(term(Points(sample.c[:1], action[:1], averaged=True))[0], mean, atol=1e-9)


def test_an_instrument_that_is_a_curve_of_a_control_is_not_swallowed(rng):
    sample = rows_of(rng, instruments=1, controls=1)
    noisy = replace(sample, a=sample.c**2 + sample.a)
    assert [term.name for term in assignment_terms(noisy, Context())] == ["curve(c0)"]
    assert assignment_terms(replace(sample, a=sample.c**2), Context()) == ()
