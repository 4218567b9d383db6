"""The features X: tables, sparse matrices, images and image files, read without needless copies."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from latentiv.core import limits
from latentiv.core.matrix import DaskMatrix, Matrix, float_type
from latentiv.errors import InputError
from latentiv.files.columns import unique_names
from latentiv.inputs import annotated, frames
from latentiv.records import record

Layout = Literal["table", "grey", "channels_first", "channels_last"]


@record("feature_schema")
class FeatureSchema:
    """What one row of X looked like in training."""

    shape: tuple[int, ...]  # (columns,) or (channels, height, width)
    layout: Layout
    columns: tuple[str, ...] | None  # None where X had no names
    path_column: str | None  # the column that named image files
    layer: str | None = None  # of an AnnData

    @property
    def names(self) -> tuple[str, ...]:
        """The features of a table by name, or as x0, x1, ...; none for images."""
        if self.layout != "table":
            return ()
        return self.columns or tuple(f"x{position}" for position in range(self.shape[0]))

    def read(self, data: Any) -> tuple[Any, pd.Index | None]:
        """New rows in the training layout, and their labels."""
        if found_matrix := _as_matrix(data, self.layer if annotated.is_anndata(data) else None):
            return self._matched(*found_matrix), frames.row_labels(data)
        needed = self.columns or ((self.path_column,) if self.path_column else ())
        table = frames.labelled(frames.as_rows(data, needed) if needed else data, "X")
        if table is not None:
            data = table
            if needed and isinstance(table, pd.DataFrame):
                data = frames.select(frames.as_frame(table, "X", "x"), needed, "X")
        x, found = read_features(data)
        if found.shape != self.shape:
            raise InputError(self._mismatch(found, np.ndim(data) == 1))
        return x, frames.row_labels(data)

    def _matched(self, x: Matrix, names: tuple[str, ...] | None) -> Any:
        if names and self.columns:
            positions = pd.DataFrame([np.arange(len(names))], columns=names)
            x = x.columns(frames.select(positions, self.columns, "X").to_numpy()[0])
        if x.shape[1:] != self.shape:
            raise InputError(self._mismatch(FeatureSchema(x.shape[1:], "table", None, None), False))
        return x.or_array()

    def as_given(self, x: np.ndarray) -> np.ndarray:
        """Rows with their image axes back in the user's order."""
        if self.layout == "grey":
            return x[:, 0]
        return np.moveaxis(x, 1, -1) if self.layout == "channels_last" else x

    def _mismatch(self, found: FeatureSchema, flat: bool) -> str:
        if self.layout == found.layout == "table":
            hint = " Reshape your data with X.reshape(1, -1) if it is one row." if flat else ""
            return (
                f"X has {found.shape[0]} features, but LatentIV is expecting {self.shape[0]} "
                f"features as input.{hint}"
            )
        return (
            f"Each row of X has shape {found.shape}, but the model was fitted on {self.shape} "
            "(for images: channels, height, width). A single image needs a leading axis."
        )


def read_features(data: Any, layer: str | None = None) -> tuple[Any, FeatureSchema]:
    """X as floats of shape (rows, columns) or (rows, channels, height, width), NaN if missing.

    An array or table that is already float32 or float64 is viewed, not copied. What is wide, and
    sparse or not in memory, stays so as a `Matrix`.
    """
    if found := _as_matrix(data, layer):
        matrix, names = found
        return matrix.or_array(), FeatureSchema(matrix.shape[1:], "table", names, None, layer)
    table = frames.labelled(data, "X")
    if table is None:
        array = np.atleast_1d(frames.as_array(data, "X"))
        if array.dtype.kind in "biufc" or array.ndim > 2:
            return _from_array(array)
    frame = frames.as_frame(array if table is None else table, "X", "x")
    if images := _from_image_files(frame):
        return images
    _check_table(frame.shape)
    named = isinstance(table, pd.DataFrame) or bool(frames.given_names(table))
    columns = tuple(frame.columns) if named else None
    return _table_values(frame), FeatureSchema((frame.shape[1],), "table", columns, None)


def _as_matrix(data: Any, layer: str | None) -> tuple[Matrix, tuple[str, ...] | None] | None:
    """X with its columns' names, if it is sparse, in a file, a Dask array or an AnnData."""
    names = data.names if isinstance(data, Matrix) else None
    if annotated.is_anndata(data):
        data, names = annotated.features_of(data, layer), unique_names(data.var_names)
    elif layer is not None:
        raise InputError("`layer` names a layer of an AnnData, and X is none.")
    elif isinstance(data, pd.DataFrame) and data.shape[1] and all(map(_is_sparse, data.dtypes)):
        data, names = data.sparse.to_coo(), unique_names(data.columns)
    elif not (isinstance(data, Matrix) or sparse.issparse(data) or _is_dask_table(data)):
        return None
    if _is_dask_table(data):
        data = data.compute_chunk_sizes() if np.isnan(data.shape).any() else data
    elif data.ndim == 1:
        data = data.reshape(-1, 1)
    _check_table(data.shape, any_cells=True)
    if not isinstance(data, Matrix):
        _float_type(data.dtype)
    return DaskMatrix(data) if _is_dask_table(data) else Matrix.of(data), names


def _is_sparse(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and bool(dtype.fill_value == 0)


def _is_dask_table(data: Any) -> bool:
    return hasattr(data, "numblocks") and data.ndim == 2


def _float_type(dtype: np.dtype) -> np.dtype:
    if dtype.kind == "c":
        raise InputError("Complex data not supported: X must hold real numbers.")
    return float_type(dtype)


def _check_table(shape: tuple[int, ...], any_cells: bool = False) -> None:
    rows, columns = shape
    if columns == 0:
        raise InputError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    limits.ROWS.check(rows, "X")
    limits.FEATURES.check(columns, "X")
    if not any_cells:
        limits.CELLS.check(rows * columns, "X")


def _from_array(array: np.ndarray) -> tuple[np.ndarray, FeatureSchema]:
    layout: Layout = "table"
    if array.ndim <= 2:
        array = array[:, None] if array.ndim == 1 else array
        _check_table(array.shape)
    else:
        array, layout = _channels_first(array)
    x = array.astype(_float_type(array.dtype), copy=False)
    return x, FeatureSchema(x.shape[1:], layout, None, None)


def _channels_first(images: np.ndarray) -> tuple[np.ndarray, Layout]:
    if images.ndim > 4 or images.dtype.kind not in "biuf" or 0 in images.shape[1:]:
        raise InputError(
            f"X has shape {images.shape} and type {images.dtype}. Images must be numbers of shape "
            "(rows, height, width), with an optional axis of channels before or after the pixels."
        )
    layout: Layout = "channels_first"
    if images.ndim == 3:
        images, layout = images[:, None], "grey"
    elif images.shape[3] <= images.shape[1]:  # an image has fewer channels than pixels a side
        images, layout = np.moveaxis(images, -1, 1), "channels_last"
    limits.IMAGE_SIDE.check(max(images.shape[2:]), "Each image of X")
    limits.IMAGE_CHANNELS.check(images.shape[1], "Each image of X")
    limits.ROWS.check(len(images), "X")
    limits.CELLS.check(images.size, "X")
    return images, layout


def _table_values(frame: pd.DataFrame) -> np.ndarray:
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return np.asarray(frame.to_numpy(dtype=_float_type(np.result_type(*dtypes))))
    x = np.empty(frame.shape, order="F")
    for position, (_, column) in enumerate(frame.items()):
        x[:, position] = frames.as_numbers(column, "X")
    return x


def _from_image_files(frame: pd.DataFrame) -> tuple[np.ndarray, FeatureSchema] | None:
    """The images, if X is one column that names their files. A row without a path is missing."""
    if frame.shape[1] != 1 or frame.dtypes.iloc[0].kind not in "OU":
        return None
    from latentiv.files.images import holds_image_paths, read_images  # loads the file readers

    paths = frame.iloc[:, 0]
    if not holds_image_paths(paths.dropna()):
        return None
    x, found = _from_array(read_images(paths.dropna()))
    if paths.hasnans:
        images, x = x, np.full((len(paths), *found.shape), np.nan, dtype=x.dtype)
        x[paths.notna().to_numpy()] = images
    return x, FeatureSchema(found.shape, found.layout, None, str(paths.name))
