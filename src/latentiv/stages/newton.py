"""The one fitting routine for a curved link: Newton's method, run until it has converged."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latentiv.core.sample import Array, Sample, chunks
from latentiv.errors import DivergenceError
from latentiv.linalg import inverse_root
from latentiv.stages.links import Link

_MOST_STEPS = 100  # a group without events takes about twenty
# The last step's length, in standard errors. The error that it leaves is near the square of that.
_TOLERANCE = 0.02


class _State(NamedTuple):
    loss: float
    score: Array
    information: Array
    dispersion: float


def maximise_likelihood(
    design: Callable[[slice], Array], sample: Sample, link: Link, penalty: Array, start: Array
) -> Array:
    """The penalised maximum, for a design that ends in a free intercept; or a `DivergenceError`.

    A step that overshoots is halved, the first one towards the constant model.
    """
    weights = sample.weights / sample.weights.mean()

    def state(coef: Array) -> _State:
        loss, score, information = penalty @ coef**2 / 2, -penalty * coef, np.diag(penalty)
        squares = variance = 0.0
        for block in chunks(len(sample), len(coef)):
            columns, y, w = design(block), sample.y[block], weights[block]
            index = columns @ coef
            residuals, curvature = y - link.mean(index), w * link.derivative(index)
            scaled = columns * np.sqrt(curvature)[:, None]
            loss += w @ link.loss(y, index)
            score, information = score + (w * residuals) @ columns, information + scaled.T @ scaled
            squares, variance = squares + w @ residuals**2, variance + curvature.sum()
        return _State(loss, score, information, min(squares / (variance + 1e-300), 1.0))

    level = link.index(np.average(sample.y, weights=weights))
    coef = np.append(np.zeros(len(start) - 1), level)
    best, step = weights @ link.loss(sample.y, np.full(len(sample), level)), start - coef
    for _ in range(_MOST_STEPS):
        here = state(coef + step)
        if not here.loss <= best + 1e-12 * abs(best):
            step = step / 2
            continue
        coef, best, half = coef + step, here.loss, inverse_root(here.information)
        white = here.score @ half
        step = half @ white
        if white @ white <= _TOLERANCE**2 * max(here.dispersion, _TOLERANCE):
            return coef + step
    raise DivergenceError(
        f"The second stage did not converge in {_MOST_STEPS} steps. Look for extreme values in the "
        'data, or use second_stage="linear".'
    )
