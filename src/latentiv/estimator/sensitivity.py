"""How a direct effect of an instrument would move the treatment's (Conley, Hansen, Rossi 2012).

With the direct effect γ taken off the instrument's effect on the outcome, the linear slope is
estimated again. Its interval is Fieller's, which under one instrument is Anderson and Rubin's.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import fdtri

from latentiv.estimator.actions import named_actions
from latentiv.estimator.fitted import Fitted
from latentiv.inference.actions import quadratic
from latentiv.inference.estimate import check_level

MOST_INSTRUMENTS = 30  # those that carry most of the estimate
FACTOR = "causal factor"
_POINTS, _OVERHANG = 41, 1.25  # the curves run past the direct effect that leaves a slope of zero


@dataclass(frozen=True)
class _Slope:
    """One slope under one instrument's direct effect, of which each unit takes `bias` off it.

    At a slope b, its variance times the squared critical value is `doubt` @ (1, -2 b, b²).
    """

    instrument: str
    treatment: str
    estimate: float
    bias: float
    total: float
    doubt: np.ndarray

    def at(self, direct: np.ndarray) -> pd.DataFrame:
        estimate, (constant, linear, square) = self.estimate - self.bias * direct, self.doubt
        lower, upper = np.full((2, len(direct)), [[-np.inf], [np.inf]])
        if square < 1:
            centre = (estimate - linear) / (1 - square)
            half = np.sqrt(np.maximum(centre**2 - (estimate**2 - constant) / (1 - square), 0))
            lower, upper = centre - half, centre + half
        names = {"instrument": self.instrument, "treatment": self.treatment, "direct": direct}
        return pd.DataFrame(names | {"estimate": estimate, "lower": lower, "upper": upper})

    @property
    def overturning(self) -> float:
        beyond = max(abs(self.estimate) - np.sqrt(self.doubt[0]), 0) * (self.doubt[2] < 1)
        return float(np.sign(self.estimate) * beyond / self.bias)


def overturning(fitted: Fitted, level: float) -> pd.DataFrame:
    slopes = list(_slopes(fitted, level))
    table = pd.concat(slope.at(np.zeros(1)) for slope in slopes).drop(columns="direct")
    table["overturning_effect"] = [slope.overturning for slope in slopes]
    table["overturning_share"] = table["overturning_effect"] / [slope.total for slope in slopes]
    return table.set_index("instrument")


def curves(fitted: Fitted, level: float) -> pd.DataFrame:
    steps = np.linspace(1 - _OVERHANG, _OVERHANG, _POINTS)
    each = (slope.at(steps * slope.estimate / slope.bias) for slope in _slopes(fitted, level))
    return pd.concat(each, ignore_index=True)


def _slopes(fitted: Fitted, level: float) -> Iterator[_Slope]:
    check_level(level)
    named = named_actions(fitted)
    form, dim = named.actions.form, named.actions.latents
    line = named.actions.line(form.effects[:, 0], np.ones(len(form.effects), bool))
    if fitted.keeps_features:
        names, moves, duals = fitted.latent_names, np.eye(dim), np.eye(dim)
    else:  # one sd of the combination of latents that raises the outcome
        axes = fitted.model.components.axes
        along = np.linalg.solve(axes, line.slopes)
        along /= np.linalg.norm(along) + 1e-300
        names, moves, duals = (FACTOR,), np.linalg.solve(axes.T, along)[None], (axes @ along)[None]
    chosen = 1 if fitted.keeps_features else dim  # Scheffé's allows for choosing a direction
    critical = chosen * fdtri(chosen, np.median(form.freedom), level)
    totals = form.effects[:, 0] - _category_means(form.effects[:, 0], named.actions.category)
    labels = named.labels
    for name, move, dual in zip(names, moves, duals, strict=True):
        weights, estimate = (move @ line.influence[:dim])[None], float(move @ line.slopes)
        along = np.append(0.0, dual)
        at_zero = line.error + estimate * along
        pairs = (at_zero, at_zero), (at_zero, along), (along, along)
        doubt = critical * np.hstack(
            [quadratic(weights, form.covariance(*p), weights) for p in pairs]
        )
        moved = form.effects[:, 1:] @ dual
        carried = np.abs(weights[0] * (moved - _category_means(moved, named.actions.category)))
        for row in np.sort(np.argsort(-carried, kind="stable")[:MOST_INSTRUMENTS]):
            if weights[0, row]:
                bias, total = weights[0, row] * named.spans[row], totals[row] / named.spans[row]
                yield _Slope(labels[row], name, estimate, bias, total, doubt)


def _category_means(values: np.ndarray, category: np.ndarray) -> np.ndarray:
    """For a level, the mean of its category's other levels; zero for a number."""
    groups = pd.Series(values).groupby(category)
    others = (groups.transform("sum") - values) / (groups.transform("size") - 1).clip(1)
    return np.where(category < 0, 0.0, others)
