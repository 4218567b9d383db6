"""The features of a table's rows: its own columns, a second file's, or images that it points to."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from latentiv.core import limits
from latentiv.core.locations import Location, Place, fingerprint, local_copy, locate
from latentiv.core.matrix import Matrix, is_large
from latentiv.errors import InputError
from latentiv.files.cells import as_labels, as_numbers
from latentiv.files.columns import name_key, select_columns
from latentiv.files.images import holds_image_paths, read_images
from latentiv.files.options import AUTOMATIC, ReadOptions
from latentiv.files.reading import explaining, is_parquet, read_cells

logger = logging.getLogger("latentiv.files")


def read_features(
    table: pd.DataFrame,
    wanted: Sequence[str] = (),
    *,
    folder: Location = ".",
    feature_file: Location | None = None,
    id_column: str | None = None,
    options: ReadOptions = AUTOMATIC,
) -> pd.DataFrame | np.ndarray | Matrix:
    """One row of features, or one image, for each row of `table`.

    Args:
        table: The main table.
        wanted: Names or patterns of the feature columns. With a feature table, all by default.
        folder: What image paths are relative to, usually the main table's folder.
        feature_file: A `.npy` array in the table's row order, or a table joined by id.
        id_column: The main table's column of sample ids, for that join.
        options: How to read the feature table.
    """
    if feature_file is None:
        if not wanted:
            raise InputError("Name the feature columns, or a file that holds the features.")
        return _numbers_or_images(table, wanted, folder)
    place = locate(feature_file)
    if place.suffix.lower() == ".npy":
        return _read_array(place, len(table))
    if id_column is None:
        raise InputError(f"Set the `id` option to the column that links rows to {place.name}.")
    ids = as_labels(table[select_columns(table, [id_column], "sample ids")[0]]).astype(object)
    if ids.isna().any():
        raise InputError(f"Column {ids.name!r} has no id in row {ids.isna().idxmax()}.")
    try:
        other = read_cells(place, options, is_named=True)
    except InputError as error:
        raise InputError(f"{error} Options for this file go in `feature_options`.") from None
    joined = _join(ids, other, place.name)
    features = _numbers_or_images(joined, wanted or ["*"], place.parent)
    return features.set_axis(ids.index) if isinstance(features, pd.DataFrame) else features


def open_features(
    path: Location, wanted: Sequence[str] = (), layer: str | None = None
) -> Matrix | None:
    """Features that a fit reads in blocks, so that they may be larger than memory.

    They are the `wanted` genes of an `.h5ad` file, all by default, or the `wanted` columns of a
    local Parquet table. The result is None where they are better read with the other columns: for
    any other file, for a small table, and for columns that are not stored as numbers.
    """
    place = locate(path)
    if place.suffix.lower() == ".h5ad":
        return _open_layer(place, wanted, layer)
    if layer is not None:
        raise InputError(f"`layer` names a layer of an .h5ad file, and {place.name} is none.")
    if not (isinstance(place, Path) and is_parquet(place) and wanted):
        return None
    from latentiv.files import parquet, stored

    with explaining(place):
        parts = parquet.parts_of(place)
    names = select_columns(pd.DataFrame(columns=parquet.all_columns(parts[0])), wanted, "features")
    shape = parts[-1].rows[-1], len(names)
    if not is_large(shape) or not set(names) <= set(parquet.number_columns(parts[0])):
        return None
    return stored.ParquetMatrix(str(place.resolve()), fingerprint(place), shape, tuple(names))


def _open_layer(place: Place, wanted: Sequence[str], layer: str | None) -> Matrix:
    from latentiv.files.h5ad import open_h5ad

    with explaining(place), local_copy(place) as path:
        matrix = open_h5ad(path, layer)
        genes = matrix.names or ()
        if path != place:  # the download does not last
            matrix = Matrix.of(matrix.load()).named(genes)
    if not wanted:
        return matrix
    chosen = select_columns(pd.DataFrame(columns=genes), wanted, "features")
    return matrix.columns(pd.Index(genes).get_indexer(chosen))


def _numbers_or_images(
    table: pd.DataFrame, wanted: Sequence[str], folder: Location
) -> pd.DataFrame | np.ndarray:
    chosen = table[select_columns(table, wanted, "features")]
    if chosen.shape[1] == 1 and holds_image_paths(chosen.iloc[:, 0]):
        return read_images(as_labels(chosen.iloc[:, 0]), folder)
    return as_numbers(chosen)


def _read_array(place: Place, rows: int) -> np.ndarray | Matrix:
    with explaining(place), local_copy(place) as path:
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            raise InputError(f"it is not a NumPy array of numbers ({error}).") from None
        if array.shape[:1] != (rows,):
            raise InputError(
                f"its shape is {array.shape}, and the table has {rows} rows. "
                "Its first axis must follow the table's rows."
            )
        is_table = array.flags.c_contiguous and array.dtype.kind in "biuf"
        if path == place and is_table and is_large(array.shape):
            from latentiv.files.stored import NpyMatrix

            layout = array.shape, array.dtype.str, array.offset
            return NpyMatrix(str(path.resolve()), fingerprint(path), *layout)
        limits.CELLS.check(array.size, "it")
        return np.array(array)


def _join(ids: pd.Series, other: pd.DataFrame, file: str) -> pd.DataFrame:
    """The other table with a row for each id, from whichever orientation holds the ids."""
    key = next((name for name in other if name_key(name) == name_key(ids.name)), other.columns[0])
    down = _spelled_like(ids, as_labels(other[key]).astype(object))
    across = _spelled_like(ids, other.columns[1:].to_series())
    found_down, found_across = ids.isin(down).sum(), ids.isin(across).sum()
    if found_across == found_down == len(ids) and name_key(key) != name_key(ids.name):
        raise InputError(
            f"The ids match both the rows and the columns of {file}. Put one sample in each "
            f"row, and name its id column {ids.name!r}."
        )
    if found_across <= found_down:
        return other.drop(columns=key).iloc[_positions(ids, down, file)]
    distinct, order = np.unique(_positions(ids, across, file), return_inverse=True)
    names = as_labels(other.iloc[:, 0])
    if (unusable := names.isna() | names.duplicated()).any():
        raise InputError(f"Row {unusable.idxmax()} of {file} needs a feature name of its own.")
    values = as_numbers(other.iloc[:, 1 + distinct]).to_numpy(dtype="float64")
    return pd.DataFrame(values.T[order], columns=list(names), copy=False)


def _spelled_like(ids: pd.Series, offered: pd.Series) -> pd.Series:
    """A spreadsheet turns 007 into 7, and pandas 7 into 7.0. Undone, unless ids then merge."""
    known, plain = ids.drop_duplicates(), r"^0+(?=\d+(\.0)?$)|(?<=\d)\.0$"
    spellings = known.set_axis(known.replace(plain, "", regex=True))
    if known.isin(offered).all() or not spellings.index.is_unique:
        return offered
    return offered.replace(plain, "", regex=True).map(spellings)


def _positions(ids: pd.Series, offered: pd.Series, file: str) -> np.ndarray:
    """Where each id lies among those offered."""
    if len(absent := ids[~ids.isin(offered)]):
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
