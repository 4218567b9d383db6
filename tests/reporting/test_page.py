"""The report in headless Chromium."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from latentiv import InputError, LatentIV
from latentiv.estimator.best_action import Goal
from latentiv.reporting import render_report, write_report
from latentiv.reporting.style import PANEL_INCHES, Plot, png
from latentiv.reporting.training import training_sample

STORED = Path(__file__).parents[1] / "storage/format_1"
SECTIONS = ["answer", "trust", "carrier", "decision", "repeat"]


@pytest.fixture(scope="module")
def report(fitted, study, tmp_path_factory):
    return write_report(fitted, tmp_path_factory.mktemp("out") / "report.html", **study).as_uri()


@pytest.fixture
def show(page):
    """Opens a report, by default without the figures, which take most of its time."""

    def open_report(data, model, **choices):
        choices = {"provenance": {}, "figures": {}} | choices
        page.set_content(render_report(model, training_sample(model, **data), **choices))

    return open_report


def numbers(text):
    return [float(found.replace("−", "-")) for found in re.findall(r"−?\d+\.\d+", text)]


def test_the_report_follows_the_readers_questions_and_loads_nothing(page, report, fitted):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(report)
    assert [url for url in requests if not url.startswith("data:")] == [report]
    assert not complaints
    assert page.eval_on_selector_all("section", "all => all.map(one => one.id)") == SECTIONS
    assert fitted.checks_.headline in page.inner_text("#verdict.pass")
    assert page.locator(".badge").all_text_contents() == list(fitted.diagnostics_["verdict"])
    drawn = page.eval_on_selector_all("img", "all => all.map(one => one.naturalWidth > 0)")
    assert drawn == [True] * 5  # the forest, two actions, the sensitivity and the signature
    assert "2 of 3 features are called" in page.inner_text("#carrier")
    assert "z0" not in page.inner_text("main")
    assert "best_action" in page.inner_text("#decision")
    for fact in ("random_state=0", "Data fingerprint", f"numpy {np.__version__}"):
        assert fact in page.inner_text("#repeat")


def test_names_and_values_stay_text(page, report, study):
    page.goto(report)
    assert page.title() == f"Causal effects on {study['y'].name}"
    assert page.locator("script, [onerror]").count() == 0
    text = page.inner_text("main")
    for name in [*study["X"], *study["instruments"], *study["instruments"].iloc[:, 1].unique()]:
        assert name in text


def test_nothing_overflows_on_a_phone(page, report):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(report)
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert all(image.bounding_box()["width"] > 290 for image in page.locator("img").all())


def test_each_panel_states_the_setting_of_the_other_instruments(page, report, study):
    page.goto(report)
    dose, arm = (own for _, own in study["instruments"].items())
    along_dose, along_arm = page.locator("#actions figcaption").all_inner_texts()
    assert f"{arm.name} = {arm.mode()[0]}" in along_dose
    assert f"{dose.name} = {dose.mean():#.3g}" in along_arm


def test_a_chosen_headline_is_the_difference_of_two_arms_and_a_leak_stands_out(page, show, arms):
    data, _ = arms
    show(*arms, reference="drug 1", headline="drug 2")
    groups = data["y"].groupby(data["instruments"]["arm"])
    change = groups.mean()["drug 2"] - groups.mean()["drug 1"]
    margin = 1.96 * np.hypot(*groups.sem()[["drug 1", "drug 2"]])
    lead = page.inner_text("#headline .lead")
    assert "Setting arm to drug 2 rather than drug 1" in lead
    assert numbers(lead) == pytest.approx([change, change - margin, change + margin], abs=0.02)
    assert "picked" not in page.inner_text("#headline")
    assert page.locator("#contrasts tr.leaky bdi").all_inner_texts() == ["drug 3"]
    assert "drug 3" in page.inner_text("#verdict:not(.pass)")
    with pytest.raises(InputError, match="Unknown headline 'drug 1'"):
        show(*arms, reference="drug 1", headline="drug 1")


def test_a_headline_that_the_data_picked_says_so_and_has_a_wider_interval(page, show, arms):
    show(*arms)
    assert "picked after seeing the data, as the clearest of 8" in page.inner_text("#headline")
    total, lower, upper = numbers(page.inner_text("#headline .lead"))
    table = arms[1].contrasts()
    own = table.iloc[(table["total"] - total).abs().argmin()]
    widening = (upper - lower) / (own["total_upper"] - own["total_lower"])
    assert widening == pytest.approx(norm.isf(0.025 / 8) / norm.isf(0.025), rel=0.04)


def test_a_failed_check_leads_the_verdict(page, show, study):
    direct = study | {"y": study["y"] + 2 * study["instruments"].iloc[:, 0]}
    show(direct, LatentIV(1, "linear", "linear").fit(**direct))
    assert "exclusion" in page.inner_text("#verdict.fail .headline")


def test_without_spare_instruments_the_verdict_is_not_green(page, show, trial):
    data = trial(2, 1_000, latents=1)
    model = LatentIV(1, "linear", "linear").fit(**data)
    assert model.checks_.verdict == "pass"
    show(data, model)
    assert "Full mediation is assumed" in page.inner_text("#headline")
    assert "untested assumption" in page.inner_text("#verdict.warn .headline")
    assert "may be bystanders" in page.inner_text("#carrier")


def test_an_observed_treatment_leads_and_stands_beside_least_squares(page, show, offer):
    data, _ = offer
    show(*offer, figures=None)
    wald = np.cov(data["y"], data["instruments"])[0, 1] / data["X"].cov(data["instruments"])
    assert numbers(page.inner_text("#headline .lead"))[0] == pytest.approx(wald, abs=0.01)
    assert page.locator("#dose-response img").count() == 1
    plain = page.locator("#comparison tr", has_text="Least squares").inner_text()
    assert numbers(plain)[0] == pytest.approx(np.polyfit(data["X"], data["y"], 1)[0], abs=0.01)


def test_the_best_arm_is_given_in_both_directions_or_for_the_callers_goal(page, show, arms):
    data, model = arms
    show(*arms)
    highest, lowest = page.locator(".decision").all_inner_texts()
    best, worst = (model.best_action(maximize=up).action["arm"] for up in (True, False))
    assert f"highest growth, set arm = {best}." in highest
    assert f"lowest growth, set arm = {worst}." in lowest
    goal = Goal(maximize=False, bounds={"arm": ["drug 2"]})
    show(data, model, best=model.best_action(**dict(goal)), goal=goal)
    assert "lowest growth, set arm = drug 2." in page.inner_text(".decision")
    assert "arm: drug 2" in page.inner_text("#decision dl")


@pytest.mark.slow
def test_a_naive_fit_claims_no_allowance_for_hidden_causes(page, show, offer):
    data, _ = offer
    stage = {"name": "naive", "epochs": 2}
    show(data, LatentIV(encoder="identity", second_stage=stage).fit(**data), figures=None)
    assert page.title() == "Associations with gain"
    assert "does not allow for hidden causes" in page.inner_text("#verdict.warn")
    assert "estimates allow for hidden causes" not in page.inner_text("main")
    settings = page.inner_text("#repeat")
    assert "second_stage=naive (" in settings and "epochs: 2" in settings and "{" not in settings


def test_a_simulation_explains_its_scores_and_stacks_its_panels_on_a_phone(page, show, offer):
    sheet = png(Plot(figsize=np.multiply(PANEL_INCHES, 2)))
    scores = {"model": {"latent_r2": 0.987}, "naive": {}}
    page.set_viewport_size({"width": 340, "height": 700})
    world = {"simulation": '{"rows": 20, "shifts": [1, 2]}'}
    show(*offer, evaluation=(scores, {"evaluation": sheet}), provenance=world)
    assert re.search(r"variance that was recovered\s+0.987", page.inner_text("#evaluation"))
    widths = [image.bounding_box()["width"] for image in page.locator("#evaluation img").all()]
    assert len(widths) == 4 and min(widths) > 290
    assert "rows: 20; shifts: 1, 2" in page.inner_text("#repeat")


def test_a_model_of_release_0_1_0_gets_a_report(page, show):
    table, y = runpy.run_path(str(STORED / "create.py"))["trial"](1_500)
    data = {"X": table.filter(regex="^x"), "y": y, "controls": table[["age"]]}
    data["instruments"] = table[["dose", "heat", "arm"]]
    show(data, LatentIV.load(STORED / "models/default"), figures=None, reference="b", headline="a")
    assert "Setting arm to a rather than b" in page.inner_text("#headline")
    assert numbers(page.inner_text("#headline .lead"))[0] == pytest.approx(-0.9, abs=0.3)
    assert "Fit it again" in page.inner_text("#carrier")
    assert page.locator("#carrier img").count() == 1


def test_a_model_without_checks_says_so(page, show, fitted, study):
    show(study, LatentIV.from_parts(fitted.options_, fitted.schema_, fitted.model_))
    assert "were not checked" in page.inner_text("#verdict.na")


def test_of_several_outcomes_the_first_or_the_chosen_one_is_reported(page, show, offer):
    data = offer[0] | {"y": pd.DataFrame({"gain": offer[0]["y"], "loss": -offer[0]["y"]})}
    model = LatentIV(encoder="identity", second_stage="linear").fit(**data)
    show(data, model)
    (first, *_), others = numbers(page.inner_text("#headline")), page.inner_text("#repeat")
    assert "loss" in others
    show(data, model.for_outcome("loss"))
    assert numbers(page.inner_text("#headline"))[0] == -first
