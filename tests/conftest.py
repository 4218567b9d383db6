import signal
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from latentiv import LatentIV

# A background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass(frozen=True)
class Study:
    """Two confounded latents seen through five features, with y = 2 z0 - z1 + noise."""

    X: pd.DataFrame
    y: pd.Series
    A: pd.DataFrame
    z: np.ndarray

    def take(self, rows):
        return Study(self.X.iloc[rows], self.y.iloc[rows], self.A.iloc[rows], self.z[rows])

    def but(self, **changes):
        return replace(self, **changes)

    def fit(self, model, **inputs):
        return model.fit(self.X, self.y, instruments=self.A, **inputs)


def draw(rows=400, seed=0):
    """Under do(A), the outcome's mean is 2 dose - heat + 0.5 light."""
    rng = np.random.default_rng(seed)
    index = pd.Index([f"row{number}" for number in range(rows)], name="id")
    a = rng.uniform(-2, 2, (rows, 3))
    v = rng.normal(size=(rows, 2))
    z = a @ [[1, 0], [0, 1], [0.5, 0.5]] + v
    mixing = [[1, 0, 1, -1, 0.5], [0, 1, 1, 0.5, -2]]
    x = z @ mixing + 0.02 * rng.normal(size=(rows, 5))
    y = z @ [2, -1] - 1.5 * v[:, 0] + 0.3 * rng.normal(size=rows)
    return Study(
        pd.DataFrame(x, index, ["ph", "salt", "sugar", "acid", "fat"]),
        pd.Series(y, index, name="growth"),
        pd.DataFrame(a, index, ["dose", "heat", "light"]),
        z,
    )


@pytest.fixture(name="draw", scope="session")
def draw_fixture():
    return draw


@pytest.fixture
def study():
    return draw()


@pytest.fixture(scope="session")
def linear():
    """Makes the quickest model, with any further settings."""
    return partial(LatentIV, latent_dim=2, encoder="linear", second_stage="linear")


@pytest.fixture(params=["linear", pytest.param("auto", marks=pytest.mark.slow)])
def make(request, linear):
    """Like `linear`, for behaviour that the default methods must show as well."""
    return partial(linear, encoder=request.param, second_stage=request.param, effort="quick")


@pytest.fixture(scope="session")
def fitted(linear):
    return draw().fit(linear())
