"""Bayesian model averaging over shapes of f that fit alike inside the data and part outside it."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from latentiv.core.parallel import in_parallel
from latentiv.stages.additive import Regression, Shape
from latentiv.stages.evidence import Posterior

# A prior variance, as a share of the outcome's. Steps can rise as a line does, and then level off.
FAINT_LINE = 0.006
LEVELLING = Shape(("step",), FAINT_LINE)
_RISING = [
    Shape(("step",)),
    Shape(("square",)),
    Shape(("wave",)),
    Shape(("step", "square")),
    Shape(("step", "wave")),
]
_STEP_COST = 2.0  # log prior odds: steps fit anything, so the plainer profiles go first
_WINDOW = 20  # Occam's window (Madigan and Raftery 1994): shapes this much less probable drop out


def probable_shapes(regression: Regression, may_level: bool) -> dict[Shape, Posterior]:
    """The shapes in the window. Each one's log evidence includes its prior."""
    shapes = [LEVELLING, *_RISING] if may_level else _RISING
    found = {
        shape: replace(posterior, log_evidence=posterior.log_evidence - _cost(shape))
        for shape, posterior in zip(shapes, in_parallel(regression.posterior, shapes), strict=True)
    }
    least = max(posterior.log_evidence for posterior in found.values()) - np.log(_WINDOW)
    return {shape: each for shape, each in found.items() if each.log_evidence >= least}


def _cost(shape: Shape) -> float:
    return _STEP_COST if "step" in shape.profiles else 0.0


def averaged(posteriors: Iterable[Posterior], log_evidence: list[float]) -> Posterior:
    """The prior variances are averaged too, so that intervals allow for every shape."""
    weights, each = softmax(log_evidence), list(posteriors)
    coef, variances, noise = (
        weights @ np.array([getattr(posterior, name) for posterior in each])
        for name in ("coef", "variances", "noise")
    )
    return Posterior(coef, variances, float(noise), max(log_evidence))
