"""The features of a table's rows: its own columns, a second file's, or images that it points to."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from latentiv.core import limits
from latentiv.errors import InputError
from latentiv.files.columns import as_labels, as_numbers, match_names, select_columns
from latentiv.files.images import holds_image_paths, read_images
from latentiv.files.options import AUTOMATIC, ReadOptions
from latentiv.files.reading import explaining, read_table

logger = logging.getLogger("latentiv.files")


def read_features(
    table: pd.DataFrame,
    wanted: Sequence[str] = (),
    *,
    folder: str | Path = ".",
    feature_file: str | Path | None = None,
    id_column: str | None = None,
    options: ReadOptions = AUTOMATIC,
) -> pd.DataFrame | np.ndarray:
    """One row of features, or one image, for each row of `table`.

    Args:
        table: The main table.
        wanted: Names or patterns of the feature columns. With a feature table, all by default.
        folder: What image paths are relative to, usually the main table's folder.
        feature_file: A `.npy` array in the table's row order, or a table joined by id.
        id_column: The main table's column of sample ids, for that join.
        options: How to read the feature table; its sheet is always found automatically.
    """
    if feature_file is not None:
        path = Path(feature_file)
        if path.suffix.lower() == ".npy":
            return _read_array(path, len(table))
        if id_column is None:
            raise InputError(f"Set the `id` option to the column that links rows to {path.name}.")
        ids = table[select_columns(table, [id_column], "sample ids")[0]]
        other = read_table(path, ReadOptions(None, options.decimal, options.encoding))
        return _join(ids, other, wanted or ["*"], path)
    if not wanted:
        raise InputError("Name the feature columns, or a file that holds the features.")
    return _numbers_or_images(table[select_columns(table, wanted, "features")], Path(folder))


def _numbers_or_images(chosen: pd.DataFrame, folder: Path) -> pd.DataFrame | np.ndarray:
    if chosen.shape[1] == 1 and holds_image_paths(chosen.iloc[:, 0]):
        return read_images(chosen.iloc[:, 0], folder)
    return as_numbers(chosen)


def _read_array(path: Path, rows: int) -> np.ndarray:
    with explaining(path):
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            raise InputError(f"it is not a NumPy array of numbers ({error}).") from None
        if array.shape[:1] != (rows,):
            raise InputError(
                f"its shape is {array.shape}, and the table has {rows} rows. "
                "Its first axis must follow the table's rows."
            )
        limits.CELLS.check(array.size, "it")
        return np.array(array)


def _join(
    ids: pd.Series, other: pd.DataFrame, wanted: Sequence[str], path: Path
) -> pd.DataFrame | np.ndarray:
    if ids.isna().any():
        raise InputError(f"Column {ids.name!r} has no id in row {ids.isna().idxmax()}.")
    try:
        key = match_names(other.columns, [str(ids.name)])[0]
    except InputError:
        key = other.columns[0]
    down = _spelled_like(ids, other[key])
    across = _spelled_like(ids, other.columns[1:].to_series())
    labels = as_labels(ids)
    found_down, found_across = labels.isin(down).sum(), labels.isin(across).sum()
    if found_across == found_down == len(ids) and key == other.columns[0] != ids.name:
        raise InputError(
            f"The ids match both the rows and the columns of {path.name}. Put one sample in each "
            f"row, and name its id column {ids.name!r}."
        )
    if found_across > found_down:
        positions = _positions(labels, across, path.name)
        other = _transposed(other, positions, path.name)
    else:
        other = other.drop(columns=key).iloc[_positions(labels, down, path.name)]
    features = _numbers_or_images(other[select_columns(other, wanted, "features")], path.parent)
    return features.set_axis(ids.index) if isinstance(features, pd.DataFrame) else features


def _spelled_like(ids: pd.Series, others: pd.Series) -> pd.Series:
    if is_numeric_dtype(ids):
        others = pd.to_numeric(others, errors="coerce")
    return as_labels(others)


def _positions(ids: pd.Series, offered: pd.Series, file: str) -> np.ndarray:
    """Where each id lies among those offered."""
    absent = ids[~ids.isin(offered)]
    if len(absent):
        raise InputError(
            f"{file} lacks {len(absent)} of the ids in column {ids.name!r}, such as "
            f"{absent.iloc[0]!r} in row {absent.index[0]}."
        )
    used = offered.isin(ids).to_numpy()
    if (repeated := offered[used].duplicated()).any():
        raise InputError(f"{file} has the id {offered[used][repeated].iloc[0]!r} more than once.")
    if not used.all():
        logger.warning("%d samples of %s are not in the main table.", (~used).sum(), file)
    return np.flatnonzero(used)[pd.Index(offered[used]).get_indexer(pd.Index(ids))]


def _transposed(other: pd.DataFrame, positions: np.ndarray, file: str) -> pd.DataFrame:
    """Samples as rows, from a table with one feature in each row and its name in the first cell."""
    names = as_labels(other.iloc[:, 0])
    if (unusable := names.isna() | names.duplicated()).any():
        raise InputError(f"Row {unusable.idxmax()} of {file} needs a feature name of its own.")
    distinct, order = np.unique(positions, return_inverse=True)
    values = as_numbers(other.iloc[:, 1 + distinct]).to_numpy(dtype="float64", na_value=np.nan)
    return pd.DataFrame(values.T[order], columns=list(names), copy=False)
