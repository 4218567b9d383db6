"""Matplotlib figures of a fitted model."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.utils.validation import check_is_fitted

from latentiv.core.sample import Array, Sample
from latentiv.errors import InputError
from latentiv.inputs.covariates import Covariate
from latentiv.reporting.curves import (
    action_curves,
    latent_profiles,
    latent_sweeps,
    shown_actions,
    training_sample,
)
from latentiv.reporting.style import (
    MODEL,
    NAIVE,
    PANEL_INCHES,
    SHADE,
    Plot,
    panels,
    png,
    short,
    styled,
)

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV

_IMAGE_STEPS = np.arange(-2.0, 3.0)


@styled()
def plot_actions(
    fitted: LatentIV, X: Any = None, y: Any = None, *, level: float = 0.95, **fit_inputs: Any
) -> Figure:
    """The outcome against each action, with its band and the training range shaded.

    Pass the arguments of `fit` again to draw the naive regression beside it.
    """
    check_is_fitted(fitted)
    sample = None if X is None else training_sample(fitted, X, y, **fit_inputs)
    curves, columns = action_curves(fitted, sample, level), shown_actions(fitted)
    figure, axes = panels(len(columns))
    for panel, column in zip(axes, columns, strict=True):
        _draw_action(panel, curves, column, fitted.schema_.outcome.name)
    keys = {key.get_label(): key for panel in axes for key in panel.get_legend_handles_labels()[0]}
    per_row = 2 if len(axes) == 1 else 4
    figure.legend(handles=list(keys.values()), loc="outside upper center", ncols=per_row)
    return figure


@styled()
def plot_latents(fitted: LatentIV) -> Figure:
    """What each latent stands for: the features that follow it, or the images along it."""
    check_is_fitted(fitted)
    if not fitted.schema_.features.names:
        sweeps = latent_sweeps(fitted, _IMAGE_STEPS)
        figure, axes = panels(len(sweeps), columns=1)
        figure.set_size_inches(6, 1.7 * len(sweeps))
        for panel, name, images in zip(axes, fitted.get_feature_names_out(), sweeps, strict=False):
            _draw_images(panel, images, sweeps)
            panel.set_ylabel(name)
        return figure
    profiles = latent_profiles(fitted)
    figure, axes = panels(len(profiles))
    for panel, (name, profile) in zip(axes, profiles.items(), strict=True):
        panel.barh(range(len(profile)), profile["in_sd"], color=MODEL)
        panel.set_yticks(range(len(profile)), [short(name, 18) for name in profile.index])
        panel.axvline(0, color="black", linewidth=0.8)
        panel.set(title=f"One sd more of {short(name, 18)}", xlabel="change in feature (sd)")
        panel.invert_yaxis()
    return figure


@styled()
def plot_strength(fitted: LatentIV) -> Figure:
    """The share of variance that the instruments explain along each direction of the treatment."""
    check_is_fitted(fitted)
    if fitted.checks_ is None or not fitted.checks_.strength:
        raise InputError("Strength is measured on held-out rows, and this model has none.")
    strength = fitted.checks_.strength
    figure, (panel,) = panels(1)
    bars = panel.bar(range(1, len(strength) + 1), strength, color=MODEL, width=0.6)
    panel.bar_label(bars, fmt="{:.1%}", fontsize="small")
    panel.set(xlabel="direction, strongest first", ylabel="explained by instruments", ylim=(0, 1.1))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


@styled()
def report_figures(
    fitted: LatentIV,
    sample: Sample | None = None,
    curves: pd.DataFrame | None = None,
    *,
    reference: Any = None,
) -> dict[str, bytes]:
    """The report's PNG images by name: `action_1`, ..., and for images `latent_1`, ....

    Each holds one panel, so that a page can wrap them to any width.
    """
    curves = action_curves(fitted, sample) if curves is None else curves
    images = {}
    for number, column in enumerate(shown_actions(fitted), start=1):
        # Fixed margins halve the time of a layout engine, which draws everything twice.
        figure = Plot(figsize=PANEL_INCHES)
        bottom = 0.3 if column.levels and _crowded(column.levels) else 0.17
        panel = figure.add_axes((0.22, bottom, 0.74, 0.94 - bottom))
        _draw_action(panel, curves, column, fitted.schema_.outcome.name)
        images[f"action_{number}"] = png(figure)
    if not fitted.schema_.features.names:
        sweeps = latent_sweeps(fitted, _IMAGE_STEPS)
        for number, sweep in enumerate(sweeps, start=1):
            figure = Plot(figsize=(PANEL_INCHES[0], 1.15))
            _draw_images(figure.add_axes((0, 0.25, 1, 0.75)), sweep, sweeps)
            images[f"latent_{number}"] = png(figure)
    return images


def _draw_action(panel: Axes, curves: pd.DataFrame, column: Covariate, outcome: str) -> None:
    low, high = _outcome_range(curves)
    curve = curves[curves["action"] == column.name]
    # An unbounded band fills the panel, whereas infinity would not be drawn at all.
    lower, upper = (curve[end].clip(2 * low - high, 2 * high - low) for end in ("lower", "upper"))
    if curve["value"].notna().all():
        x, line, naive_line = curve["value"].to_numpy(), "-", "--"
        panel.axvspan(column.low, column.high, color=SHADE, linewidth=0, label="training range")
        panel.fill_between(x, lower, upper, color=MODEL, alpha=0.22, linewidth=0, label="interval")
        panel.set_xlim(x[0], x[-1])
        panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    else:
        x, line, naive_line = np.arange(len(curve)), "o", "x"
        panel.vlines(x, lower, upper, color=MODEL, alpha=0.3, linewidth=9, label="interval")
        slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if _crowded(curve["label"]) else {}
        panel.set_xticks(x, [short(label, 12) for label in curve["label"]], size="small", **slant)
        panel.set_xlim(-0.5, len(curve) - 0.5)
    panel.plot(x, curve["estimate"], line, color=MODEL, linewidth=2, label="causal estimate")
    if "naive" in curve:
        panel.plot(x, curve["naive"], naive_line, color=NAIVE, label="naive regression")
    panel.set(xlabel=short(column.name, 36), ylabel=short(outcome), ylim=(low, high))
    panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _crowded(labels: Any) -> bool:
    return len(labels) * min(12, max(map(len, labels))) > 36


def _outcome_range(curves: pd.DataFrame) -> tuple[float, float]:
    """One scale for all panels: every curve, and the bands as far as they leave it legible."""
    lines = curves.filter(["estimate", "naive"]).to_numpy()
    widths = (curves["upper"] - curves["lower"]).to_numpy()
    widths = widths[np.isfinite(widths)]
    room = max(np.ptp(lines) / 2, np.median(widths) if len(widths) else 0.0) or 1.0
    low = max(min(lines.min(), curves["lower"].min()), lines.min() - room)
    high = min(max(lines.max(), curves["upper"].max()), lines.max() + room)
    return low - 0.1 * room, high + 0.1 * room


def _draw_images(panel: Axes, images: Array, every_image: Array) -> None:
    """A strip of images, on a brightness scale that all strips share."""
    low, high = np.quantile(every_image, [0.001, 0.999])
    strip = np.clip((np.concatenate(images, axis=-1) - low) / ((high - low) or 1.0), 0, 1)
    strip = np.moveaxis(strip, 0, -1) if len(strip) == 3 else strip.mean(0)
    panel.imshow(strip, cmap="gray", vmin=0, vmax=1)
    width = images.shape[-1]
    edges = width * np.arange(len(images)) - 0.5
    panel.set_xticks(
        edges + width / 2, [f"{step:+g} sd" if step else "mean" for step in _IMAGE_STEPS]
    )
    panel.set_yticks([])
    for edge in edges[1:]:
        panel.axvline(edge, color="white")
