import os
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from latentiv import LatentIV

SCRIPT = '<script>document.title="run"</script>'
IMAGE = '"><img src=x onerror="document.title=1">'
FORMULA = r"cost $\frac$ 剂量 " + "very_long_name_" * 6


@pytest.fixture(scope="session")
def study():
    """One latent with an effect of 2, where a naive regression finds more. Names are hostile."""
    rng = np.random.default_rng(0)
    dose, hidden = rng.uniform(1, 5, 1_500), rng.normal(size=1_500)
    arm = rng.choice(["{{ 7 * 7 }}", IMAGE, "plain"], 1_500)
    z = 0.5 * dose + (arm == "plain") + hidden
    features = np.outer(z, [10, -1, 0]) + rng.normal(size=(1_500, 3)) * [0.1, 0.5, 1]
    return {
        "X": pd.DataFrame(features, columns=[SCRIPT + "x", "b", "noise"]),
        "y": pd.Series(2 * z + 3 * hidden + rng.normal(size=1_500), name=SCRIPT),
        "instruments": pd.DataFrame({FORMULA: dose, IMAGE: arm}),
    }


@pytest.fixture(scope="session")
def fitted(study):
    return LatentIV(latent_dim=1, encoder="linear", second_stage="linear").fit(**study)


@pytest.fixture(scope="session")
def trial():
    """Builds a trial: arms shift two latents, of which the one behind `causal_*` raises growth."""

    def build(arms, rows, leaky=(), latents=2):
        rng = np.random.default_rng(1)
        names = np.array(["control", *(f"drug {number}" for number in range(1, arms))])
        arm, hidden = rng.integers(arms, size=rows), rng.normal(size=(rows, latents))
        z = 1.5 * rng.normal(size=(arms, latents))[arm] + hidden
        genes = np.repeat(z, 3, axis=1) + 0.2 * rng.normal(size=(rows, 3 * latents))
        columns = [f"{kind}_{i}" for kind in ("causal", "other")[:latents] for i in range(3)]
        growth = z[:, 0] + hidden[:, 0] + 3 * np.isin(arm, leaky) + 0.3 * rng.normal(size=rows)
        return {
            "X": pd.DataFrame(genes, columns=columns),
            "y": pd.Series(growth, name="growth"),
            "instruments": pd.DataFrame({"arm": names[arm]}),
        }

    return build


@pytest.fixture(scope="session")
def arms(trial):
    """Nine arms, of which `drug 3` acts directly, and their model."""
    data = trial(9, 2_000, leaky=[3])
    return data, LatentIV(2, "linear", "linear").fit(**data)


@pytest.fixture(scope="session")
def offer():
    """A measured dose with an effect of 2 under one instrument, and its model."""
    rng = np.random.default_rng(2)
    offered, hidden = rng.integers(2, size=2_000), rng.normal(size=2_000)
    dose = pd.Series(np.round(5 + 2 * offered + hidden), name="dose")
    data = {
        "X": dose,
        "y": (2 * dose + 3 * hidden + rng.normal(size=2_000)).rename("gain"),
        "instruments": pd.Series(offered, name="offered"),
    }
    return data, LatentIV(encoder="identity", second_stage="linear").fit(**data)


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
