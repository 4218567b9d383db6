"""Scaling columns, and finding those that add nothing to the ones before them."""

import numpy as np

from latentiv.linalg import independent, regress, residualise

# The fraction of a column's variance below which its own part is taken for rounding. It lets a
# collinear column through neither float32 nor a file written with six digits.
OWN_VARIANCE = 1e-10
# A column with less of its own is replaced by that part, or the stages would lose its digits.
_WELL_CONDITIONED = 1e-5
_EXACT = 1e-24  # what float64 arithmetic leaves of a column that has nothing of its own
_DEGREE, _CURVE_ROWS, _UNEXPLAINED = 6, 2_000, 0.01  # of the test that a tiny part is a power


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


def full_rank(
    values: np.ndarray, weights: np.ndarray, prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Which standardized columns add to `prior` and the kept columns to their left.

    Also a matrix that conditions the kept columns, if some nearly repeat earlier ones, as the
    powers of calendar years do.
    """
    varies, mixing = values.any(0), None
    sure = _independent(values, weights, prior, _WELL_CONDITIONED)
    if (sure == varies).all():
        return sure, None
    for j in np.flatnonzero(varies):
        if sure[j]:
            continue
        so_far = np.eye(len(sure)) if mixing is None else mixing
        earlier, own = so_far[:, :j][:, sure[:j]], so_far[:, j].copy()
        design = values @ earlier
        for _ in range(2):  # the second pass removes the first one's rounding
            own -= earlier @ regress(design, values @ own, weights)
        variance = np.average((values @ own) ** 2, weights=weights)
        is_power = _EXACT < variance <= OWN_VARIANCE and _is_power(values @ own, design)
        if is_power or OWN_VARIANCE < variance < _WELL_CONDITIONED:
            mixing = so_far
            mixing[:, j] = own / np.sqrt(variance)
            sure = _independent(values @ mixing, weights, prior, _WELL_CONDITIONED)
    if mixing is None:
        return _independent(values, weights, prior, OWN_VARIANCE), None
    return sure, mixing[np.ix_(sure, sure)]


def _independent(
    values: np.ndarray, weights: np.ndarray, prior: np.ndarray, least: float
) -> np.ndarray:
    rooted = np.hstack([prior, values])
    rooted *= np.sqrt(weights / weights.sum())[:, None]
    return independent(rooted.T @ rooted, least)[prior.shape[1] :]


def _is_power(own: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether a polynomial in one earlier column gives `own`, which rounding errors never are."""
    rows = slice(None, None, len(own) // _CURVE_ROWS + 1)
    own = own[rows]
    for column in earlier[rows].T:
        powers = np.vander(column / (np.abs(column).max() + 1e-300), _DEGREE + 1)[:, :-1]
        if residualise(own, powers, np.ones(len(own))).var() < _UNEXPLAINED * own.var():
            return True
    return False
