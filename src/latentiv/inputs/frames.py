"""Whatever a user passes for one role, as a table with names."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from latentiv.core import limits
from latentiv.errors import InputError, nearest
from latentiv.files.cells import numbers_of
from latentiv.files.columns import unique_names
from latentiv.inputs import annotated, roles

NAMES_SHOWN = 8


def quoted(names: Iterable[Any]) -> str:
    """Names for a message; a long list is cut short."""
    every = [repr(name) for name in names]
    more = len(every) - NAMES_SHOWN
    return ", ".join(every[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def labelled(data: Any, role: str) -> pd.DataFrame | pd.Series | None:
    """`data` as a pandas object if it names its columns, otherwise None."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    if annotated.is_anndata(data):
        return None
    if hasattr(data, "to_pandas"):  # Polars and Arrow tables
        return labelled(data.to_pandas(), role)
    if isinstance(data, Mapping):
        one_row = all(np.ndim(value) == 0 for value in data.values())
        try:
            return pd.DataFrame([data] if one_row else data)
        except ValueError as error:
            raise InputError(f"{role} cannot be read as a table: {error}.") from error
    return None


def row_labels(data: Any) -> pd.Index | None:
    if annotated.is_anndata(data):
        return data.obs_names.astype(str)
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else None


def given_names(data: Any) -> list[str]:
    """The column names that the user chose; positions don't count."""
    if isinstance(data, pd.Series):
        return [data.name] if isinstance(data.name, str) else []
    if isinstance(data, pd.DataFrame):
        return [name for name in data.columns if isinstance(name, str)]
    return []


def as_array(data: Any, role: str) -> np.ndarray:
    """An array of `data` that keeps numbers apart from text, and masked cells as missing."""
    if data is None or isinstance(data, str):
        raise InputError(f"{role} must be an array or a table of values, not {data!r}.")
    if sparse.issparse(data):
        limits.SPARSE_CELLS.check(int(np.prod(data.shape, dtype=object)), role)
        return np.asarray(data.toarray())
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, data.data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"{role} has rows of different lengths.") from error
    # NumPy turns every cell of a mixed list into text.
    return np.asarray(data, dtype=object) if array.dtype.kind in "US" else array


def as_frame(data: Any, role: str, prefix: str) -> pd.DataFrame:
    """A table whose columns have the types that their role gives them in a fit."""
    return roles.convert(as_table(data, role, prefix), role)


def as_table(data: Any, role: str, prefix: str) -> pd.DataFrame:
    """A table with unique text names; unnamed columns are `prefix` and their position."""
    table = labelled(data, role)
    if isinstance(data, pd.Categorical | pd.CategoricalIndex):  # NumPy would see only numbers
        table = pd.Series(data.array if isinstance(data, pd.Index) else data)
    if table is None:
        array = np.atleast_1d(as_array(data, role))
        if array.ndim > 2:
            raise InputError(f"{role} must have one or two dimensions, not shape {array.shape}.")
        table = pd.DataFrame(array, copy=False).add_prefix(prefix)
    elif isinstance(table, pd.Series):
        table = table.to_frame(f"{prefix}0" if table.name is None else table.name)
    limits.ROWS.check(len(table), role)
    return table.set_axis(pd.Index(unique_names(table.columns)), axis="columns")


def as_column(data: Any, role: str) -> pd.Series:
    """One column, called by its role unless it has a name."""
    frame = as_frame(data, role, prefix=role)
    if frame.shape[1] != 1:
        raise InputError(f"{role} must be a single column, but it has {frame.shape[1]:,}.")
    column = frame.iloc[:, 0]
    return column.rename(role) if column.name in ("0", f"{role}0") else column


def as_rows(data: Any, names: Sequence[str]) -> Any:
    """A Series that is indexed by column names, such as `table.iloc[0]`, as a one-row table."""
    if isinstance(data, pd.Series) and data.index.dtype.kind == "O" and names[0] in data.index:
        return data.to_frame().T.infer_objects()
    return data


def select(frame: pd.DataFrame, names: Sequence[str], role: str) -> pd.DataFrame:
    """The columns that a model was fitted on, found by name among any others."""
    if tuple(frame.columns) == tuple(names):
        return frame
    absent = [name for name in names if name not in frame.columns]
    if absent:
        spare = list(frame.columns.difference(names))
        raise InputError(
            f"{role} lacks {quoted(absent)}, which the model was fitted on."
            f"{nearest(absent[0], spare)}"
        )
    return frame[list(names)]


def as_numbers(column: pd.Series, role: str) -> np.ndarray:
    """A column as float64 with NaN for its missing values. Text is refused with its row."""
    return numbers_of(column, role)


def check_magnitude(values: np.ndarray, subject: str) -> None:
    largest = max(-float(values.min(initial=0)), float(values.max(initial=0)))
    if largest > limits.LARGEST_VALUE:
        raise InputError(
            f"{subject} holds a value of size {largest:.3g}; the limit is "
            f"{limits.LARGEST_VALUE:.0e}. Change its unit, or mark it as missing."
        )
