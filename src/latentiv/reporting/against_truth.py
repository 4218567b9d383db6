"""A simulated run beside its world's truth: one sheet of four panels, and the scores' meanings."""

import io
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from PIL import Image

from latentiv.reporting.style import (
    INK,
    MODEL,
    NAIVE,
    PANEL_INCHES,
    SHADE,
    Plot,
    drawable,
    png,
    round_ticks,
    span,
    styled,
)
from latentiv.simulation import Predictions, Truth, align

SHEET = "evaluation"
SCORES = {
    "latent_r2": ("Latent R²", "The share of the true treatment's variance that was recovered"),
    "effect_error": ("Effect error", "Of the treatment's effect, on fresh rows"),
    "shifted_error": ("Shifted error", "The same, with the instruments moved off their range"),
    "tried_error": (
        "Tried-action error",
        "Of the mean outcome, under actions of the training rows",
    ),
    "do_error": ("New-action error", "The same, outside the training range, or at a trial's arms"),
}
_POINTS = 600
_COLOURS = {"naive": NAIVE, "model": MODEL}
_PANEL_HEIGHT = 3.4
_MARGINS = (0.19, 0.15, 0.77, 0.62)  # left, bottom, width and height of a panel in its quarter


@styled()
def draw_evaluation(
    predictions: Mapping[str, Predictions],
    do_curve: pd.DataFrame,
    truth: Truth,
    metrics: Mapping[str, Any],
) -> dict[str, bytes]:
    """A PNG image: latent recovery, the effect, interventions, and shifted instruments."""
    figure = Plot(figsize=(2 * PANEL_INCHES[0], 2 * _PANEL_HEIGHT))
    latents, effect, actions, last = (
        figure.add_axes(tuple(np.add(_MARGINS, [column, row, 0, 0]) / 2))
        for row, column in product((1, 0), (0, 1))
    )
    for panel in figure.axes:
        round_ticks(panel)

    z = truth.test.z
    rows = slice(_POINTS // z.shape[1])
    _against(latents, z[rows], {"model": align(predictions["model"].z, z)[rows]}, "latent")
    _caption(latents, f"Latents, aligned: R² {metrics['latent_r2']:.3f}")

    estimates = {name: predictions[name].effect[:_POINTS] for name in _COLOURS}
    _against(effect, truth.test.effect[:_POINTS], estimates, "effect f(Z)")
    _caption(effect, f"Effect: error {metrics['effect_error']:.3g}")

    _interventions(actions, do_curve, truth)
    _caption(actions, "Mean outcome under an action")

    if truth.shifts:
        keys = ["effect_error", *(f"shifted_error_{shift:g}" for shift in truth.shifts)]
        for name, scores in ("naive", metrics["naive"]), ("model", metrics):
            errors = [scores[key] for key in keys]
            last.plot([0, *truth.shifts], errors, "o-", c=_COLOURS[name], label=name)
        last.set_ylim(bottom=0)
        last.set(xlabel="shift of their mean", ylabel="effect error")
        _caption(last, "Shifted instruments")
    else:
        means = {"naive": do_curve["naive"].to_numpy(), "model": do_curve["estimate"].to_numpy()}
        _against(last, do_curve["truth"].to_numpy(), means, "mean outcome", size=8)
        _caption(last, "Each action against its truth")
    return {SHEET: png(figure)}


def quarters(sheet: bytes) -> list[bytes]:
    """The sheet's panels apart, so that a narrow page can stack them and need not shrink them."""
    image, parts = Image.open(io.BytesIO(sheet)), []
    width, height = image.width // 2, image.height // 2
    for top, left in product((0, height), (0, width)):
        stream = io.BytesIO()
        image.crop((left, top, left + width, top + height)).save(stream, "png", compress_level=3)
        parts.append(stream.getvalue())
    return parts


def _caption(panel: Axes, title: str) -> None:
    panel.set_title(title, size=10, weight="bold", y=1.22, x=0.42)
    panel.legend(loc="lower center", bbox_to_anchor=(0.42, 0.98), ncols=3)


def _against(
    panel: Axes, true: np.ndarray, estimates: dict[str, np.ndarray], what: str, size: float = 3
) -> None:
    for name, estimate in estimates.items():
        panel.plot(true.ravel(), estimate.ravel(), ".", ms=size, c=_COLOURS[name], label=name)
    panel.axline((true.mean(),) * 2, slope=1, c=INK, lw=0.8, label="perfect")
    panel.set(xlabel=f"true {what}", ylabel="estimate")


def _interventions(panel: Axes, curve: pd.DataFrame, truth: Truth) -> None:
    limits = span(curve[["estimate", "naive", "truth", "lower", "upper"]])
    lower, upper = drawable(curve[["lower", "upper"]], limits).T
    band: dict[str, Any] = {"color": MODEL, "alpha": 0.25, "label": "95% interval"}
    if np.isin(truth.sweep.a, (0, 1)).all():  # a trial's arms
        x, marks, label = np.arange(len(curve)), ("x", "s", "_"), "arm"
        panel.vlines(x, lower, upper, linewidth=7, **band)
    else:
        x, marks, label = truth.sweep.a[:, 0], ("-", "-", "--"), "every instrument set to"
        if len(inside := x[curve["distance"].to_numpy() == 0]):
            panel.axvspan(inside.min(), inside.max(), color=SHADE, label="training range")
        panel.fill_between(x, lower, upper, linewidth=0, **band)
    panel.plot(x, curve["naive"], marks[0], c=NAIVE, ms=5, label="naive")
    panel.plot(x, curve["estimate"], marks[1], c=MODEL, ms=4, label="model")
    panel.plot(x, curve["truth"], marks[2], c=INK, ms=14, label="truth")
    panel.set(xlabel=label, ylabel="E[Y | do(A)]", ylim=limits)
