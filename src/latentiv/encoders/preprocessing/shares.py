"""Counts and compositions: the shifted logarithm of each feature's share of its row.

It steadies overdispersed counts and keeps zeros at zero (Ahlmann-Eltze and Huber 2023). Counts,
relative abundances, log-normalised counts and log-ratios hold the same shares, and so give one fit.
"""

from typing import Literal

import numpy as np
from scipy import sparse

from latentiv.core.matrix import Block, as_floats, by_row, values_of, with_values
from latentiv.core.sample import Array
from latentiv.errors import InputError
from latentiv.records import record

Kind = Literal["counts", "relative abundances", "log-normalised counts", "log-ratios"]

_FEWEST_COLUMNS = 10  # fewer are treatments or sensors, with no depth in common
_LEAST_VARIATION = 0.5  # a typical column's sd over its mean; below it a logarithm is a line
_SHARED_CEILING = 0.25  # of the columns: ratings, genotypes and pixels all end at one value
_CLOSED = 0.1  # the totals' sd over that of independent columns' sum
_ROUNDING = 1e-4  # between the log-ratios of a row's zeros


@record("shares")
class Shares:
    """`depth` is the total at which a typical row's smallest share is one count."""

    kind: Kind
    depth: float

    @classmethod
    def of(cls, x: Block) -> Shares | None:
        """None unless these rows are amounts out of a total."""
        if x.ndim != 2 or x.shape[1] < _FEWEST_COLUMNS or (kind := _kind_of(x)) is None:
            return None
        amounts = _amounts(x, kind)
        if not _vary_like_counts(amounts):
            return None
        depths = _apparent_depths(amounts)
        return cls(kind, float(np.median(depths[depths > 0])))

    @property
    def description(self) -> str:
        return (
            f"The features were taken as {self.kind}: each became log(1 + {self.depth:,.0f} × its "
            "share of the row), with the row's depth beside them."
        )

    def __call__(self, x: Block) -> tuple[Block, Array]:
        """The logarithms, in single precision, and those of the rows' depths."""
        if self.kind != "log-ratios" and (least := np.nanmin(values_of(x), initial=0)) < 0:
            raise InputError(f"X holds {least:.4g}, but its other training rows are {self.kind}.")
        amounts = _amounts(x, self.kind)
        totals = amounts.sum(1, dtype=float)
        factors = self.depth / np.where(totals > 0, totals, 1.0)
        logs = np.multiply(values_of(amounts), by_row(amounts, factors.astype("f")), dtype="f")
        depths = totals if self.kind == "counts" else _apparent_depths(amounts)
        np.log1p(logs, out=logs)
        if self.kind != "log-ratios":
            logs[np.isnan(values_of(x))] = np.nan
        return with_values(amounts, logs), np.log1p(depths).astype("f")


def _kind_of(x: Block) -> Kind | None:
    values = np.nan_to_num(values_of(x))
    if values.min(initial=0) < 0:
        if sparse.issparse(x) or not _is_closed(values):
            return None
        # Centred spectra add up to zero too, but only zero counts tie at the bottom of a row.
        return "log-ratios" if np.mean(_at_floor(values).sum(1) > 1) > 0.5 else None
    if not values.any():
        return None
    if (values == values.round()).all():
        return "counts"
    if _is_closed(with_values(x, values)):
        return "relative abundances"
    is_logged = values.max() < 50 and _is_closed(with_values(x, np.expm1(values, dtype=float)))
    return "log-normalised counts" if is_logged else None


def _amounts(x: Block, kind: Kind) -> Block:
    """Numbers in proportion to each row's counts, with zero for a missing one."""
    x = as_floats(x)
    if kind == "log-ratios":
        logs = x.toarray() if sparse.issparse(x) else x
        logs = np.where(np.isnan(logs), np.nanmin(logs, 1, keepdims=True, initial=0), logs)
        amounts, at_floor = np.exp(logs - logs.max(1, keepdims=True)), _at_floor(logs)
        pseudocount = amounts.min(1, keepdims=True) * (at_floor.sum(1, keepdims=True) > 1)
        return np.where(at_floor & (pseudocount > 0), 0, amounts - pseudocount)
    values = np.fmax(values_of(x), 0)
    return with_values(x, np.expm1(values) if kind == "log-normalised counts" else values)


def _at_floor(logs: Array) -> Array:
    return np.asarray(logs <= logs.min(1, keepdims=True) + _ROUNDING)


def _apparent_depths(amounts: Block) -> Array:
    """Each row's total if its smallest amount is one count, as it is in any row with rare ones."""
    values = values_of(amounts)
    inverses = with_values(
        amounts, np.divide(1, values, np.zeros_like(values), where=values > 1e-30)
    )
    return np.asarray(amounts.sum(1, dtype=float) * _largest(inverses, 1))


def _is_closed(x: Block) -> bool:
    return bool(x.sum(1, dtype=float).var() <= _CLOSED**2 * column_moments(x)[1].sum())


def _vary_like_counts(amounts: Block) -> bool:
    largest = _largest(amounts, 0)
    if np.mean(largest[largest > 0] == largest.max()) > _SHARED_CEILING:
        return False
    # In shares, so that the answer is the same with the depths or without them.
    totals = amounts.sum(1, dtype=float)
    shares = values_of(amounts) / by_row(amounts, np.where(totals > 0, totals, 1.0))
    mean, variance = (m[largest > 0] for m in column_moments(with_values(amounts, shares)))
    return bool(np.median(np.sqrt(variance) / mean) > _LEAST_VARIATION)


def _largest(x: Block, axis: int) -> Array:
    found = x.max(axis)
    return np.asarray(found.toarray() if sparse.issparse(found) else found)


def column_moments(x: Block) -> tuple[Array, Array]:
    """Means and variances."""
    ones = np.ones(x.shape[0]) / x.shape[0]
    mean = ones @ x
    return mean, np.maximum(
        ones @ with_values(x, np.square(values_of(x), dtype=float)) - mean**2, 0
    )
