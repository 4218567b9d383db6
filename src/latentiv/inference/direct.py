"""At actions that were tried, E[Y | do(a)] is a plain regression, whatever the model says.

So what the model leaves of Y is regressed on terms of A and C, and added back. The sum is right if
either the model or that regression is, and it needs only randomisation where the terms are as many
as the actions. Away from the actions that were tried, the addition fades and the model is left.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from latentiv.core.sample import Array, Sample
from latentiv.core.support import ActionSupport
from latentiv.inference.variance import Linearised
from latentiv.linalg import regress
from latentiv.records import record
from latentiv.stages.covariance import Covariance
from latentiv.stages.sandwich import pseudo_events, regression_stage, sandwich
from latentiv.stages.splines import Spline
from latentiv.stages.terms import CONTROLS, INSTRUMENTS, INTERCEPT, Points, Term, design_of

# In sds of the actions. A fresh action from the training law seldom lies farther outside the old.
_FADE = 0.5
# Of the change across a gap: a 95% interval in its middle then reaches past both ends' values.
_BETWEEN_NODES = 0.75


class Prediction(NamedTuple):
    """The model's answers under some actions, and their derivative in the link's index."""

    answer: Linearised
    gain: Array


@record("direct_regression")
class DirectRegression:
    """The addition is the terms' columns times `coef`, on the scale of the link's index.

    Its standard errors count `inflation` times. `absorbed` regresses the model's gradient on the
    terms: that much of the model's error the addition undoes.
    """

    chosen: tuple[Term, ...]
    coef: Array
    covariance: Covariance
    absorbed: Array
    support: ActionSupport
    inflation: float = 1.0

    @classmethod
    def fit(
        cls, sample: Sample, chosen: tuple[Term, ...], model: Prediction, support: ActionSupport
    ) -> DirectRegression:
        """Without `absorbed`, which `absorbing` finds on fewer rows."""
        sd = np.sqrt(model.gain[:, 0] + 1e-12)
        scale = np.sqrt(sample.weights / sample.weights.mean()) / sd
        design = _design(chosen, Points(sample.c, sample.a)) * (scale * sd**2)[:, None]
        stage, left = regression_stage(design), (sample.y - model.answer.value) * scale
        coef = stage.bread @ (left @ design)
        residuals = left - design @ coef
        unseen = pseudo_events(sample, sample.y - residuals / scale, scale)
        covariance = sandwich([stage], residuals[:, None], sample, unseen)
        return cls(chosen, coef, covariance, np.zeros((len(coef), 0)), support)

    def absorbing(self, sample: Sample, model: Prediction) -> DirectRegression:
        design, gain = _design(self.chosen, Points(sample.c, sample.a)), model.gain + 1e-300
        absorbed = regress(design, model.answer.gradient / gain, sample.weights * gain[:, 0])
        return replace(self, absorbed=absorbed)

    def between_nodes(self, a: Array, value: Callable[[Array], Array]) -> Array:
        """The error of running straight between the few values at which an instrument was tried."""
        bases = (f.basis for term in self.chosen for f in term.factors if f.source == "a")
        nodes = {b.column: b.nodes for b in bases if isinstance(b, Spline) and b.nodes is not None}
        errors = np.zeros((len(a), len(nodes)))
        for position, (column, values) in enumerate(nodes.items()):
            above = np.searchsorted(values, a[:, column]).clip(1, len(values) - 1)
            left, right = a.copy(), a.copy()
            left[:, column], right[:, column] = values[above - 1], values[above]
            along = ((a - left)[:, column] / (right - left)[:, column]).clip(0, 1)
            bridge = np.sqrt(along * (1 - along))
            errors[:, position] = _BETWEEN_NODES * bridge * (value(right) - value(left))
        return errors

    def correct(self, model: Prediction, points: Points, distance: Array) -> Linearised:
        """The model's answers at these actions, which lie `distance` sds outside those tried."""
        answer, trust = model.answer, np.exp(-((distance[:, None] / _FADE) ** 2))
        design = _design(self.chosen, points) * model.gain
        value = answer.value + trust[:, 0] * (design @ self.coef)
        if not answer.gradient.shape[1]:
            return Linearised.exact(value)
        # The model's noise is part of the regression's, so between the two their sum must not dip.
        own = self.inflation * np.sqrt(trust * (2 - trust)) * design
        gradient = answer.gradient - trust * (design @ self.absorbed)
        return Linearised(value, gradient, (1 - trust) * answer.shared, direct=own)


def _design(chosen: tuple[Term, ...], points: Points) -> Array:
    return design_of([INSTRUMENTS, CONTROLS, *chosen, INTERCEPT], points)
