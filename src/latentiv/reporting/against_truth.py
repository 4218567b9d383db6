"""Figures that compare a simulated run with its world's truth."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from latentiv.reporting.style import MODEL, NAIVE, PANEL_INCHES, SHADE, Plot, png, styled
from latentiv.simulation import Predictions, Truth, align

_POINTS = 600
_COLOURS = {"naive": NAIVE, "model": MODEL}


@styled()
def draw_evaluation(
    predictions: Mapping[str, Predictions],
    do_curve: pd.DataFrame,
    truth: Truth,
    metrics: Mapping[str, Any],
) -> dict[str, bytes]:
    """PNG images: latent recovery, the effect, shifted instruments, and interventions."""
    width, height = PANEL_INCHES
    figure = Plot(figsize=(2.3 * width, 2.4 * height))
    margins = {"left": 0.09, "right": 0.98, "top": 0.94, "bottom": 0.08, "hspace": 0.4}
    latents, effect, shifted, actions = figure.subplots(2, 2, gridspec_kw=margins).flat

    z = truth.test.z
    rows = slice(_POINTS // z.shape[1])
    _against(latents, z[rows], {"model": align(predictions["model"].z, z)[rows]}, "latent")
    latents.set_title(f"Latents, aligned: R² {metrics['latent_r2']:.3f}")

    estimates = {name: predictions[name].effect[:_POINTS] for name in _COLOURS}
    _against(effect, truth.test.effect[:_POINTS], estimates, "effect f(Z)")
    effect.set_title(f"Effect: error {metrics['effect_error']:.3g}")
    effect.legend(markerscale=3)

    keys = ["effect_error", *(f"shifted_error_{shift:g}" for shift in truth.shifts)]
    for name, scores in ("naive", metrics["naive"]), ("model", metrics):
        shifted.plot([0, *truth.shifts], [scores[key] for key in keys], "o-", c=_COLOURS[name])
    shifted.set_ylim(bottom=0)
    shifted.set(title="Shifted instruments", xlabel="shift of their mean", ylabel="effect error")

    _interventions(actions, do_curve, truth)
    return {"evaluation": png(figure, dpi=110)}


def _against(panel: Axes, true: np.ndarray, estimates: dict[str, np.ndarray], what: str) -> None:
    for name, estimate in estimates.items():
        panel.plot(true.ravel(), estimate.ravel(), ".", ms=2.5, c=_COLOURS[name], label=name)
    panel.axline((true.mean(),) * 2, slope=1, c="black", lw=0.8)
    panel.set(xlabel=f"true {what}", ylabel="estimate")


def _interventions(panel: Axes, curve: pd.DataFrame, truth: Truth) -> None:
    together = not np.isin(truth.sweep.a, (0, 1)).all()  # otherwise a trial's arms
    x = truth.sweep.a[:, 0] if together else np.arange(len(curve))
    if together and len(inside := x[curve["distance"].to_numpy() == 0]):
        panel.axvspan(inside.min(), inside.max(), color=SHADE, label="training range")
    panel.plot(x, curve["naive"], c=NAIVE)
    panel.plot(x, curve["estimate"], c=MODEL)
    panel.plot(x, curve["truth"], "--", c="black", label="truth")
    panel.set_ylim(panel.get_ylim())  # an unbounded band must not flatten the curves
    band = curve[["lower", "upper"]].clip(*panel.get_ylim())
    panel.fill_between(x, band["lower"], band["upper"], color=MODEL, alpha=0.2, lw=0, label="95%")
    panel.set(title="E[Y | do(A)]", xlabel="every instrument set to" if together else "arm")
    panel.legend()
