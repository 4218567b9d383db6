"""From latents back to features: E[X | Z], fitted in closed form so that it serves any encoder."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from latentiv.core.layers import Scaler
from latentiv.core.matrix import Block, with_values
from latentiv.core.sample import Array, Sample, chunks, some_rows
from latentiv.linalg import gram, residualise, whitener
from latentiv.records import record

# These bound the cost, which every fit pays whether or not it decodes.
BUMPS, TRAINING_ROWS, TRAINING_CELLS = 64, 10_000, 20_000_000
PENALTIES = np.logspace(-7, 2, 10)


@record("decoder")
class Decoder:
    """A linear trend plus Gaussian bumps, which fade so that far latents follow the trend."""

    latents: Scaler  # the training latents' means and standard deviations
    whitening: Array
    centres: Array
    coef: Array  # (latents + bumps + 1, features), in the features' units
    feature_scale: Array  # their standard deviations
    shape: tuple[int, ...]
    least: float | None = None  # of any feature

    def decode(self, z: Array) -> Array:
        """The mean features at each latent value, with controls at their mean."""
        x = np.empty((len(z), self.coef.shape[1]))
        for rows in chunks(len(z), max(self.coef.shape)):
            white = self.latents(z[rows]) @ self.whitening
            basis = np.hstack([white, _bumps(white, self.centres)])
            x[rows] = basis @ self.coef[:-1] + self.coef[-1]
        x = x if self.least is None else np.maximum(x, self.least, out=x)
        return x.reshape(len(z), *self.shape)


def fit_decoder(z: Array, sample: Sample) -> Decoder:
    """Ridge regression of X on the basis and the controls, with only the bumps penalised."""
    rng = np.random.default_rng(0)
    latents = Scaler.fit(z)
    is_sparse = sparse.issparse(sample.x)
    limit = int(np.clip(TRAINING_CELLS // sample.features, 10 * BUMPS, TRAINING_ROWS))
    rows = slice(None) if is_sparse else some_rows(len(z), limit, rng)  # they are a few already
    few, scaled = sample.take(rows), latents(z[rows])
    weights = few.weights / few.weights.sum()
    whitening = whitener(gram(scaled, scaled, weights))
    white = scaled @ whitening
    centres = white[some_rows(len(white), min(BUMPS, len(white) // 5), rng)]
    bumps = _bumps(white, centres)

    # The bumps' part that the trend and the controls don't explain, in orthogonal directions.
    free = np.column_stack([white, few.c, np.ones(len(white))])
    curves = residualise(bumps, free[:, :-1], weights)
    eigenvalues, rotation = np.linalg.eigh(gram(curves, curves, weights))
    eigenvalues = np.maximum(eigenvalues, 0)

    design = np.hstack([free, curves @ rotation]) * weights[:, None]
    features, moments, squares = (_of_sparse if is_sparse else _of_dense)(few.x, design, weights)
    free_moments, curve_moments = np.split(moments, [free.shape[1]])
    solve = np.linalg.pinv(gram(free, free, weights), hermitian=True)
    left = squares - (free_moments * (solve @ free_moments)).sum(0)

    penalty = _choose_penalties(eigenvalues, curve_moments, left, len(few) - free.shape[1])
    bump_coef = rotation @ (curve_moments / (eigenvalues[:, None] + penalty))
    free_coef = solve @ (free_moments - gram(free, bumps, weights) @ bump_coef)
    coef = np.vstack([free_coef[: z.shape[1]], bump_coef, free_coef[-1]]) * features.scale
    coef[-1] += features.mean
    return Decoder(latents, whitening, centres, coef, features.scale, sample.x.shape[1:])


def _of_dense(x: Array, design: Array, weights: Array) -> tuple[Scaler, Array, Array]:
    """The features' scaling, and after it their sums with the design and their mean squares."""
    features = Scaler.fit(x)
    moments, squares = np.zeros((design.shape[1], len(features.mean))), np.zeros(len(features.mean))
    for block in chunks(len(x), len(features.mean)):
        scaled = features(x[block])
        moments += design[block].T @ scaled
        squares += weights[block] @ scaled**2
    return features, moments, squares


def _of_sparse(x: Block, design: Array, weights: Array) -> tuple[Scaler, Array, Array]:
    x = with_values(x, np.nan_to_num(x.data.astype(float), copy=False))
    mean = weights @ x
    variance = np.maximum(weights @ x.power(2) - mean**2, 0)
    scale = np.sqrt(np.where(variance > 0, variance, 1.0))
    moments = (design.T @ x - np.outer(design.sum(0), mean)) / scale
    return Scaler(mean, scale), moments, variance / scale**2


def _bumps(white: Array, centres: Array) -> Array:
    return np.asarray(np.exp(-cdist(white, centres, "sqeuclidean") / (2 * white.shape[1])))


def _choose_penalties(eigenvalues: Array, moments: Array, left: Array, freedom: int) -> Array:
    """Each feature's penalty, by generalised cross-validation; `left` is the trend's error."""
    shrunk = eigenvalues + PENALTIES[:, None]
    error = left - ((2 * shrunk - eigenvalues) / shrunk**2) @ moments**2
    residual_freedom = np.maximum(freedom - (eigenvalues / shrunk).sum(1), 1e-3)
    return PENALTIES[np.argmin(error / residual_freedom[:, None] ** 2, axis=0)]
