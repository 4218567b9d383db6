from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from latentiv.simulation import Design, World, latent_r2, predict_test_rows, score, simulate


def test_latent_r2_is_scikit_learns_and_ignores_affine_maps():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(300, 3)) * [1, 10, 100]
    estimate = np.tanh(z / z.std(0)) @ rng.normal(size=(3, 2))
    expected = LinearRegression().fit(estimate, z).score(estimate, z)
    assert latent_r2(estimate, z) == pytest.approx(expected)
    assert latent_r2(1e3 * estimate[:, ::-1] + 7, z) == pytest.approx(expected)


def test_a_model_that_is_off_by_a_constant_scores_its_square():
    design = Design(preset="linear", rows=50, test_rows=100)
    (observed, truth), world = simulate(design), World(design)
    unmixing = np.linalg.lstsq(observed.x, truth.z)[0]
    model = SimpleNamespace(
        transform=lambda x: x @ unmixing,
        predict=lambda x: world.effect(x @ unmixing) + 1,
        predict_do=lambda a: world.mean_under_do(a) - 2,
    )
    scores, variance = score(predict_test_rows(model, truth), truth), truth.test.effect.var()
    assert scores.pop("latent_r2") == pytest.approx(1)
    assert scores.pop("do_error") == pytest.approx(4 / variance)
    assert scores.pop("tried_error") == pytest.approx(4 / variance)
    assert scores.pop("contrast_error") == pytest.approx(0)
    assert len(scores) == 2 + len(design.shifts)
    assert list(scores.values()) == pytest.approx([1 / variance] * len(scores))
