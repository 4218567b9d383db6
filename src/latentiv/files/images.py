"""Images named in a column of file paths."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from latentiv.core import limits
from latentiv.core.locations import Location, Place, locate, reaching
from latentiv.errors import InputError

_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp")
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")
_MEASURED_MODES = ("I", "F", "I;16", "I;16B", "I;16L")
_GREY_MODES = ("1", "L", "LA")
_ORIENTATION, _BITS, _PLANAR = 274, 258, 284  # TIFF's tags, which EXIF shares
# For each orientation: whether to swap the axes, and then which of them to reverse.
_UPRIGHT = {
    2: (0, [2]),
    3: (0, [1, 2]),
    4: (0, [1]),
    5: (1, []),
    6: (1, [2]),
    7: (1, [1, 2]),
    8: (1, [1]),
}


def holds_image_paths(column: pd.Series) -> bool:
    return any(str(cell).strip().lower().endswith(_SUFFIXES) for cell in column.head(100))


def read_images(paths: Iterable[str | Path], folder: Location = ".") -> np.ndarray:
    """Read images of one size as float32 (rows, channels, height, width), in their own values.

    Relative paths start at `folder`. Grey images have one channel and all others three.
    """
    column = paths if isinstance(paths, pd.Series) else pd.Series(list(paths))
    if column.empty:
        raise InputError("There are no image paths.")
    start = locate(folder)
    for position, (row, path) in enumerate(column.items()):
        if pd.isna(path):
            raise InputError(f"Row {row} has no image path.")
        subject = f"The image in row {row} ({path})"
        pixels = _pixels(start / str(path).replace("\\", "/"), subject)
        if position == 0:
            limits.CELLS.check(len(column) * pixels.size, "The set of images")
            images, first = np.empty((len(column), *pixels.shape), np.float32), _describe(pixels)
        if (kind := _describe(pixels)) != first:
            raise InputError(f"{subject} is {kind}, and the first is {first}. All must be alike.")
        images[position] = pixels
    return images


def _pixels(place: Place, subject: str) -> np.ndarray:
    from PIL import Image, ImageOps

    try:
        with reaching(place):
            content = place.read_bytes()  # Pillow scrambles a rotated TIFF that it opens by name
        stored = Image.open(io.BytesIO(content), formats=_FORMATS)
        limits.IMAGE_SIDE.check(max(stored.size), subject)
        if getattr(stored, "n_frames", 1) > 1 and stored.format != "MPO":
            raise InputError(f"{subject} has several frames.")
        tags = stored.getexif()
        bits = content[24] if stored.format == "PNG" else np.max(tags.get(_BITS, 8))
        if bits == 16 and stored.format in ("PNG", "TIFF") and stored.mode in ("RGB", "RGBA"):
            from imagecodecs import png_decode, tiff_decode  # Pillow keeps only the high byte

            decoded = png_decode(content) if stored.format == "PNG" else tiff_decode(content)
            pixels = np.moveaxis(decoded, 0 if tags.get(_PLANAR) == 2 else 2, 0)
            swap, reverse = _UPRIGHT.get(tags.get(_ORIENTATION, 1), (0, []))
            return np.flip(pixels.swapaxes(1, 1 + swap), tuple(reverse))[
                : 1 if len(pixels) < 3 else 3
            ]
        image = ImageOps.exif_transpose(stored)
        if image.mode not in _MEASURED_MODES:
            image = image.convert("L" if image.mode in _GREY_MODES else "RGB")
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    except (OSError, RuntimeError, Image.DecompressionBombError) as error:
        raise InputError(f"{subject} cannot be read: {error}") from None


def _describe(pixels: np.ndarray) -> str:
    channels, height, width = pixels.shape
    depth = f"{8 * pixels.itemsize}-bit{' floating-point' * (pixels.dtype.kind == 'f')}"
    return f"{width} x {height} in {'grey' if channels == 1 else 'colour'}, {depth}"
