"""Lining up the rows of several inputs, and finding their missing values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentiv.core.matrix import Block, Matrix, as_floats, in_blocks, values_of, with_values
from latentiv.errors import InputError
from latentiv.inputs import frames
from latentiv.inputs.features import FeatureSchema


class MissingValues(NamedTuple):
    """The NaN, infinite and pd.NA cells of one input."""

    rows: np.ndarray  # which rows have any
    counts: dict[str, int]  # how many, for each column that has some
    blank_rows: Any = None  # which rows of X have nothing else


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


def missing_in_features(x: np.ndarray | Matrix, schema: FeatureSchema) -> MissingValues:
    """Scanned in blocks, since a mask of all of X would be large. Refuses huge values too."""
    by_row, counts = [np.zeros(0, dtype=int)], np.zeros(x.shape[1], dtype=int)
    for in_rows, in_columns, extremes in Matrix.of(x).map(_scan, "checking features"):
        by_row.append(in_rows)
        counts += in_columns
        frames.check_magnitude(extremes, "X")
    in_rows = np.concatenate(by_row)
    if not in_rows.any():
        return MissingValues(in_rows > 0, {})
    names = schema.names or [f"channel {channel}" for channel in range(len(counts))]
    by_name = {names[j]: int(counts[j]) for j in np.flatnonzero(counts)}
    return MissingValues(in_rows > 0, by_name, in_rows == np.prod(x.shape[1:]))


def _scan(block: Block) -> tuple[np.ndarray, Any, np.ndarray]:
    """The missing values in each row and each column, and the extremes of the others."""
    values = values_of(block)
    extremes = np.array([values.min(initial=0), values.max(initial=0)], dtype=float)
    if np.isfinite(extremes).all():
        return np.zeros(block.shape[0], dtype=int), 0, extremes
    is_missing = ~np.isfinite(values)
    extremes = np.array([np.abs(values[~is_missing]).max(initial=0)])
    missing = with_values(block, is_missing)
    if missing.ndim > 2:
        missing = missing.sum(axis=(2, 3))
    return missing.sum(axis=1), missing.sum(axis=0), extremes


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


def infinity_as_nan(x: Any) -> Any:
    """Encoders mask NaN alone. An array is copied only if it holds an infinity."""
    if isinstance(x, Matrix) or not any(np.isinf(block).any() for block in in_blocks(x)):
        return x  # a matrix converts each block as it is read
    return as_floats(x)
