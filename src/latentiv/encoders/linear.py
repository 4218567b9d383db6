"""Canonical correlation analysis: the linear directions of X that the instruments move most."""

from dataclasses import dataclass, replace

import numpy as np

from latentiv.core.identification import check_relevance
from latentiv.core.sample import Array, Context, Sample
from latentiv.encoders.base import Latents, Representation
from latentiv.encoders.canonical import Canonical, orientation
from latentiv.encoders.dimension import relevant_r_squared
from latentiv.encoders.error import latent_error
from latentiv.encoders.preprocessing.columns import Columns, fit_columns
from latentiv.encoders.preprocessing.reduction import (
    LEADING,
    ReducedEncoder,
    Reduction,
    fitted_rows,
    reduce_features,
    without_batches,
)
from latentiv.errors import NotIdentifiedError
from latentiv.linalg import canonical, gram, regress, residualise
from latentiv.records import record


@record("linear_encoder")
class LinearEncoder(ReducedEncoder):
    """`directions` is (members, reduced features, latents)."""

    reduction: Reduction
    directions: Array

    def from_reduced(self, reduced: Array, c: Array) -> Array:
        return reduced @ self.directions


@dataclass(frozen=True)
class LinearStart:
    """A cross-fitted linear solution. `sample` holds the reduced features, `z` held-out latents."""

    reduction: Reduction
    sample: Sample
    folds: Array
    canonical: Canonical
    z: Array
    shares: Array  # of `relevant_r_squared`; empty if the dimension was given

    @property
    def latent_dim(self) -> int:
        return self.z.shape[1]

    def representation(self) -> Representation:
        signs = orientation(self.sample.a, self.z, self.sample.weights)
        z, encoder = (
            self.z * signs,
            LinearEncoder(self.reduction, self.canonical.directions * signs),
        )
        error = latent_error(encoder.from_reduced, self.sample, self.reduction.factors)
        return Representation(encoder, Latents(z, np.ones(len(z), dtype=bool), error))


def linear_start(
    sample: Sample, context: Context, columns: Columns | None = None, members: int = 5
) -> LinearStart:
    rng = context.rng("linear start")
    folds = sample.folds(members, rng)
    rows = fitted_rows(sample, rng)
    columns = columns or fit_columns(sample.x[rows])[0]
    reduction, x = reduce_features(sample, columns, folds, rng)
    reduced = replace(sample, x=x)
    check_relevance(reduced)

    def solve(reduced: Sample, latent_dim: int) -> Canonical:
        return Canonical.fit(reduced.take(rows), folds[rows], members, latent_dim)

    latent_dim, shares = context.latent_dim, np.zeros(0)
    if latent_dim is None:
        # The search among all reduced features must allow for much luck. Held-out latents need
        # less of that, which is keener with few rows, but their folds blur the weak directions.
        every = solve(reduced, min(x.shape[1], sample.a.shape[1])).held_out(x, folds)
        shares = max(
            (relevant_r_squared(replace(reduced, x=each), rng) for each in (x, every)), key=len
        )
        latent_dim = len(shares)
    if latent_dim > x.shape[1]:
        raise NotIdentifiedError(
            f"The features vary in {x.shape[1]} independent directions, too few for "
            f"{latent_dim} latents. Lower latent_dim."
        )
    reduction, reduced = without_batches(reduction, reduced, latent_dim, rng)
    solution = solve(reduced, latent_dim)
    z = solution.held_out(reduced.x, folds)
    return LinearStart(reduction, reduced, folds, solution, z, shares)


class Linear:
    """Canonical correlation analysis of the features and the instruments, given the controls.

    With many rows a feature it is the textbook estimator. Otherwise it is cross-fitted and has a
    ridge, because latents fitted to their own rows' instruments lean towards the confounded answer.
    """

    def fit(self, sample: Sample, context: Context) -> Representation:
        columns = fit_columns(sample.x[fitted_rows(sample, context.rng("columns"))])[0]
        as_given = replace(columns, continuous=np.zeros_like(columns.continuous))
        start = linear_start(sample, context, as_given)
        if sample.x[0].size > min(LEADING, len(sample) / 20):
            return start.representation()
        weights = sample.weights
        x, a = (residualise(v, sample.c, weights) for v in (start.sample.x, sample.a))
        directions = canonical(x, a, weights)[1][:, : start.latent_dim]
        directions *= np.where((sample.y * weights) @ x @ directions < 0, -1.0, 1.0)
        z = start.sample.x @ directions
        design = np.column_stack([start.z, np.ones(len(z))])
        held_out = design @ regress(design, z, weights)
        encoder = LinearEncoder(start.reduction, directions[None])
        error = latent_error(encoder.from_reduced, start.sample, start.reduction.factors)
        error += gram(z - held_out, z - held_out, weights)
        return Representation(encoder, Latents(z, np.ones(len(z), dtype=bool), error, held_out))
