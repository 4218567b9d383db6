"""The training rows in brief: what predictions average over."""

from dataclasses import replace

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, chunks, some_rows
from latentiv.linalg import gram, root, whitener
from latentiv.records import record
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.terms import Rows, design_of

KEPT_ROWS = 2048  # once their moments are matched, more rows change no average noticeably
_ROWS_PER_COLUMN = 8  # with fewer, matching a covariance would distort the rows
_INSIDE = 0.95  # the share of the control variables that count as their range


@record("reference_sample")
class ReferenceSample:
    """Control variables and controls of a few rows, and the mean row of the outcome's design.

    `weights` add up to one. `units` counts the independent units: clusters, or else rows.
    Fewer rows keep the means and V's covariance, or `jointly` that of V and the controls, which
    products with the controls need.
    """

    v: Array
    c: Array
    weights: Array
    mean_design: Array
    units: int
    jointly: bool = False

    @classmethod
    def of(
        cls, outcome: OutcomeModel, rows: Rows, rng: np.random.Generator, jointly: bool
    ) -> "ReferenceSample":
        sample = rows.sample
        weights = sample.weights / sample.weights.sum()
        mean_design = sum(
            weights[block] @ design_of(outcome.terms, rows.points(block))
            for block in chunks(len(rows), len(outcome.coef))
        )
        every = cls(rows.v, sample.c, weights, np.asarray(mean_design), sample.units, jointly)
        return every._matched(some_rows(len(rows), KEPT_ROWS, rng))

    def thinned(self, count: int) -> "ReferenceSample":
        if len(self.v) <= count:
            return self
        return self._matched(np.linspace(0, len(self.v) - 1, count).astype(int))

    def axes(self, shifts: Array) -> Array:
        """Two points on each principal axis of the rows' `shifts`, with their covariance."""
        half = root(gram(shifts, shifts, self.weights)).T * np.sqrt(shifts.shape[1])
        return np.vstack([half, -half])

    def beyond(self, v: Array, grad_v: Array) -> Array:
        """How much a function with this gradient changes between the rows' range and `v`."""
        white = whitener(gram(self.v, self.v, self.weights))
        edge = np.quantile(np.linalg.norm(self.v @ white, axis=1), _INSIDE)
        distance = np.maximum(np.linalg.norm(v @ white, axis=1), edge)
        return np.asarray((v * grad_v).sum(1) * (1 - edge / (distance + 1e-300)))

    def _matched(self, kept: Array | slice) -> "ReferenceSample":
        """Some rows, moved to match the moments of all, which removes most of their noise."""
        weights, dim = self.weights[kept] / self.weights[kept].sum(), self.v.shape[1]
        every = np.hstack([self.v, self.c])
        mean, few = self.weights @ every, every[kept] - weights @ every[kept]
        jointly = self.jointly and _ROWS_PER_COLUMN * every.shape[1] <= len(few)
        matched = slice(None if jointly else dim)
        scale = Scaler.fit(every[:, matched]).scale if jointly else 1.0
        centred, scaled = (every - mean)[:, matched] / scale, few[:, matched] / scale
        covariance = gram(centred, centred, self.weights)
        to_all = whitener(gram(scaled, scaled, weights)) @ whitener(covariance) @ covariance
        few[:, matched] = scaled @ to_all * scale
        return replace(self, v=few[:, :dim], c=few[:, dim:] + mean[dim:], weights=weights)
