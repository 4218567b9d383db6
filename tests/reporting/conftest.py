import numpy as np
import pandas as pd
import pytest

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
