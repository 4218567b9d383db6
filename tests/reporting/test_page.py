"""The report in headless Chromium."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from latentiv import LatentIV
from latentiv.reporting import render_report, report_figures, write_report
from latentiv.reporting.curves import training_sample


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if program is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    with browser.new_page() as tab:
        yield tab


@pytest.fixture(scope="module")
def report(fitted, study, tmp_path_factory):
    return write_report(fitted, tmp_path_factory.mktemp("out") / "report.html", **study).as_uri()


def test_the_report_is_complete_with_its_verdict_first_and_loads_nothing(page, report, fitted):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(report)
    assert [url for url in requests if not url.startswith("data:")] == [report]
    assert not complaints
    sections = page.eval_on_selector_all("section", "all => all.map(one => one.id)")
    assert sections == ["verdict", "checks", "actions", "treatment", "strength", "repeat"]
    assert fitted.checks_.headline in page.inner_text("#verdict")
    assert page.locator(".badge").all_text_contents() == list(fitted.diagnostics_["verdict"])
    drawn = page.eval_on_selector_all("img", "all => all.map(one => one.naturalWidth > 0)")
    assert drawn == [True, True]
    assert f"{fitted.summary().actions['estimate'].iloc[0]:#.3g}" in page.inner_text("#actions")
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
    assert page.locator("img").first.bounding_box()["width"] > 290


def test_a_failed_check_leads_the_page(page, study, tmp_path):
    direct = study | {"y": study["y"] + 2 * study["instruments"].iloc[:, 0]}
    fitted = LatentIV(1, "linear", "linear").fit(**direct)
    page.goto(write_report(fitted, tmp_path / "report.html", **direct).as_uri())
    assert "exclusion" in page.inner_text("#verdict.fail .headline")


def test_a_simulation_adds_its_scores_and_a_model_without_checks_says_so(page, fitted, study):
    unchecked = LatentIV.from_parts(fitted.options_, fitted.schema_, fitted.model_)
    figures = report_figures(fitted)
    scores = {"model": {"latent_r2": 0.987}, "naive": {}}
    page.set_content(
        render_report(
            unchecked,
            training_sample(fitted, **study),
            provenance={},
            figures=figures,
            evaluation=(scores, {"truth": figures["action_1"]}),
        )
    )
    assert "were not checked" in page.inner_text("#verdict")
    assert "0.987" in page.inner_text("#evaluation")
