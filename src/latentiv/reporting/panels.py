"""One panel of the mean outcome against an action or a treatment."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentiv.reporting.style import (
    INK,
    MODEL,
    NAIVE,
    SHADE,
    drawable,
    panels,
    round_ticks,
    short,
    single,
    span,
    with_legend,
)

_LABEL_LETTERS, _AXIS_LETTERS = 12, 36


class CurvePanels:
    """Draws `action_curves` or `dose_response`, all on one scale.

    `seen` has the training range of each curve that runs past it. An estimate that `is_naive` is
    not called causal, and has no second naive line beside it.
    """

    def __init__(
        self,
        curves: pd.DataFrame,
        outcome: str,
        is_naive: bool,
        seen: dict[str, tuple[float, float]] | None = None,
    ) -> None:
        curves = curves.drop(columns="naive", errors="ignore") if is_naive else curves
        self._curves = {
            str(name): own for name, own in curves.groupby(curves.columns[0], sort=False)
        }
        self._outcome, self._seen, self._limits = outcome, seen or {}, _outcome_range(curves)
        self._label = "naive estimate" if is_naive else "causal estimate"

    def together(self, level: float) -> Figure:
        figure, axes = panels(len(self._curves))
        for panel, name in zip(axes, self._curves, strict=True):
            self._draw(panel, name, level)
        keys = {k.get_label(): k for panel in axes for k in panel.get_legend_handles_labels()[0]}
        per_row = 2 if len(axes) == 1 else 5
        figure.legend(handles=list(keys.values()), loc="outside upper center", ncols=per_row)
        figure.set_figheight(figure.get_figheight() + 0.5)
        return figure

    def alone(self, name: str) -> Figure:
        is_slanted = _is_crowded(self._curves[name]["label"].dropna())
        panel = single(bottom=0.85 if is_slanted else 0.5)
        self._draw(panel, name, 0.95)
        return with_legend(panel)

    def _draw(self, panel: Axes, name: str, level: float) -> None:
        curve, band = self._curves[name], f"{100 * level:g}% interval"
        lower, upper = (drawable(curve[end], self._limits) for end in ("lower", "upper"))
        round_ticks(panel)
        if curve["value"].notna().all():
            x, line, naive_line, gap = curve["value"].to_numpy(), "-", "--", 0.0
            if name in self._seen:
                panel.axvspan(*self._seen[name], color=SHADE, linewidth=0, label="training range")
            panel.fill_between(x, lower, upper, color=MODEL, alpha=0.22, linewidth=0, label=band)
            panel.margins(x=0 if name in self._seen else 0.02)
        else:
            x, line, naive_line, gap = np.arange(len(curve)), "s", "x", min(0.04 * len(curve), 0.25)
            panel.vlines(x, lower, upper, color=MODEL, alpha=0.3, linewidth=7, label=band)
            labels = [short(label, _LABEL_LETTERS) for label in curve["label"]]
            slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if _is_crowded(labels) else {}
            panel.set_xticks(x, labels, size="small", **slant)
            panel.set_xlim(-0.5, len(curve) - 0.5)
        panel.plot(x, curve["estimate"], line, color=MODEL, linewidth=2, ms=5, label=self._label)
        if "naive" in curve:
            panel.plot(x + gap, curve["naive"], naive_line, c=NAIVE, ms=5, label="naive regression")
        if "observed" in curve:
            panel.plot(x - gap, curve["observed"], "o", color=INK, ms=3.5, label="observed mean")
        panel.set(xlabel=short(name, _AXIS_LETTERS), ylabel=short(self._outcome), ylim=self._limits)


def _is_crowded(labels: Any) -> bool:
    return len(labels) * min(_LABEL_LETTERS, max(map(len, labels), default=0)) > _AXIS_LETTERS


def _outcome_range(curves: pd.DataFrame) -> tuple[float, float]:
    """Every line and mean, and the bands unless they would squash those into a tenth."""
    low, high = span(curves.filter(["estimate", "naive", "observed"]))
    widths = (curves["upper"] - curves["lower"]).to_numpy()
    widths = widths[np.isfinite(widths)]
    room = max(4.5 * (high - low), 2 * np.median(widths) if len(widths) else 0.0)
    ends = curves[["lower", "upper"]].replace([np.inf, -np.inf], np.nan).to_numpy().ravel()
    return span([low, high, *ends.clip(low - room, high + room)])
