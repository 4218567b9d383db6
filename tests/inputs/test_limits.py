"""Past a stated limit, a refusal comes before the memory is taken."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from latentiv import InputError, LatentIV


def huge(*shape):
    """Takes no memory until someone converts it."""
    return np.broadcast_to(np.uint8(1), shape)


def categories(rows, columns, levels):
    return pd.DataFrame({f"g{j}": pd.Categorical(np.arange(rows) % levels) for j in range(columns)})


@pytest.mark.parametrize(
    ("X", "instruments", "message"),
    [
        (huge(50_000_001, 2), None, "rows; the limit is 50,000,000"),
        (huge(30, 1_000_001), None, "columns; the limit is 1,000,000"),
        (huge(5_000_000, 1_000), None, "cells; the limit is 4,000,000,000"),
        (huge(100, 4_000, 4_000), None, "pixels along one side; the limit is 1,024"),
        (huge(100, 100, 128, 128), None, "channels; the limit is 64"),
        (huge(50_000, 2), categories(50_000, 1, 25_000), "levels; the limit is 20,000"),
        (huge(20_000, 2), categories(20_000, 40, 40), "small category; the limit is 1,500"),
        (huge(300_000, 2), categories(300_000, 18, 40), "the limit is 200,000,000"),
        (np.full((30, 2), 1e200), None, "the limit is 1e\\+100"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_oversized_input_is_refused_in_little_memory(X, instruments, message):
    y = np.arange(min(X.shape[0], 300_000), dtype=float)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            LatentIV().fit(X, y, instruments=np.sin(y) if instruments is None else instruments)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("units", "subject"), [((1e-200, 1), "Column 1 of X"), ((1, 1e-200), "The outcome 'y'")]
)
def test_a_range_whose_square_vanishes_is_refused(rng, units, subject):
    a, v = rng.normal(size=(2, 300))
    with pytest.raises(InputError, match=f"{subject} varies by only"):
        LatentIV().fit((a + v) * units[0], (a - v) * units[1], instruments=a)


def test_a_sparse_matrix_is_not_filled_in_past_the_limit():
    y = np.arange(100_000.0)
    with pytest.raises(InputError, match="counting the zeros"):
        LatentIV(encoder="infonce").fit(sparse.csr_array((100_000, 100_000)), y, np.sin(y))


@pytest.mark.slow
def test_a_million_rows_need_at_most_twice_the_input_and_a_gigabyte():
    script = """
import resource
import numpy as np
from latentiv import LatentIV

rng = np.random.default_rng(0)
a = rng.normal(size=(1_000_000, 3))
z = a[:, :2] + rng.normal(size=(1_000_000, 2))
x = z @ rng.normal(size=(2, 100))
for block in np.array_split(x, 100):
    block[:] = np.tanh(block / 3) + 0.1 * rng.random(block.shape)
model = LatentIV().fit(x, z[:, 0] + rng.normal(size=len(z)), instruments=a)
model.estimate(x)
model.estimate_do(a[:10_000])
print(x.nbytes, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    result = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    size, peak = map(int, result.stdout.split())
    assert size < peak < 2 * size + 1e9
