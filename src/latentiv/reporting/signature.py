"""The features that make up the causal factor: the leading ones, or for images a picture."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from latentiv.reporting.forest import draw_intervals, rows_panel
from latentiv.reporting.style import GREY, MODEL, PANEL_INCHES, Plot, span, with_legend

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV

MOST_FEATURES = 12
_MOST_CHANNELS = 3
_STEPS = {"lower outcome": -2, "mean image": 0, "higher outcome": 2}  # in sd of the causal factor
_FADED = 0.25


def called_signature(fitted: LatentIV, level: float = 0.95) -> pd.DataFrame:
    """`signature`, with whether each feature is `called`, and the `unit` in which it is drawn."""
    table, model = fitted.signature(level), fitted.model_
    # Compressed features share their units, which for counts are not those of the decoder.
    unit = 1.0 if model.compression else model.decoder.feature_scale
    return table.assign(called=table["q_value"] <= 1 - level, unit=unit)


def leading(signature: pd.DataFrame) -> pd.DataFrame:
    """The called features that change most, and then those nearest to being called."""
    sizes = (signature["estimate"] / signature["unit"]).abs()
    order = np.lexsort([-sizes, signature["q_value"].mask(signature["called"], 0)])
    return signature.iloc[order[:MOST_FEATURES]]


def draw_signature(fitted: LatentIV, level: float = 0.95) -> Figure:
    signature = called_signature(fitted, level)
    if not fitted.schema_.features.names:
        return _draw_picture(fitted, signature)
    top = leading(signature)
    values = top[["estimate", "lower", "upper"]].div(top["unit"], axis="index")
    panel, rows, called = rows_panel(list(top.index), 0.28), np.arange(len(top)), top["called"]
    panel.set_xlim(span([0, *values.to_numpy().ravel()]))
    draw_intervals(panel, rows[called], values[called], f"called, q ≤ {1 - level:.2g}", MODEL, "o")
    draw_intervals(panel, rows[~called], values[~called], "not called", GREY, "x")
    figure, unit = with_legend(panel), "" if fitted.model_.compression else " in the feature's sd"
    figure.supxlabel(
        f"change{unit} per sd of causal factor\nwith {100 * level:g}% intervals",
        size=9,
        y=0.02 / figure.get_figheight(),
    )
    return figure


def _draw_picture(fitted: LatentIV, signature: pd.DataFrame) -> Figure:
    """Above, the mean image moved along the signature. Below, each channel's change."""
    decoder = fitted.model_.decoder
    change, called = (
        signature[c].to_numpy().reshape(decoder.shape) for c in ("estimate", "called")
    )
    mean = decoder.decode(decoder.latents.mean[None])[0]
    width, channels = PANEL_INCHES[0], min(len(change), _MOST_CHANNELS)
    aspect = np.clip(change.shape[1] / change.shape[2], 0.4, 2)
    heights = [aspect * width / 3 + 0.3, aspect * min(width / channels, 2.4) + 0.9]
    figure = Plot(figsize=(width, sum(heights)), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=heights, squeeze=False)[:, 0]

    images = np.stack([mean + step * change for step in _STEPS.values()])
    low, high = np.quantile(images, [0.001, 0.999])
    images = np.clip((images - low) / ((high - low) or 1.0), 0, 1)
    for panel, title, image in zip(above.subplots(1, 3), _STEPS, images, strict=True):
        shown = np.moveaxis(image, 0, -1) if len(image) == 3 else image.mean(0)
        panel.imshow(shown, cmap="gray", vmin=0, vmax=1)
        panel.set_title(title, size=9)

    reach, maps = np.abs(change).max() or 1.0, below.subplots(1, channels, squeeze=False)[0]
    for channel, panel in enumerate(maps):
        opacity = np.where(called[channel], 1.0, _FADED)
        drawn = panel.imshow(change[channel], cmap="RdBu_r", vmin=-reach, vmax=reach, alpha=opacity)
        if len(change) > 1:
            panel.set_title(f"channel {channel}", size=9)
    for panel in figure.axes:
        panel.set(xticks=[], yticks=[])
        panel.spines[:].set(visible=True, color=GREY)
    scale = below.colorbar(drawn, ax=maps, location="bottom", shrink=0.8)
    scale.set_label("change per sd of causal factor; pale if not called", size=9)
    return figure
