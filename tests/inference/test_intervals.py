"""Intervals of the default estimator. `benchmarks/intervals.py` measures them on more worlds."""

import numpy as np
import pytest
from linearmodels.datasets import card, mroz
from scipy.stats import linregress

from latentiv import LatentIV
from latentiv.inference.estimate import Estimate
from latentiv.simulation import Design, simulate


def width(bounds):
    return np.asarray(bounds[1] - bounds[0])


@pytest.mark.parametrize("high", [1.0, np.inf])
def test_an_interval_holds_its_estimate_next_to_a_limit(high):
    value = np.array([0, 1e-17, 1e-13, 0.5, 1 - 1e-14, 1])
    lower, upper = Estimate(value, np.full(6, 1e-17), (0.0, high), curved_scale=True).interval()
    assert ((lower >= 0) & (lower <= value) & (value <= upper) & (upper <= high)).all()


@pytest.mark.slow
def test_an_observed_treatments_intervals_have_their_nominal_coverage(rng):
    covered = []
    for _ in range(150):
        a, v = rng.uniform(-2, 2, 400), rng.normal(size=400)
        y = 2 * (a + v) - 1.5 * v + rng.normal(size=400)
        model = LatentIV(encoder="identity", effort="quick").fit(a + v, y, instruments=a)
        lower, upper = model.predict_do_interval([1.0], level=0.8)
        covered.append(lower[0] < 2 < upper[0])
    assert 0.73 < np.mean(covered) < 0.87


def test_intervals_widen_as_an_action_leaves_the_data():
    observed, _ = simulate(Design(preset="confounded", rows=2_000))
    model = LatentIV(effort="quick").fit(observed.x, observed.y, instruments=observed.a)
    widths = width(model.predict_do_interval(np.outer([0, 2, 5, 20], [1, 1, 1])))
    assert (np.diff(widths) > 0).all() and widths[-1] > 10 * widths[0]


def test_a_direction_that_is_hardly_moved_gets_an_unbounded_interval(rng):
    a, v = rng.normal(size=(2, 2_000, 2))
    z = a * [1, 0.01] + v
    y = z.sum(1) - v.sum(1) + 0.3 * rng.normal(size=2_000)
    model = LatentIV(encoder="identity").fit(z, y, instruments=a)
    assert width(model.effect_interval([[0, 0]], [[0, 1]])) == np.inf
    assert width(model.predict_do_interval([[1, 1]])) < 0.2


@pytest.mark.parametrize(
    "table, instruments, controls",
    [
        (card, ["nearc4"], ["exper", "expersq", "black", "smsa", "south"]),
        (mroz, ["motheduc", "fatheduc"], ["exper", "expersq"]),
    ],
)
def test_the_return_to_schooling_agrees_with_two_stage_least_squares(table, instruments, controls):
    rows = table.load().dropna(subset="lwage")
    inputs = rows["educ"], rows["lwage"], rows[instruments], rows[controls]
    classic = LatentIV(encoder="identity", second_stage="linear").fit(*inputs)
    ours = LatentIV().fit(*inputs).summary().treatments.loc["educ"]
    assert ours["estimate"] == pytest.approx(classic.coef_[0], abs=classic.stderr_[0])
    assert ours["stderr"] == pytest.approx(classic.stderr_[0], rel=0.25)


@pytest.mark.slow
def test_learned_latents_intervals_cover_without_being_vast():
    covered, widths = [], []
    for seed, preset in enumerate(["confounded", "growing", "nuisance", "wild_cells"] * 4):
        observed, truth = simulate(Design(preset=preset, rows=3_000, shifts=()), seed)
        model = LatentIV().fit(observed.x, observed.y, instruments=observed.a)
        answers = model.estimate(truth.test.x), model.estimate_do(truth.unseen.a)
        for answer, true in zip(answers, (truth.test.effect, truth.unseen.mean), strict=True):
            covered.append(((answer["lower"] < true) & (true < answer["upper"])).mean())
            error = np.sqrt(((answer["estimate"] - true) ** 2).mean())
            widths.append((answer["upper"] - answer["estimate"]).median() / error)
    assert np.reshape(covered, (-1, 2)).mean(0).min() > 0.9
    assert 1.5 < np.median(widths) < 2.6


def test_noisy_features_do_not_widen_a_straight_effect_of_an_action(rng):
    a, v = rng.normal(size=(2, 1_500))
    x = 0.5 * (a + v)[:, None] + rng.normal(size=(1_500, 5))
    y = a - 0.5 * v + 0.5 * rng.normal(size=1_500)
    ours = LatentIV(effort="quick").fit(x, y, instruments=a).summary().actions.iloc[0]
    plain = linregress(a, y)
    assert ours["estimate"] == pytest.approx(plain.slope, abs=plain.stderr)
    assert 0.9 < ours["stderr"] / plain.stderr < 1.6
