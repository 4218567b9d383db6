import numpy as np
import pytest

from latentiv.core.sample import Sample
from latentiv.simulation import Design, simulate


@pytest.fixture
def world():
    """Makes the sample and the truth of a design."""

    def make(seed=0, **settings):
        observed, truth = simulate(Design(**{"test_rows": 500, "shifts": ()} | settings), seed)
        rows = len(observed.y)
        a = (observed.a - observed.a.mean(0)) / observed.a.std(0)
        return Sample(observed.x, observed.y, a, np.zeros((rows, 0)), np.ones(rows)), truth

    return make


@pytest.fixture(scope="session")
def as_sample():
    def build(x, a, y=None, c=None):
        rows = len(x)
        c = np.zeros((rows, 0)) if c is None else c - c.mean(0)
        y = np.arange(rows, dtype=float) if y is None else y
        return Sample(x, y, (a - a.mean(0)) / a.std(0), c, np.ones(rows))

    return build
