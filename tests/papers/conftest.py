import numpy as np
import pytest

from latentiv.sample import Sample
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
