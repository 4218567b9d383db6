import io

import numpy as np
import pytest
from PIL import Image
from sklearn.exceptions import NotFittedError

from latentiv import InputError, LatentIV
from latentiv.reporting import (
    action_curves,
    plot_actions,
    plot_latents,
    plot_strength,
    report_figures,
)
from latentiv.reporting.curves import MOST_ACTIONS, latent_profiles, training_sample
from latentiv.reporting.style import png


def slope(curve, column):
    return np.polyfit(curve["value"], curve[column], 1)[0]


def test_curves_are_the_models_predictions_beside_least_squares(fitted, study):
    curves = action_curves(fitted, training_sample(fitted, **study))
    dose, arm = study["instruments"].columns
    curve = curves[curves["action"] == dose]
    actions = fitted.schema_.instruments.typical(len(curve))
    actions[dose] = curve["value"].to_numpy()
    ends = ["estimate", "lower", "upper"]
    np.testing.assert_allclose(curve[ends], fitted.estimate_do(actions)[ends])
    assert curve["value"].min() == 0 and curve["value"].max() > 6
    assert set(curves.loc[curves["action"] == arm, "label"]) == set(study["instruments"][arm])

    naive_per_latent = np.polyfit(fitted.transform(study["X"])["z0"], study["y"], 1)[0]
    ratio = slope(curve, "naive") / slope(curve, "estimate")
    assert ratio == pytest.approx(naive_per_latent / fitted.coef_[0], rel=1e-6)
    assert slope(curve, "estimate") == pytest.approx(1, abs=0.2)


def test_the_action_figure_shades_the_training_range_and_keeps_names_as_text(fitted, study):
    figure = plot_actions(fitted, **study)
    dose_panel, arm_panel = figure.axes
    shade, dose = dose_panel.patches[0], study["instruments"].iloc[:, 0]
    assert (shade.get_x(), shade.get_width()) == pytest.approx((dose.min(), np.ptp(dose)))
    assert [line.get_label() for line in dose_panel.lines] == [
        "causal estimate",
        "naive regression",
    ]
    assert len(arm_panel.get_xticks()) == 3
    assert dose_panel.get_xlabel().startswith(r"cost $\frac$")
    assert png(figure).startswith(b"\x89PNG")
    assert len(plot_actions(fitted).axes[0].lines) == 1


def test_a_latent_is_described_by_the_features_that_follow_it(fitted, study):
    profile = latent_profiles(fitted)["z0"]
    assert list(profile.index) == list(study["X"].columns)
    assert profile["change"].iloc[0] / profile["change"].iloc[1] == pytest.approx(-10, rel=0.1)
    bars = plot_latents(fitted).axes[0].patches
    assert [bar.get_width() for bar in bars] == list(profile["in_sd"])


def test_strength_is_the_first_stages_r_squared(fitted):
    moved = 0.25 * 16 / 12 + 2 / 9
    (bar,) = plot_strength(fitted).axes[0].patches
    assert bar.get_height() == pytest.approx(moved / (moved + 1), abs=0.05)


def test_images_get_a_strip_per_latent_and_the_strongest_actions_a_curve():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(400, MOST_ACTIONS + 2))
    z = a[:, -1] + rng.normal(size=400)
    images = z[:, None, None] * np.eye(6) + 0.1 * rng.normal(size=(400, 6, 6))
    fitted = LatentIV(1, "linear", "linear").fit(images, z + rng.normal(size=400), instruments=a)
    figures = report_figures(fitted)
    assert list(figures) == [*(f"action_{i + 1}" for i in range(MOST_ACTIONS)), "latent_1"]
    assert Image.open(io.BytesIO(figures["latent_1"])).format == "PNG"
    assert f"a{MOST_ACTIONS + 1}" in set(action_curves(fitted)["action"])
    strip = plot_latents(fitted).axes[0].images[0].get_array()
    assert strip.shape == (6, 30)
    assert abs(strip[0, 0] - strip[0, 24]) > 0.8 > 0.1 > abs(strip[0, 1] - strip[0, 25])


def test_other_data_and_an_unfitted_model_are_refused(fitted, study):
    with pytest.raises(InputError, match="not the model's training data"):
        plot_actions(fitted, **study | {"y": study["y"] + 1})
    with pytest.raises(NotFittedError):
        plot_latents(LatentIV())
