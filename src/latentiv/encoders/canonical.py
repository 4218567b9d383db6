"""Cross-fitted canonical correlation analysis, with a ridge chosen on the held-out folds."""

from collections.abc import Iterator

import numpy as np

from latentiv.core.sample import Array, Sample, chunks
from latentiv.linalg import gram, residualise, whiten, whitener

_RIDGES = (0, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0)  # times the features' mean variance
_TIE = 6  # over the rows, for one latent: a difference in held-out R² that counts as noise


def cross_fitted_directions(
    sample: Sample, folds: Array, count: int, latent_dim: int, noise: Array
) -> Array:
    """(folds, features, latents), each fitted without its fold, and all aligned.

    The ridge penalises the weights' size, or else the `noise` that they let in.
    """
    weights = sample.weights / sample.weights.sum()
    x, a = residualise(sample.x, sample.c, weights), whiten(sample.a, sample.c, weights)
    weighted = x * weights[:, None]
    parts = [folds == fold for fold in range(count)]
    xx = np.stack([weighted[rows].T @ x[rows] for rows in parts])
    xa = np.stack([weighted[rows].T @ a[rows] for rows in parts])
    total = xx.sum(0)
    training_xx, training_xa = total - xx, xa.sum(0) - xa

    def solutions(white: Array) -> Iterator[Array]:
        unit = np.trace(white @ total @ white) / len(total) + 1e-300
        variances, axes = np.linalg.eigh(white @ training_xx @ white)
        moments = axes.mT @ white @ training_xa
        for ridge in _RIDGES:
            scale = (np.maximum(variances, 0) + (ridge + 1e-11) * unit)[:, :, None] ** -0.5
            yield white @ axes @ (scale * np.linalg.svd(scale * moments).U[:, :, :latent_dim])

    def held_out_fit(directions: Array) -> float:
        """The variance of A that each fold's latents explain, with the slopes of the others."""
        inverse = np.linalg.pinv(directions.mT @ training_xx @ directions, hermitian=True)
        slopes = directions @ inverse @ directions.mT @ training_xa
        return float((slopes * (2 * xa - xx @ slopes)).sum())

    # Among ridges that tie with the best, the last lets in the least noise.
    candidates = [*solutions(np.eye(len(total))), *solutions(whitener(noise))]
    fits = np.array([held_out_fit(candidate) for candidate in candidates])
    unexplained = 1 - min(fits.max() / latent_dim, 1.0)
    tolerance = _TIE * np.sqrt(latent_dim) / sample.effective_rows() * unexplained
    directions = candidates[np.flatnonzero(fits >= fits.max() - tolerance)[-1]]
    return directions @ alignment(directions.mT[:, None] @ total @ directions[None])


def held_out_latents(x: Array, directions: Array, folds: Array) -> Array:
    """Each row's latents from the directions that were fitted without it."""
    z = np.empty((len(x), directions.shape[2]))
    for rows in chunks(*x.shape):
        each = x[rows] @ directions
        z[rows] = each[folds[rows], np.arange(each.shape[1])]
    return z


def orientation(a: Array, z: Array, weights: Array) -> Array:
    """The signs with which each latent rises with the centred instrument that moves it most."""
    loadings = gram(a, z, weights)
    return np.where(loadings[np.abs(loadings).argmax(0), np.arange(z.shape[1])] < 0, -1.0, 1.0)


def alignment(covariances: Array) -> Array:
    """Maps that whiten each member's latents and turn them towards the first member's.

    `covariances[i, j]` is that of member i's latents with member j's. Rotation, unlike regression,
    doesn't shrink the directions on which members disagree.
    """
    white = np.stack([whitener(covariances[i, i], 1e-10) for i in range(len(covariances))])
    left, _, right = np.linalg.svd(white @ covariances[:, 0] @ white[0])
    return np.asarray(white @ left @ right)
