"""Weighted least squares and whitening, shared by the stages."""

from collections.abc import Iterable

import numpy as np

Array = np.ndarray

_FEW_COLUMNS = 8


def gram(left: Array, right: Array, weights: Array) -> Array:
    """The weighted mean of the outer products of the rows."""
    if len(weights) and (weights == weights[0]).all():  # which spares a weighted copy
        return left.astype(float, copy=False).T @ right / len(weights)
    return left.T @ (right * (weights / weights.sum())[:, None])


def regress(design: Array, targets: Array, weights: Array) -> Array:
    """Weighted least-squares coefficients, (design columns, target columns)."""
    moments = gram(targets, design, weights).T
    return np.linalg.lstsq(gram(design, design, weights), moments, rcond=1e-13)[0]


def residualise(values: Array, controls: Array, weights: Array) -> Array:
    """What is left of `values` after regression on `controls` and a constant."""
    design = side_by_side(controls, np.ones((len(values), 1)))
    return values - design @ regress(design, values, weights)


def side_by_side(*blocks: Array) -> Array:
    """`hstack`. A few columns are laid out one after another, which NumPy runs through faster."""
    width = sum(block.shape[1] for block in blocks)
    if width > _FEW_COLUMNS:
        return np.hstack(blocks)
    joined = np.empty((len(blocks[0]), width), np.result_type(*blocks), order="F")
    return np.concatenate(blocks, 1, out=joined)


def rows_of(values: Array, rows: Array | slice) -> Array:
    """`values[rows]` for a slice or row numbers, which `take` finds faster in a few columns."""
    if isinstance(rows, slice) or not values.flags.forc:  # `take` would copy all of a strided view
        return values[rows]
    return values.T.take(rows, -1).T if values.flags.f_contiguous else values.take(rows, 0)


def whitener(covariance: Array, floor: float = 1e-12) -> Array:
    """The symmetric inverse square root, with eigenvalues held above `floor` times the largest."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors / np.sqrt(np.maximum(values, floor * values[-1] + 1e-300))) @ vectors.T


def inverse_root(gram_matrix: Array) -> Array:
    """A matrix R with R Rᵀ a generalised inverse, whatever the columns' units.

    A column of mere rounding, such as a V that the instruments determine, gets no weight.
    """
    diagonal = np.diag(gram_matrix)
    scale = np.sqrt(diagonal + 1e-9 * np.median(diagonal)) + 1e-150
    values, vectors = np.linalg.eigh(gram_matrix / np.outer(scale, scale))
    is_real = values > 1e-14 * values[-1]
    return vectors * (is_real / np.sqrt(np.where(is_real, values, 1.0))) / scale[:, None]


def whiten(values: Array, controls: Array, weights: Array) -> Array:
    """`values` without their regression on the controls, rotated to unit covariance."""
    # Scaling first keeps columns in very different units above the whitener's floor. A constant
    # one has a tiny spread from rounding, which must not be blown up.
    mean, sd = values.mean(0, dtype=float), values.std(0, dtype=float)
    scaled = (values - mean) / np.where(sd > 1e-13 * np.abs(mean), sd, 1.0)
    left = residualise(scaled, controls, weights)
    return left @ whitener(gram(left, left, weights))


def canonical(left: Array, right: Array, weights: Array) -> tuple[Array, Array]:
    """Canonical correlations of two centred blocks, and their directions in `left`."""
    whiten_left, whiten_right = (whitener(gram(side, side, weights)) for side in (left, right))
    directions, correlations, _ = np.linalg.svd(
        whiten_left @ gram(left, right, weights) @ whiten_right
    )
    return correlations, whiten_left @ directions


def independent(gram_matrix: Array, least: float) -> Array:
    """Which columns have a sum of squares above `least` beyond the kept ones to their left.

    A Cholesky factorization that skips vanishing pivots; unlike a pivoted one, it always keeps the
    first of two equal columns.
    """
    factor = np.zeros_like(gram_matrix)
    keep = np.zeros(len(gram_matrix), dtype=bool)
    for j in range(len(keep)):
        own = gram_matrix[j:, j] - factor[j:, :j] @ factor[j, :j]
        if own[0] > least:
            keep[j] = True
            factor[j:, j] = own / np.sqrt(own[0])
    return keep


def root(covariance: Array) -> Array:
    """A matrix R with R Rᵀ = covariance, which may be singular."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0))


def split_like(columns: Array, blocks: Iterable[Array]) -> list[Array]:
    """The last axis of `columns` in pieces as wide as the blocks."""
    return np.split(columns, np.cumsum([block.shape[1] for block in blocks])[:-1], -1)
