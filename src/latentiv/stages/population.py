"""The training population in brief: what do-predictions average over."""

import numpy as np

from latentiv.linalg import gram, whitener
from latentiv.records import record
from latentiv.sample import Array, Sample, chunks, some_rows
from latentiv.stages.outcome import OutcomeModel

KEPT_ROWS = 2048


@record("population")
class Population:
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
    ) -> "Population":
        shares = sample.weights / sample.weights.sum()
        mean_design = sum(
            shares[rows] @ outcome.design(z[rows], v[rows], sample.c[rows])
            for rows in chunks(len(z), len(outcome.coef))
        )
        kept = some_rows(len(z), KEPT_ROWS, rng)
        weights = shares[kept] / shares[kept].sum()
        # Matching the full sample's mean and covariance removes most of the subsample's noise.
        few_v, all_covariance = v[kept] - weights @ v[kept], gram(v, v, shares)
        few_v = few_v @ whitener(gram(few_v, few_v, weights)) @ whitener(all_covariance)
        few_c = sample.c[kept] + shares @ sample.c - weights @ sample.c[kept]
        units = len(sample) if sample.clusters is None else len(np.unique(sample.clusters))
        return cls(few_v @ all_covariance, few_c, weights, np.asarray(mean_design), units)
