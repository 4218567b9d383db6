"""Images named in a column of file paths."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from latentiv.core import limits
from latentiv.errors import InputError

_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp")
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")
_MEASURED_MODES = ("I", "F", "I;16", "I;16B", "I;16L")
_GREY_MODES = ("1", "L", "LA")


def holds_image_paths(column: pd.Series) -> bool:
    if is_numeric_dtype(column):
        return False
    return bool(column.head(100).astype("str").str.lower().str.endswith(_SUFFIXES).any())


def read_images(paths: Iterable[str | Path], folder: str | Path = ".") -> np.ndarray:
    """Read images of one size as float32 (rows, channels, height, width), in their own values.

    Relative paths start at `folder`. Grey images have one channel and all others three.
    """
    column = paths if isinstance(paths, pd.Series) else pd.Series(list(paths))
    if column.empty:
        raise InputError("There are no image paths.")
    images = None
    for position, (row, path) in enumerate(column.items()):
        if pd.isna(path):
            raise InputError(f"Row {row} has no image path.")
        pixels = _pixels(Path(folder, str(path).replace("\\", "/")), row)
        if images is None:
            limits.CELLS.check(len(column) * pixels.size, "The set of images")
            images = np.empty((len(column), *pixels.shape), dtype=np.float32)
        if pixels.shape != images.shape[1:]:
            raise InputError(
                f"The image in row {row} ({path}) is {_describe(pixels.shape)}, and the first is "
                f"{_describe(images.shape[1:])}. All images must be alike."
            )
        images[position] = pixels
    assert images is not None
    return images


def _pixels(path: Path, row: object) -> np.ndarray:
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=_FORMATS) as stored:
            limits.IMAGE_SIDE.check(max(stored.size), f"The image in row {row} ({path})")
            if getattr(stored, "n_frames", 1) > 1 and stored.format != "MPO":
                raise InputError(f"The image in row {row} ({path}) has several frames.")
            image = ImageOps.exif_transpose(stored)
            if image.mode not in _MEASURED_MODES:
                image = image.convert("L" if image.mode in _GREY_MODES else "RGB")
            return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image in row {row}: {error}") from None


def _describe(shape: tuple[int, ...]) -> str:
    channels, height, width = shape
    return f"{width} x {height} in {'grey' if channels == 1 else 'colour'}"
