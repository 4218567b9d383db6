"""`make viz` and `make mlflow`, in a copy of the checkout and in headless Chromium."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

pytest.importorskip("kedro_viz")
pytestmark = pytest.mark.slow

MAKEFILE = Path(__file__).parents[2] / "Makefile"
SMALL = "simulation: {preset: linear, test_rows: 200}\nmodel: {encoder: linear, latent_dim: 2}"


@pytest.fixture(scope="module")
def project(tmp_path_factory, copy_checkout):
    folder = copy_checkout(tmp_path_factory.mktemp("pages"))
    (folder / "conf/local/parameters.yml").write_text(SMALL)
    return folder


@pytest.fixture(scope="module")
def kedro_run(project, script):
    def run(*arguments):
        command = [script("kedro"), "run", *arguments]
        return subprocess.run(command, cwd=project, capture_output=True).returncode

    assert run("--params", "simulation.rows=321,simulation.seed=7") == 0
    return run


@pytest.fixture
def serve(project, kedro_run, start, free_port):
    def make(target):
        settings = f"BIN={Path(sys.executable).parent}", "INSTALLED=", f"ARGS=--port {free_port}"
        server = start(
            *("make", "-f", MAKEFILE, target, *settings), cwd=project, stdout=subprocess.DEVNULL
        )
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", free_port)) == 0:
                    return f"http://127.0.0.1:{free_port}"
            time.sleep(0.25)
        pytest.fail(f"make {target} ended")

    return make


@pytest.fixture
def page(free_port):
    """A tab, with its cache, that must ask for nothing but the test's server."""
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if program is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=offline)
        tab, asked = browser.new_page(viewport={"width": 2200, "height": 1200}), []
        tab.on("request", lambda request: asked.append(request.url))
        tab.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        yield tab
    own = f"http://127.0.0.1:{free_port}/", "data:", "blob:"
    assert [url for url in asked if not url.startswith(own)] == []


def details(page, pipeline="__default__"):
    """What the side panel is given for each node, by name, through the browser's cache."""
    fetch = "path => fetch(path).then(reply => reply.json())"
    nodes = page.evaluate(fetch, f"/api/pipelines/{pipeline}")["nodes"]
    return {node["name"]: page.evaluate(fetch, f"/api/nodes/{node['id']}") for node in nodes}


def test_mlflow_leads_with_the_key_results_and_shows_tables(serve, page):
    page.goto(f"{serve('mlflow')}/#/experiments/1/runs")
    page.get_by_role("button", name="Views").click()
    page.get_by_text("Key results").click()
    expect(page.locator(".ag-header")).to_contain_text("accuracy/effect_error")
    page.get_by_text("linear, 321 rows, seed 7").click()
    metrics = page.locator("a[href$='model-metrics']:not([role=tab])")
    expect(metrics.first).to_have_text("accuracy/latent_r2")
    page.goto(f"{page.url}/artifacts/tables/contrasts.json")
    expect(page.get_by_role("columnheader", name="total_lower")).to_be_visible()


def test_kedro_viz_shows_each_run_with_its_own_parameters_and_course(
    project, kedro_run, serve, page, trial_file
):
    page.add_init_script("localStorage.setItem('KedroViz', '{\"showFeatureHints\": false}')")
    address = serve("viz")
    page.goto(address)
    expect(page.locator(".pipeline-layer-name").nth(5)).to_have_text("6 evaluation")
    shown = details(page)
    assert shown["simulate"]["parameters"]["simulation"]["rows"] == 321
    assert json.loads(shown["sample"]["preview"])["x"].startswith("(321, 10)")
    unseen = {name for name, found in shown.items() if "type" in found and "preview" not in found}
    assert unseen == {"report"}
    kinds = [shown[name]["preview_type"] for name in ("figures", "contrasts", "encoder")]
    assert kinds == ["ImagePreview", "TablePreview", "JSONPreview"]
    page.get_by_label("View your workflow").click()
    expect(page.get_by_text("Run execution completed successfully")).to_be_visible()

    # A user's table, whose fit fails: nothing of the simulation may stand beside it.
    table = {"path": str(trial_file), "instruments": ["a"], "features": "x*", "outcome": "y"}
    (settings := project / "conf/local/parameters_table.yml").write_text(
        json.dumps({"table": table})
    )
    assert kedro_run("--pipelines", "analysis", "--params", "tracking.enabled=false") == 1
    settings.unlink()
    page.reload()
    expect(page.get_by_text("Run execution failed")).to_be_visible()
    shown = details(page, "simulation") | details(page)
    assert shown["read_table"]["parameters"]["table"]["instruments"] == ["a"]
    assert {name for name in shown if "preview" in shown[name]} == {"sample", "schema", "source"}
    nodes = requests.get(f"{address}/api/run-status").json()["nodes"].values()
    (error,) = (node["error"] for node in nodes if node["status"] == "failed")
    assert "2 latents need at least 2" in error["message"]
    assert requests.get(address, headers={"Host": "example.invalid"}).status_code == 400
