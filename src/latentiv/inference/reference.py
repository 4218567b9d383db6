"""The training population in brief: what do-predictions average over."""

import numpy as np

from latentiv.core.sample import Array, Sample, chunks, some_rows
from latentiv.linalg import gram, whitener
from latentiv.records import record
from latentiv.stages.outcome import OutcomeModel

KEPT_ROWS = 2048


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
        shares = sample.weights / sample.weights.sum()
        mean_design = sum(
            shares[rows] @ outcome.design(z[rows], v[rows], sample.c[rows])
            for rows in chunks(len(z), len(outcome.coef))
        )
        units = len(sample) if sample.clusters is None else len(np.unique(sample.clusters))
        kept = some_rows(len(z), KEPT_ROWS, rng)
        return _matched(v, sample.c, shares, kept, np.asarray(mean_design), units)

    def thinned(self, count: int) -> "ReferenceSample":
        """Fewer people with the same means, and the same covariance of V."""
        if len(self.v) <= count:
            return self
        kept = np.linspace(0, len(self.v) - 1, count).astype(int)
        return _matched(self.v, self.c, self.weights, kept, self.mean_design, self.units)

    def axes(self, shifts: Array) -> Array:
        """Two points on each principal axis of the people's `shifts`, with their covariance."""
        values, directions = np.linalg.eigh(gram(shifts, shifts, self.weights))
        half = (directions * np.sqrt(np.maximum(values, 0) * len(values))).T
        return np.vstack([half, -half])

    def beyond(self, v: Array, slope: Array) -> Array:
        """How much a function with this slope changes between the people's range and `v`."""
        white = whitener(gram(self.v, self.v, self.weights))
        edge = np.quantile(np.linalg.norm(self.v @ white, axis=1), 0.95)
        distance = np.maximum(np.linalg.norm(v @ white, axis=1), edge)
        return np.asarray((v * slope).sum(1) * (1 - edge / (distance + 1e-300)))


def _matched(
    v: Array, c: Array, shares: Array, kept: Array | slice, mean_design: Array, units: int
) -> ReferenceSample:
    """Matching all rows' means and covariance removes most of a subsample's noise."""
    weights = shares[kept] / shares[kept].sum()
    few_v, covariance = v[kept] - weights @ v[kept], gram(v, v, shares)
    few_v = few_v @ whitener(gram(few_v, few_v, weights)) @ (whitener(covariance) @ covariance)
    return ReferenceSample(
        few_v, c[kept] + shares @ c - weights @ c[kept], weights, mean_design, units
    )
