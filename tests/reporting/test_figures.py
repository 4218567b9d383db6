import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.exceptions import NotFittedError

from latentiv import InputError, LatentIV
from latentiv.core import limits
from latentiv.inputs import indicators
from latentiv.reporting import (
    action_curves,
    against_truth,
    plot_actions,
    plot_contrasts,
    plot_dose_response,
    plot_latents,
    plot_sensitivity,
    plot_signature,
    plot_strength,
    plots,
    report_figures,
)
from latentiv.reporting.arms import MOST_CONTRASTS, contrast_table
from latentiv.reporting.curves import MOST_ACTIONS, dose_response
from latentiv.reporting.forest import draw_every_arm
from latentiv.reporting.latents import latent_profiles
from latentiv.reporting.style import ALARM, png
from latentiv.reporting.training import training_sample
from latentiv.simulation import Design, predict_test_rows, score, simulate


def drawn(figure, label):
    (line,) = (line for panel in figure.axes for line in panel.lines if line.get_label() == label)
    return line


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
        "observed mean",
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


def test_images_get_a_picture_of_the_signature_and_the_strongest_actions_a_curve():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(400, MOST_ACTIONS + 2))
    z = a[:, -1] + rng.normal(size=400)
    images = z[:, None, None] * np.eye(6) + 0.1 * rng.normal(size=(400, 6, 6))
    fitted = LatentIV(1, "linear", "linear").fit(images, z + rng.normal(size=400), instruments=a)
    figures = report_figures(fitted)
    assert list(figures) == [
        *(f"action_{i + 1}" for i in range(MOST_ACTIONS)),
        "sensitivity",
        "signature",
    ]
    assert Image.open(io.BytesIO(figures["signature"])).format == "PNG"
    assert f"a{MOST_ACTIONS + 1}" in set(action_curves(fitted)["action"])
    change = plot_signature(fitted).axes[3].images[0].get_array()
    assert np.diag(change).min() > 5 * np.abs(change[~np.eye(6, dtype=bool)]).max()
    strip = plot_latents(fitted).axes[0].images[0].get_array()
    assert strip.shape == (6, 30)
    assert abs(strip[0, 0] - strip[0, 24]) > 0.8 > 0.1 > abs(strip[0, 1] - strip[0, 25])


def test_other_data_and_an_unfitted_model_are_refused(fitted, study):
    with pytest.raises(InputError, match="not the model's training data"):
        plot_actions(fitted, **study | {"y": study["y"] + 1})
    with pytest.raises(NotFittedError):
        plot_latents(LatentIV())


def test_observed_means_are_the_groups_own_where_nothing_else_varies(arms):
    data, fitted = arms
    curves = action_curves(fitted, training_sample(fitted, **data)).set_index("label")
    means = data["y"].groupby(data["instruments"]["arm"]).mean()
    np.testing.assert_allclose(curves["observed"], means[curves.index], atol=1e-6)


def test_observed_means_are_moved_to_the_stated_setting_and_show_a_misfit(study):
    dose, arm = (own for _, own in study["instruments"].items())
    bent = study | {"y": study["y"] + 3 * (dose - 3) ** 2}
    fitted = LatentIV(1, "linear", "linear").fit(**bent)
    curve = action_curves(fitted, training_sample(fitted, **bent)).dropna(subset="value")
    dots = curve.dropna(subset="observed")
    truth = dots["value"] + 3 * (dots["value"] - 3) ** 2 + 2 * (arm.mode()[0] == "plain")
    assert len(dots) == 10
    # A tenth's mean has a standard error of 0.42.
    assert np.abs(dots["observed"] - truth).max() < 1.5 < np.abs(dots["estimate"] - truth).max()
    assert (dots["observed"] - truth).mean() == pytest.approx(0, abs=0.5)


@pytest.mark.parametrize("is_from_0_1_0", [False, True])
def test_dummy_coded_arms_are_compared_at_settings_that_occur(arms, monkeypatch, is_from_0_1_0):
    data, _ = arms
    arm = data["instruments"]["arm"]
    coded = data | {"instruments": pd.get_dummies(arm, dtype=int).iloc[:, :0:-1]}
    with monkeypatch.context() as patch:
        if is_from_0_1_0:  # which took each indicator for an instrument of its own
            patch.setattr(indicators, "exclusive_groups", lambda *_: [])
        fitted = LatentIV(2, "linear").fit(**coded)
    if is_from_0_1_0:
        fitted = LatentIV.from_parts(fitted.options_, fitted.schema_, fitted.model_)
    means = data["y"].groupby(arm).mean()
    table = contrast_table(fitted)
    np.testing.assert_allclose(table["total"], means[table.index] - means["control"], atol=0.15)
    curves = action_curves(fitted, training_sample(fitted, **coded))
    on = curves[curves["label"] != "0"]
    names = on["action" if is_from_0_1_0 else "label"].replace("none", "control")
    np.testing.assert_allclose(on["observed"], means[names], atol=1e-6)
    np.testing.assert_allclose(on["estimate"], means[names], atol=0.15)


def test_a_large_category_is_read_as_release_0_1_0_did(trial, monkeypatch):
    data = trial(limits.DENSE_LEVELS + 1, 1_000)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "DENSE_LEVELS", 1_000)
        parts = LatentIV(2, "linear", "linear").fit(**data)
    fitted = LatentIV.from_parts(parts.options_, parts.schema_, parts.model_)
    curves = action_curves(fitted, training_sample(fitted, **data))
    means = data["y"].groupby(data["instruments"]["arm"]).mean()
    np.testing.assert_allclose(curves["observed"], means[curves["label"]], atol=1e-6)


def test_the_dose_response_is_the_causal_line_beside_the_plain_means(offer, fitted, study):
    data, model = offer
    curve = dose_response(model, training_sample(model, **data))
    assert (curve["value"].min(), curve["value"].max()) == (data["X"].min(), data["X"].max())
    assert slope(curve, "estimate") == pytest.approx(2, abs=0.25)
    assert slope(curve, "naive") == pytest.approx(np.polyfit(data["X"], data["y"], 1)[0], rel=1e-4)
    groups = data["y"].groupby(data["X"])
    dots = drawn(plot_dose_response(model, **data), "observed mean").get_xydata()
    expected = groups.mean()[groups.size() >= 5].reset_index()
    np.testing.assert_allclose(dots[~np.isnan(dots[:, 1])], expected)
    with pytest.raises(InputError, match="hidden"):
        plot_dose_response(fitted, **study)


def test_the_forest_has_each_part_against_the_chosen_reference_and_marks_the_leak(arms):
    _, fitted = arms
    figure, table = plot_contrasts(fitted, "drug 1"), fitted.contrasts("drug 1")
    labels = figure.axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == list(table.index)
    assert [label.get_text() for label in labels if label.get_color() == ALARM] == ["drug 3"]
    np.testing.assert_allclose(drawn(figure, "total").get_xdata(), table["total"])
    np.testing.assert_allclose(drawn(figure, "through the treatment").get_xdata(), table["through"])
    assert drawn(figure, "direct, of a leaky arm").get_xdata() == pytest.approx([3], abs=0.6)
    assert "against drug 1" in figure.get_supxlabel()


@pytest.mark.slow
def test_many_arms_keep_their_leaks_in_a_short_forest_and_all_show_in_a_cloud(trial):
    fitted = LatentIV(2, "linear", "linear").fit(**trial(200, 6_000, leaky=[7, 150]))
    labels = plot_contrasts(fitted).axes[0].get_yticklabels()
    assert len(labels) == MOST_CONTRASTS
    assert {own.get_text() for own in labels if own.get_color() == ALARM} == {"drug 7", "drug 150"}
    cloud = draw_every_arm(contrast_table(fitted), "growth")
    assert [len(drawn(cloud, name).get_xdata()) for name in ("arm", "leaky arm")] == [197, 2]


def test_the_sensitivity_band_meets_zero_at_the_marked_direct_effect(offer):
    _, fitted = offer
    figure = plot_sensitivity(fitted)
    marked = drawn(figure, "interval reaches 0").get_xdata()[0]
    # Under one instrument, that is the lower end of the instrument's own effect.
    assert marked == pytest.approx(fitted.contrasts()["total_lower"].item(), rel=0.01)
    band = figure.axes[0].collections[0].get_paths()[0]
    assert band.contains_point((1.02 * marked, 0)) and not band.contains_point((0.98 * marked, 0))
    with pytest.raises(InputError, match="Did you mean 'offered'"):
        plot_sensitivity(fitted, "offer")


def test_every_saved_panel_has_a_legend_within_its_edges(arms, offer, monkeypatch):
    monkeypatch.setattr(plots, "png", lambda figure: figure)
    names = set()
    for data, fitted in arms, offer:
        for name, figure in report_figures(fitted, training_sample(fitted, **data)).items():
            (legend,), edges = figure.legends, figure.bbox
            box = legend.get_window_extent()
            assert legend.get_texts() and edges.contains(*box.p0) and edges.contains(*box.p1)
            names.add(name)
    assert names == {"action_1", "contrasts", "dose_response_1", "sensitivity", "signature"}


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["linear", "arms"])
def test_the_evaluation_holds_its_whole_band_and_a_legend_for_each_panel(preset, monkeypatch):
    rows, truth = simulate(Design(preset=preset, rows=400, test_rows=50))
    fitted = LatentIV(truth.z.shape[1], "linear", "linear").fit(rows.x, rows.y, rows.a)
    found = predict_test_rows(fitted, truth)
    curve = fitted.estimate_do(truth.sweep.a).assign(truth=truth.sweep.mean, naive=found.sweep)
    curve["upper"] += 20
    scores = score(found, truth)
    monkeypatch.setattr(against_truth, "png", lambda figure: figure)
    (sheet,) = against_truth.draw_evaluation(
        {"model": found, "naive": found}, curve, truth, scores | {"naive": scores}
    ).values()
    low, high = sheet.axes[2].get_ylim()
    assert low < curve["lower"].min() and curve["upper"].max() < high
    assert all(panel.get_legend().get_texts() for panel in sheet.axes)
