"""Binary and count outcomes, and that their fits converge or say so."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

from latentiv import DivergenceError, LatentIV
from latentiv.core.sample import Sample
from latentiv.stages import newton
from latentiv.stages.links import LOG, LOGIT


def sample_of(y):
    nothing = np.zeros((len(y), 0))
    return Sample(nothing, y * 1.0, nothing, nothing, np.ones(len(y)))


@pytest.mark.parametrize(
    ("link", "family"), [(LOGIT, sm.families.Binomial()), (LOG, sm.families.Poisson())]
)
def test_newtons_method_finds_statsmodels_maximum_from_far_off(rng, link, family):
    design = np.c_[rng.normal(size=(2_000, 2)), np.ones(2_000)]
    mean = link.mean(design @ [1.5, -1, -5])
    y = rng.poisson(mean) if link is LOG else rng.binomial(1, mean)
    start, free = np.array([-30.0, 20, 9]), np.zeros(3)
    found = newton.maximise_likelihood(design.__getitem__, sample_of(y), link, free, start)
    assert_allclose(found, sm.GLM(y, design, family).fit().params, atol=1e-4)


def test_a_fit_that_has_not_converged_raises(rng, monkeypatch):
    monkeypatch.setattr(newton, "_MOST_STEPS", 1)
    a, v = rng.normal(size=(2, 2_000))
    with pytest.raises(DivergenceError, match="did not converge"):
        LatentIV().fit(a + v, rng.random(2_000) < expit(2 * a + 3 * v - 6), a)


@pytest.mark.parametrize("intercept", [-6.0, -4.0, 5.0])
def test_rare_and_nearly_certain_outcomes_keep_their_rates(rng, intercept):
    arm, v = rng.integers(2, size=6_000), rng.normal(size=6_000)
    y = rng.random(6_000) < expit(intercept + 0.7 * (arm + v) + v)
    model = LatentIV().fit(arm + v, y, arm)
    assert_allclose(model.predict_do([0, 1]), np.bincount(arm, y) / np.bincount(arm), atol=1e-6)
    lower, upper = model.predict_interval([0.5], level=0.999)
    assert lower < expit(intercept + 0.35 + v).mean() < upper < lower + 0.06


@pytest.mark.parametrize("stage", ["additive_mlp", "naive"])
def test_the_papers_stages_predict_the_outcomes_mean(rng, stage):
    a, v = rng.normal(size=(2, 1_000))
    y = rng.random(1_000) < expit(a + v - 4)
    model = LatentIV(encoder="identity", second_stage={"name": stage, "epochs": 2}).fit(a + v, y, a)
    assert model.predict_do(a, a + v).mean() == pytest.approx(y.mean(), rel=1e-6)


def test_overdispersed_counts_get_their_log_linear_means(rng):
    a, v = rng.normal(size=(2, 8_000))
    y = rng.poisson(np.exp(0.7 * (a + v) + 0.5 * v - 1.5) * rng.gamma(2, 0.5, 8_000))
    model, at = LatentIV().fit(a + v, y, a), np.array([-2.0, 0, 1])
    assert_allclose(model.predict(at), np.exp(0.7 * at - 1.5 + 0.5**2 / 2), rtol=0.15)
    assert_allclose(model.predict_do(at), np.exp(0.7 * at - 1.5 + 1.2**2 / 2), rtol=0.15)
    assert model.predict_do(a).mean() == pytest.approx(y.mean(), rel=1e-3)
    assert (model.predict_do_interval([-9.0])[0] > 0).all()


def test_counts_that_follow_a_line_keep_it(rng):
    a, v = rng.normal(size=(2, 3_000))
    model = LatentIV().fit(a + v, rng.poisson(30 + 4 * (a + v) + v), a)
    assert np.diff(model.predict([-4.0, 0, 4])) == pytest.approx([16, 16], rel=0.1)


def test_a_curved_effect_on_counts_is_not_taken_for_a_product(rng):
    a, v = rng.normal(size=(2, 4_000))
    model = LatentIV().fit(a + v, rng.poisson(30 + 2 * (a + v + 2) ** 2 + 6 * v), a)
    assert_allclose(model.predict([-3.0, 0, 3]), [32, 38, 80], rtol=0.05)


def test_counts_under_a_binary_treatment_are_never_negative(rng):
    offer, (c, u) = rng.integers(2, size=3_000), rng.normal(size=(2, 3_000))
    took = offer * (u > 0)
    model = LatentIV().fit(took, rng.poisson(np.exp(took + 1.5 * c - 2)), offer, c)
    assert model.estimate_do(offer, controls=c)["lower"].min() == 0


def test_a_subsample_keeps_the_outcomes_kind():
    counts = sample_of(np.array([0, 1, 1, 0, 2]))
    assert counts.kind == counts.take(slice(4)).kind == "count"
