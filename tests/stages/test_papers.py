import numpy as np
import pytest

from latentiv import LatentIV
from latentiv.simulation import Design, predict_test_rows, score, simulate

STAGES = ["additive_mlp", "2sls", "plugin_2sls", "naive"]


def fit(stage, z, y, a, epochs=15, batch_size=128, **roles):
    method = {"name": stage, "epochs": epochs, "learning_rate": 3e-3, "batch_size": batch_size}
    return LatentIV(encoder="identity", second_stage=method).fit(z, y, instruments=a, **roles)


def confounded(effect, rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    a, v = rng.uniform(-3, 3, (rows, 1)), rng.normal(size=(rows, 1))
    return a + v, (effect(a + v) + v)[:, 0] + 0.1 * rng.normal(size=rows), a


def test_2sls_recovers_a_curved_effect_that_the_plug_in_smooths():
    # Averaging cos(z) over a standard normal V shrinks it by exp(-1/2).
    data, grid = confounded(lambda z: 2 * np.cos(z)), np.linspace(-2.5, 2.5, 50)

    def amplitude(stage):
        return np.polyfit(np.cos(grid), fit(stage, *data, epochs=40).predict(grid[:, None]), 1)[0]

    assert amplitude("plugin_2sls") == pytest.approx(2 * np.exp(-0.5), abs=0.15)
    assert amplitude("2sls") == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize("stage", STAGES)
def test_a_linear_effect_comes_out_as_the_closed_form_says(stage):
    # Least squares adds Cov(Z, V) / Var(Z) = 1/4 to the slope.
    expected = 1.25 if stage == "naive" else 1.0
    a, v, control = np.random.default_rng(1).normal(size=(3, 4000, 1))
    z = np.sqrt(3) * a + v
    # Large batches, so that the noise of the last steps stays well inside the tolerance.
    model = fit(stage, z, (z + v + 0.5 * control)[:, 0], a, 30, batch_size=500, controls=control)
    points = z - v if stage == "plugin_2sls" else z  # the plug-in sees only fitted values
    assert np.polyfit(points[:, 0], model.predict(points), 1)[0] == pytest.approx(expected, abs=0.1)
    low, high = (model.predict_do([[0.0]], controls=[[value]])[0] for value in (-1.0, 1.0))
    assert (high - low) / 2 == pytest.approx(0.5, abs=0.08)


def test_weights_decide_which_rows_count():
    z, y, a = confounded(lambda z: z)
    flipped = np.arange(len(y)) % 2 == 1
    weights = np.where(flipped, 1.0, 3.0)
    model = fit("additive_mlp", z, np.where(flipped, -y, y), a, sample_weight=weights)
    assert np.polyfit(z[:, 0], model.predict(z), 1)[0] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("stage", STAGES)
def test_a_binary_outcome_gets_probabilities(stage):
    z, y, a = confounded(lambda z: z, rows=1000)
    low, high = fit(stage, z, (y > 0).astype(float), a).predict([[-50.0], [50.0]])
    assert 0 < low < 0.2 < 0.8 < high < 1


def test_2sls_is_less_sure_than_a_regression_when_the_instrument_is_weak():
    rng = np.random.default_rng(0)
    a, v = rng.normal(size=(2, 2000, 1))
    z = 0.3 * a + v
    y = (z + v)[:, 0] + rng.normal(size=2000)
    naive, iv = (
        np.ptp(fit(stage, z, y, a, epochs=5).effect_interval([[-1.0]], [[1.0]]))
        for stage in ("naive", "2sls")
    )
    assert iv > 2 * naive


def test_the_control_function_beats_the_naive_regression_on_learned_latents():
    observed, truth = simulate(Design(preset="confounded", rows=3000, shifts=()))

    def error(stage):
        model = LatentIV(2, {"name": "infonce", "epochs": 25}, {"name": stage, "epochs": 25})
        model.fit(observed.x, observed.y, instruments=observed.a)
        return score(predict_test_rows(model, truth), truth)["effect_error"]

    assert error("additive_mlp") < error("naive") / 3
