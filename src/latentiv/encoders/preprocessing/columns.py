"""Puts each feature on a common scale, and pulls in long tails.

A monotone map of a column leaves X a function of Z, so it changes nothing in the model.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array
from latentiv.records import record

_LEVELS = np.array([0.01, 0.025, 0.05, 0.1, 0.17, 0.25, 0.37, 0.5])
_LEVELS = np.concatenate([_LEVELS, 1 - _LEVELS[-2::-1]])
_LOW, _QUARTILE, _MEDIAN = 1, 5, 7  # positions in `_LEVELS`
_NORMAL = ndtri(_LEVELS)
# One minus the squared correlation with normal quantiles; a t with 3 degrees of freedom is at it.
_TOLERATED_MISFIT = 0.03


@record("columns")
class Columns:
    """Standardises by quantiles, which a few outliers don't move. Missing values stay missing.

    The columns listed in `warped` then pass through asinh((u - shift) / width), which is a
    logarithm for skewed ones and a symmetric one for heavy tails, and are standardised again.
    `continuous` excludes columns that mostly hold one value, where a far cell is no error.
    """

    scaler: Scaler
    continuous: Array
    warped: Array
    shift: Array
    width: Array
    rescaler: Scaler

    def __call__(self, x: Array) -> Array:
        scaled = (x.reshape(len(x), len(self.continuous)) - self.scaler.mean) / self.scaler.scale
        pulled_in = np.arcsinh((scaled[:, self.warped] - self.shift) / self.width)
        scaled[:, self.warped] = (pulled_in - self.rescaler.mean) / self.rescaler.scale
        return scaled


class Scalings(NamedTuple):
    plain: Columns
    warped: Columns  # where columns are far from normal


def fit_columns(x: Array) -> Scalings:
    x = x.reshape(len(x), -1)
    positions = _LEVELS[:, None] * np.maximum((~np.isnan(x)).sum(0) - 1, 0)
    quantiles = np.take_along_axis(np.sort(x, 0), positions.round().astype(int), 0).astype(float)
    quantiles = np.nan_to_num(quantiles)
    scaler = _from_quantiles(quantiles, Scaler.fit(x).scale)
    continuous = quantiles[-1 - _QUARTILE] > quantiles[_QUARTILE]
    nothing = np.zeros(0)
    plain = Columns(
        scaler, continuous, nothing.astype(int), nothing, nothing, Scaler(nothing, nothing)
    )

    quantiles = (quantiles - scaler.mean) / scaler.scale
    misfit = _misfit(quantiles)
    far = np.flatnonzero((misfit > _TOLERATED_MISFIT) & (np.ptp(quantiles, axis=0) > 0))
    quantiles = quantiles[:, far]
    best = misfit[far] / 2  # a warp must at least halve the misfit
    shift, width = np.zeros((2, len(far)))
    for candidate_shift, candidate_width in _candidates(quantiles):
        error = _misfit(np.arcsinh((quantiles - candidate_shift) / candidate_width))
        better = error < best
        best, shift, width = np.where(
            better, (error, candidate_shift, candidate_width), (best, shift, width)
        )
    kept = width > 0
    pulled_in = np.arcsinh((quantiles[:, kept] - shift[kept]) / width[kept])
    rescaler = _from_quantiles(pulled_in, np.ones(kept.sum()))
    warped = replace(plain, warped=far[kept], shift=shift[kept], width=width[kept])
    return Scalings(plain, replace(warped, rescaler=rescaler))


def _from_quantiles(quantiles: Array, fallback: Array) -> Scaler:
    spread = (quantiles[-1 - _LOW] - quantiles[_LOW]) / (2 * _NORMAL[-1 - _LOW])
    return Scaler(quantiles[_MEDIAN], np.where(spread > 0, spread, fallback))


def _misfit(quantiles: Array) -> Array:
    centred = quantiles - quantiles.mean(0)
    return 1 - (_NORMAL @ centred) ** 2 / (_NORMAL @ _NORMAL * (centred**2).sum(0) + 1e-300)


def _candidates(quantiles: Array) -> list[tuple[Array, Array]]:
    """Shifts from beyond one end of the column to beyond the other, each with several widths."""
    low, high = quantiles[0], quantiles[-1]
    reach = np.maximum(np.minimum(-low, high), 0.02)
    beyond = [fraction * reach for fraction in (0.03, 0.1, 0.2, 0.4, 0.8)]
    logs = [(end, margin / 4) for margin in beyond for end in (low - margin, high + margin)]
    inside = [
        (shift, fraction * reach)
        for shift in quantiles[[0, 2, 4, 5, 6, 7, 8, 9, 10, 12, 14]]
        for fraction in (0.03, 0.08, 0.16, 0.3, 0.5)
    ]
    return logs + inside
