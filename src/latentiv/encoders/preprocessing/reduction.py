"""From the user's features to a few dozen clean columns that keep what the instruments move."""

from dataclasses import replace

import numpy as np
from scipy.special import fdtri

from latentiv.core.parallel import in_parallel
from latentiv.core.sample import Array, Sample, chunks, some_rows
from latentiv.encoders.base import Encoder
from latentiv.encoders.preprocessing.columns import Columns
from latentiv.encoders.preprocessing.factors import OUTLIER_SD, Factors
from latentiv.errors import NotIdentifiedError
from latentiv.linalg import canonical, gram, regress, residualise, whiten
from latentiv.records import record

LEADING = 40  # principal components that are always kept
_MOST_EXTRA = 12  # fainter directions; each widens the networks
_FITTED_CELLS = 40_000_000  # bounds the memory of the closed forms
_ROWS_PER_COMPONENT = 6  # with few rows, many components would overfit the instruments
_FAINT_T = 4.5  # strict, since several directions are tried and their folds are not independent
BATCH_LEVEL = 1e-4  # strict, since a batch effect makes every prediction ask for the controls
LEAST_ACROSS = 0.1  # of a control's squared shift; a little may come from a curved g


@record("reduction")
class Reduction:
    """Scales, repairs and projects. `batch` is what the controls add to the result, if anything."""

    columns: Columns
    factors: Factors
    projection: Array
    batch: Array | None = None

    def clean(self, x: Array) -> Array:
        return self.factors.repair(self.columns(x), self.columns.continuous) - self.factors.mean

    def noise(self) -> Array:
        """The result's noise covariance, if a feature's noise is what the others leave of it."""
        scaled = self.factors.conditional_sd()[:, None] * self.projection
        return np.asarray(scaled.T @ scaled)

    def __call__(self, x: Array, c: Array) -> Array:
        reduced = self.clean(x) @ self.projection
        return reduced if self.batch is None else reduced - c @ self.batch


class ReducedEncoder(Encoder):
    """An encoder that starts with a reduction. Subclasses define `from_reduced`."""

    reduction: Reduction

    @property
    def uses_controls(self) -> bool:
        return self.reduction.batch is not None

    def encode_block(self, x: Array, c: Array) -> Array:
        return self.from_reduced(self.reduction(x, c), c)

    def from_reduced(self, reduced: Array, c: Array) -> Array:
        raise NotImplementedError


def fitted_rows(sample: Sample, rng: np.random.Generator) -> Array | slice:
    """As many rows as closed forms need."""
    limit = int(np.clip(_FITTED_CELLS // sample.features, 1_000, 100_000))
    return some_rows(len(sample), limit, rng)


def reduce_features(
    sample: Sample, columns: Columns, folds: Array, rng: np.random.Generator
) -> tuple[Reduction, Array]:
    """The reduction, and the sample's reduced rows, none of them fitted to its own instruments."""
    rows = fitted_rows(sample, rng)
    few = sample.take(rows)
    blocks = chunks(len(few), len(columns.continuous))
    large = len(blocks) >= 3
    values = np.empty((len(few), len(columns.continuous)), np.float32 if large else float)
    limit = np.where(columns.continuous, OUTLIER_SD, np.inf)
    outside = 0
    for block, scaled in zip(blocks, in_parallel(lambda b: columns(few.x[b]), blocks), strict=True):
        values[block] = np.nan_to_num(scaled.clip(-limit, limit))
        outside += int((~(np.abs(scaled) <= limit)).sum())
    factors = Factors.fit(values, rng)
    if not len(factors.variances):
        raise NotIdentifiedError("Every feature is constant, so the instruments move nothing.")
    # Clipped and zeroed cells blur the components, unless they are very few of very many.
    if outside > (1e-3 * values.size if large else 0):
        for block in blocks:
            values[block] = factors.repair(columns(few.x[block]), columns.continuous)
        factors = Factors.fit(values, rng)

    values -= factors.mean.astype(values.dtype)
    leading = factors.axes[:, : min(LEADING, max(len(few) // _ROWS_PER_COMPONENT, 4))]
    extra, cross_fitted = _faint_directions(values, factors, leading, few, folds[rows])
    del values
    reduction = Reduction(columns, factors, np.hstack([leading, extra]))
    precision = float if len(few) == len(sample) else np.float32
    reduced = np.empty((len(sample), reduction.projection.shape[1]), precision)
    blocks = chunks(len(sample), len(columns.continuous))
    parts = in_parallel(lambda block: reduction(sample.x[block], sample.c[block]), blocks)
    for block, part in zip(blocks, parts, strict=True):
        reduced[block] = part
    reduced[rows, leading.shape[1] :] = cross_fitted
    return reduction, reduced


def _faint_directions(
    values: Array, factors: Factors, leading: Array, sample: Sample, folds: Array
) -> tuple[Array, Array]:
    """Directions outside the leading components that the instruments move, and their values.

    Each is a ridge regression of an instrument on the remaining components. A row's value uses
    the other folds' regression only, and a direction is kept if those values still predict.
    """
    count = leading.shape[1]
    if count == len(factors.variances) or not sample.a.size:
        return leading[:, :0], np.zeros((len(values), 0))
    known = np.hstack([values @ leading.astype(values.dtype), sample.c])
    a = residualise(whiten(sample.a, sample.c, sample.weights), known, sample.weights)
    weighted = a * (sample.weights / sample.weights.sum())[:, None]
    ridge = max(factors.rest, 0.1 * np.median(factors.variances[count:]))
    shrinkage = 1 - (factors.rest + ridge) / (factors.variances + ridge)
    shrinkage[:count] = 1

    def solve(targets: Array) -> Array:
        moments = (values.T @ targets.astype(values.dtype)).astype(float)
        return moments - factors.axes @ (shrinkage[:, None] * (factors.axes.T @ moments))

    total = solve(weighted)
    strongest = np.linalg.svd(total, full_matrices=False).Vh[:_MOST_EXTRA].T
    total, weighted, a = total @ strongest, weighted @ strongest, a @ strongest
    held_out = np.zeros(a.shape)
    for fold in np.unique(folds):
        inside = folds == fold
        # Residualised without the fold, or its own instruments come back through `known`.
        weights = sample.weights * ~inside / sample.weights[~inside].sum()
        others = solve(residualise(a, known, weights) * weights[:, None])
        held_out[inside] = (values @ others.astype(values.dtype))[inside]
    scores = residualise(held_out, known, sample.weights) * weighted
    kept = scores.sum(0) > _FAINT_T * np.sqrt((scores**2).sum(0))
    # As faint as the last leading component, so that penalties treat them alike.
    scale = np.sqrt(factors.variances[count - 1]) / held_out[:, kept].std(0)
    return total[:, kept] * scale, held_out[:, kept] * scale


def batch_effects(reduced: Sample, latent_dim: int) -> Array | None:
    """The shift of the features by each control that acts on them other than through Z.

    A control that only moves Z shifts the features along the directions that the instruments do.
    One that also shifts them elsewhere is a batch effect, and its whole shift is removed.
    """
    x, weights, k = reduced.x, reduced.weights, reduced.a.shape[1]
    if not reduced.c.shape[1] or x.shape[1] <= latent_dim:
        return None
    design = reduced.exogenous
    coef = regress(design, x, weights)
    centred, a = (residualise(values, reduced.c, weights) for values in (x, reduced.a))
    _, directions = canonical(centred, a, weights)
    z = centred @ directions[:, :latent_dim]
    loadings = regress(z - residualise(z, a, weights), centred, weights)
    across = np.linalg.svd(loadings).Vh[latent_dim:].T

    shifts = coef[k:-1]
    size = ((shifts @ across) ** 2).sum(1)
    left = (x - design @ coef) @ across
    spare = max(len(x) - design.shape[1], 1)
    noise = np.linalg.eigvalsh(gram(left, left, weights)) * len(x) / spare
    leverage = np.diag(np.linalg.pinv(gram(design, design, weights)))[k:-1] / len(x)
    freedom = noise.sum() ** 2 / max((noise**2).sum(), 1e-300)
    critical = fdtri(freedom, freedom * spare, 1 - BATCH_LEVEL / len(size))
    significant = size > leverage * noise.sum() * critical
    batch = significant & (size > LEAST_ACROSS * (shifts**2).sum(1))
    return shifts * batch[:, None] if batch.any() else None


def without_batches(
    reduction: Reduction, reduced: Sample, latent_dim: int, rng: np.random.Generator
) -> tuple[Reduction, Sample]:
    batch = batch_effects(reduced.take(fitted_rows(reduced, rng)), latent_dim)
    if batch is None:
        return reduction, reduced
    return replace(reduction, batch=batch), replace(reduced, x=reduced.x - reduced.c @ batch)
