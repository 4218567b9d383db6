import numpy as np
import pytest

from latentiv.sample import Sample


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def as_sample():
    def build(x, a, y=None, c=None):
        rows = len(x)
        c = np.zeros((rows, 0)) if c is None else c - c.mean(0)
        y = np.arange(rows, dtype=float) if y is None else y
        return Sample(x, y, (a - a.mean(0)) / a.std(0), c, np.ones(rows))

    return build
