"""The training rows in brief: what predictions average over."""

import numpy as np

from latentiv.core.sample import Array, Sample, chunks, some_rows
from latentiv.linalg import gram, whitener
from latentiv.records import record
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.terms import Points, design_of

KEPT_ROWS = 2048  # once their moments are matched, more rows change no average noticeably
_INSIDE = 0.95  # the share of the control variables that count as their range


@record("reference_sample")
class ReferenceSample:
    """Control variables and controls of a few rows, and the mean row of the outcome's design.

    `weights` add up to one. `units` counts the independent units: clusters, or else rows.
    """

    v: Array
    c: Array
    weights: Array
    mean_design: Array
    units: int

    @classmethod
    def of(
        cls, outcome: OutcomeModel, z: Array, v: Array, sample: Sample, rng: np.random.Generator
    ) -> "ReferenceSample":
        weights = sample.weights / sample.weights.sum()
        mean_design = sum(
            weights[rows] @ design_of(outcome.terms, Points(sample.c[rows], z=z[rows], v=v[rows]))
            for rows in chunks(len(z), len(outcome.coef))
        )
        units = len(sample) if sample.clusters is None else len(np.unique(sample.clusters))
        every = cls(v, sample.c, weights, np.asarray(mean_design), units)
        return every._matched(some_rows(len(z), KEPT_ROWS, rng))

    def thinned(self, count: int) -> "ReferenceSample":
        if len(self.v) <= count:
            return self
        return self._matched(np.linspace(0, len(self.v) - 1, count).astype(int))

    def axes(self, shifts: Array) -> Array:
        """Two points on each principal axis of the rows' `shifts`, with their covariance."""
        values, directions = np.linalg.eigh(gram(shifts, shifts, self.weights))
        half = (directions * np.sqrt(np.maximum(values, 0) * len(values))).T
        return np.vstack([half, -half])

    def beyond(self, v: Array, grad_v: Array) -> Array:
        """How much a function with this gradient changes between the rows' range and `v`."""
        white = whitener(gram(self.v, self.v, self.weights))
        edge = np.quantile(np.linalg.norm(self.v @ white, axis=1), _INSIDE)
        distance = np.maximum(np.linalg.norm(v @ white, axis=1), edge)
        return np.asarray((v * grad_v).sum(1) * (1 - edge / (distance + 1e-300)))

    def _matched(self, kept: Array | slice) -> "ReferenceSample":
        """Some rows, with the means of all and V's covariance, and so with little noise."""
        weights = self.weights[kept] / self.weights[kept].sum()
        covariance = gram(self.v, self.v, self.weights)
        v = self.v[kept] - weights @ self.v[kept]
        v = v @ whitener(gram(v, v, weights)) @ (whitener(covariance) @ covariance)
        c = self.c[kept] + self.weights @ self.c - weights @ self.c[kept]
        return ReferenceSample(v, c, weights, self.mean_design, self.units)
