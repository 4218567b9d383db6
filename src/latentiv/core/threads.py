"""Keeps linear algebra on small samples to one thread.

NumPy and SciPy each bring a pool of threads that spin between products. On small matrices the pools
only get in each other's way, and in that of the thread that trains.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps

from latentiv.core.parallel import ONE_BLAS_THREAD
from latentiv.core.sample import Sample

_SMALL_ROWS, _SMALL_CELLS = 50_000, 5_000_000
_NARROW = 8  # columns, whose products wait for the memory at any length


def sparing_threads[**P, T](stage: Callable[P, T]) -> Callable[P, T]:
    """Decorates a stage that has a `Sample` among its arguments."""

    @wraps(stage)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        sample = next(given for given in (*args, *kwargs.values()) if isinstance(given, Sample))
        cells = len(sample) * sample.features + sample.c.size
        small = len(sample) <= _SMALL_ROWS and cells <= _SMALL_CELLS
        small |= sample.features + sample.exogenous_width <= _NARROW
        with ONE_BLAS_THREAD if small else nullcontext():
            return stage(*args, **kwargs)

    return run
