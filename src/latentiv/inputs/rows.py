"""Lining up the rows of several inputs, and finding their missing values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentiv.core.sample import chunks
from latentiv.errors import InputError
from latentiv.inputs import frames
from latentiv.inputs.features import FeatureSchema


class MissingValues(NamedTuple):
    """The NaN, infinite and pd.NA cells of one input."""

    rows: np.ndarray  # which rows have any
    counts: dict[str, int]  # how many, for each column that has some


def require_equal_lengths(lengths: Mapping[str, int]) -> None:
    first, *others = lengths
    for role in others:
        if lengths[role] != lengths[first]:
            raise InputError(
                f"{first} has {lengths[first]:,} rows but {role} has {lengths[role]:,}."
            )


def reordering(labels: pd.Index, reference: pd.Index) -> np.ndarray | None:
    """The rows to take if `labels` are `reference` in another order, otherwise None."""
    if labels.equals(reference) or not (labels.is_unique and reference.is_unique):
        return None
    order = labels.get_indexer(reference) if labels.nlevels == reference.nlevels else None
    return None if order is None or (order < 0).any() else order


def missing_in_table(frame: pd.DataFrame) -> MissingValues:
    rows = np.zeros(len(frame), dtype=bool)
    counts = {}
    for name, column in frame.items():
        if column.dtype.kind == "f":
            missing = ~np.isfinite(column.to_numpy(dtype=float, na_value=np.nan))
        elif column.dtype == object:
            missing = (column.isna() | column.isin([np.inf, -np.inf])).to_numpy()
        else:
            missing = column.isna().to_numpy()
        if missing.any():
            rows |= missing
            counts[str(name)] = int(missing.sum())
    return MissingValues(rows, counts)


def missing_in_features(x: np.ndarray, schema: FeatureSchema) -> MissingValues:
    """Scanned in blocks, since a mask of all of X would be large. Refuses huge values too."""
    rows = np.zeros(len(x), dtype=bool)
    counts = np.zeros(x.shape[1], dtype=int)
    within_row = tuple(range(1, x.ndim))
    for block in _blocks(x):
        values = x[block]
        extremes = np.array([values.min(initial=0), values.max(initial=0)])
        if not np.isfinite(extremes).all():
            missing = ~np.isfinite(values)
            rows[block] = missing.any(axis=within_row)
            counts += missing.sum(axis=(0, *within_row[1:]))
            extremes = values[~missing]
        frames.check_magnitude(extremes, "X")
    if not rows.any():
        return MissingValues(rows, {})
    names = schema.names or [f"channel {channel}" for channel in range(len(counts))]
    return MissingValues(rows, {names[j]: int(counts[j]) for j in np.flatnonzero(counts)})


def refuse_missing(by_role: Mapping[str, MissingValues], advice: str) -> None:
    """Name every column that has missing values, with its count."""
    found = [
        f"{count:,} in column {name!r} of {role}"
        for role, missing in by_role.items()
        for name, count in missing.counts.items()
    ]
    if found:
        more = len(found) - frames.NAMES_SHOWN
        rest = f", and some in {more:,} more columns" if more > 0 else ""
        raise InputError(
            "There are missing values (NaN, infinity or pd.NA): "
            f"{', '.join(found[: frames.NAMES_SHOWN])}{rest}. {advice}"
        )


def without_values(x: np.ndarray) -> np.ndarray:
    """Which rows are NaN throughout."""
    within_row = tuple(range(1, x.ndim))
    return np.concatenate([np.isnan(x[block]).all(axis=within_row) for block in _blocks(x)])


def infinity_as_nan(x: np.ndarray) -> np.ndarray:
    """Encoders mask NaN alone. X is copied only if it holds an infinity."""
    if not any(np.isinf(x[block]).any() for block in _blocks(x)):
        return x
    return np.nan_to_num(x, nan=np.nan, posinf=np.nan, neginf=np.nan)


def _blocks(x: np.ndarray) -> list[slice]:
    return chunks(len(x), int(np.prod(x.shape[1:])))
