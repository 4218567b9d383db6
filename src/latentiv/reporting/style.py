"""What all figures share. They are made without pyplot, so they need no display and never leak."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MODEL, NAIVE, SHADE = "#1f5fa8", "#c2571a", "#e9ecef"
PANEL_INCHES = (3.7, 2.7)


class Plot(Figure):
    """A figure that a notebook displays even though pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return png(self, dpi=100)


@contextmanager
def styled() -> Iterator[None]:
    # Without parse_math, a dollar sign in a column's name stays a dollar sign.
    with matplotlib.rc_context(
        {
            "text.parse_math": False,
            "text.usetex": False,
            "axes.formatter.use_mathtext": False,
            "axes.formatter.limits": (-4, 6),
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
        }
    ):
        yield


def panels(count: int, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels in rows."""
    columns = min(count, columns)
    rows = ceil(count / columns)
    width, height = PANEL_INCHES
    figure = Plot(figsize=(width * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def short(text: str, length: int = 28) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    # Long names often share their start, so the middle is what goes.
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def png(figure: Figure, dpi: int = 150) -> bytes:
    stream = io.BytesIO()
    with styled(), warnings.catch_warnings():
        # The page repeats each name as text, so a script that the font lacks costs nothing.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(stream, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return stream.getvalue()
