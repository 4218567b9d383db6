"""Scaling columns, and finding those that add nothing to the ones before them."""

from __future__ import annotations

import numpy as np

from latentiv.linalg import independent

# The fraction of a column's variance below which its own part is taken for rounding. It lets a
# collinear column through neither float32 nor a file written with six digits.
OWN_VARIANCE = 1e-10


def standardize(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Centre and scale float64 columns in place, turning constant ones into zeros.

    Returns their means, their standard deviations, and which of them vary.
    """
    normalised = weights / weights.sum()
    low, high = values.min(axis=0), values.max(axis=0)
    span = high - low
    varies = span > 8 * np.spacing(np.maximum(np.abs(low), np.abs(high)))
    span[~varies] = 1.0
    # Through [0, 1] first, so that neither a large offset nor a tiny unit costs any digits.
    values -= low
    values /= span
    mean = normalised @ values
    values -= mean
    values[:, ~varies] = 0.0
    spread = np.sqrt(np.einsum("i,ij,ij->j", normalised, values, values))
    spread[~varies] = 1.0
    values /= spread
    return low + mean * span, spread * span, varies


def independent_columns(values: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Which standardized columns add to `prior` and the kept columns to their left."""
    rooted = np.hstack([prior, values])
    rooted *= np.sqrt(weights / weights.sum())[:, None]
    return independent(rooted.T @ rooted, OWN_VARIANCE)[prior.shape[1] :]
