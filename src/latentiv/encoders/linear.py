"""Canonical correlation analysis: the linear directions of X that the instruments move most."""

from dataclasses import dataclass, replace

import numpy as np

from latentiv.core.identification import check_relevance
from latentiv.core.sample import Array, Context, Sample
from latentiv.encoders.base import Latents, Representation
from latentiv.encoders.canonical import cross_fitted_directions, held_out_latents, orientation
from latentiv.encoders.copies import moved_directions, originals, unmixed
from latentiv.encoders.dimension import find_dimension, relevant_r_squared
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
from latentiv.linalg import canonical, gram, residualise
from latentiv.records import record

_ROWS_PER_FEATURE = 20  # the overfitting of A grows as the features over the rows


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
    directions: Array  # (folds, features, latents)
    z: Array
    r_squared: Array  # of `relevant_r_squared`; empty if the dimension was given
    had_copies: bool

    @property
    def latent_dim(self) -> int:
        return self.z.shape[1]

    def representation(self) -> Representation:
        signs = orientation(self.sample.a, self.z, self.sample.weights)
        z = self.z * signs
        encoder = LinearEncoder(self.reduction, self.directions * signs)
        error = latent_error(encoder.from_reduced, self.sample, self.reduction)
        return Representation(encoder, Latents(z, np.ones(len(z), dtype=bool), error))


def linear_start(
    sample: Sample, context: Context, columns: Columns | None = None, members: int = 5
) -> LinearStart:
    rng = context.rng("linear start")
    folds = sample.folds(members, rng)
    rows = fitted_rows(sample, rng)
    columns = columns or fit_columns(sample.x[rows]).plain
    reduction, x = reduce_features(sample, columns, folds, rng)
    reduced, noise = replace(sample, x=x), reduction.noise()
    check_relevance(reduced)

    def solve(reduced: Sample, latent_dim: int) -> Array:
        return cross_fitted_directions(reduced.take(rows), folds[rows], members, latent_dim, noise)

    every = held_out_latents(x, solve(reduced, min(x.shape[1], sample.a.shape[1])), folds)
    few, latent_dim, r_squared = reduced.take(rows), context.latent_dim, np.zeros(0)
    span, clean = moved_directions(every[rows], few), None
    if span > (latent_dim or 1):
        moved = held_out_latents(few.x, solve(reduced, span), folds[rows])
        if (latent_dim or 1) <= (found := originals(moved, few)).shape[1] < span:
            clean = moved @ found
    if latent_dim is None:
        r_squared = (
            find_dimension(reduced, every, rng)
            if clean is None
            else relevant_r_squared(clean, few, rng)
        )
        latent_dim = len(r_squared)
    if latent_dim > x.shape[1]:
        raise NotIdentifiedError(
            f"The features vary in {x.shape[1]} independent directions, too few for "
            f"{latent_dim} latents. Lower latent_dim."
        )
    span = latent_dim if clean is None else span
    reduction, reduced = without_batches(reduction, reduced, span, rng)
    directions = solve(reduced, span)
    if clean is not None:
        moved = held_out_latents(reduced.x[rows], directions, folds[rows])
        directions = directions @ unmixed(moved, clean[:, :latent_dim], few, rng)
    z = held_out_latents(reduced.x, directions, folds)
    return LinearStart(reduction, reduced, folds, directions, z, r_squared, clean is not None)


class Linear:
    """Canonical correlation analysis of the features and the instruments, given the controls.

    With many rows a feature it is the textbook estimator. Otherwise it is cross-fitted and has a
    ridge, because latents fitted to their own rows' instruments lean towards the confounded answer.
    Curved copies of the latents, which arms let in, are taken out.
    """

    def fit(self, sample: Sample, context: Context) -> Representation:
        columns = fit_columns(sample.x[fitted_rows(sample, context.rng("columns"))]).plain
        as_given = replace(columns, continuous=np.zeros_like(columns.continuous))
        start = linear_start(sample, context, as_given)
        if start.had_copies or sample.features > min(LEADING, len(sample) / _ROWS_PER_FEATURE):
            return start.representation()
        weights = sample.weights
        x, a = (residualise(v, sample.c, weights) for v in (start.sample.x, sample.a))
        _, directions = canonical(x, a, weights)
        directions = directions[:, : start.latent_dim]
        directions *= orientation(a, x @ directions, weights)
        z = start.sample.x @ directions
        held_out = z - residualise(z, start.z, weights)
        encoder = LinearEncoder(start.reduction, directions[None])
        error = latent_error(encoder.from_reduced, start.sample, start.reduction)
        error += gram(z - held_out, z - held_out, weights)
        return Representation(encoder, Latents(z, np.ones(len(z), dtype=bool), error, held_out))
