"""What all figures share. They are made without pyplot, so they need no display and never leak."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

MODEL, NAIVE, SHADE = "#1f5fa8", "#c2571a", "#e9ecef"
INK, GREY, ALARM = "#1c2024", "#6e7781", "#b3202c"
PANEL_INCHES = (3.7, 2.7)  # as wide as a phone, so that text keeps its size there
_LEGEND_INCHES = 0.65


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
            "legend.fontsize": 9,
            "legend.columnspacing": 1.0,
            "legend.handlelength": 1.6,
            "legend.handletextpad": 0.5,
            "legend.labelspacing": 0.25,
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


def single(height: float = 2.1, left: float = 0.2, bottom: float = 0.5) -> Axes:
    """A figure's only panel, `height` inches tall, with room for a legend above it.

    Fixed margins halve the time of a layout engine, which draws everything twice.
    """
    total = bottom + height + _LEGEND_INCHES
    figure = Plot(figsize=(PANEL_INCHES[0], total))
    return figure.add_axes((left, bottom / total, 0.96 - left, height / total))


def with_legend(panel: Axes, columns: int = 2) -> Figure:
    """The figure of a `single` panel, with its legend."""
    figure = panel.get_figure(root=True)
    assert figure is not None
    place = (0.5, panel.get_position().y1)
    figure.legend(loc="lower center", bbox_to_anchor=place, ncols=columns)
    return figure


def round_ticks(panel: Axes) -> None:
    panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def span(values: ArrayLike) -> tuple[float, float]:
    """Limits that hold every finite value, with a margin."""
    values = np.asarray(values, dtype=float)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    margin = 0.06 * (high - low) or 1.0
    return low - margin, high + margin


def drawable(ends: ArrayLike, limits: tuple[float, float]) -> np.ndarray:
    """An unbounded interval runs off the panel, whereas infinity would not be drawn at all."""
    low, high = limits
    return np.clip(np.asarray(ends, dtype=float), 2 * low - high, 2 * high - low)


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
