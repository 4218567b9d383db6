"""Arms as a forest plot, and many arms as a cloud around the line of full mediation."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentiv.reporting.style import (
    ALARM,
    GREY,
    INK,
    MODEL,
    SHADE,
    drawable,
    round_ticks,
    short,
    single,
    span,
    with_legend,
)

_MARKS = {
    "total": ("total", INK, "o"),
    "through": ("through the treatment", MODEL, "s"),
    "direct": ("direct", GREY, "D"),
}
_LINE_LETTERS = 17


def rows_panel(labels: list[str], row_inches: float) -> Axes:
    """A panel with a labelled row for each estimate, the first on top, and a line at zero."""
    wrapped = [fill(short(label, 2 * _LINE_LETTERS), _LINE_LETTERS) for label in labels]
    letters = max(len(line) for text in wrapped for line in text.splitlines() or [""])
    panel = single(max(row_inches * len(labels), 0.7), 0.06 + 0.02 * max(letters, 3), bottom=0.65)
    round_ticks(panel)
    panel.set_yticks(range(len(labels)), wrapped, size=9, linespacing=0.95)
    panel.tick_params(axis="y", length=0)
    panel.spines["left"].set_visible(False)
    panel.set_ylim(len(labels) - 0.5, -0.5)
    panel.axvline(0, color=INK, linewidth=0.7)
    return panel


def draw_intervals(
    panel: Axes, rows: np.ndarray, values: pd.DataFrame, label: str, colour: str, marker: str
) -> None:
    """`values` has the estimates, lower ends and upper ends. The panel's limits are set already."""
    if values.iloc[:, 0].notna().any():
        estimate, lower, upper = drawable(values, panel.get_xlim()).T
        panel.hlines(rows, lower, upper, color=colour, linewidth=1.4)
        panel.plot(estimate, rows, marker, color=colour, markersize=4, label=label)


def draw_forest(arms: pd.DataFrame, outcome: str, level: float = 0.95) -> Figure:
    """A row for each arm of a `contrast_table`, with the parts that are identified."""
    parts = {part: arms[[part, f"{part}_lower", f"{part}_upper"]] for part in _MARKS}
    parts = {part: own for part, own in parts.items() if part == "total" or own[part].notna().any()}
    panel = rows_panel(list(arms["title"]), 0.4 if len(parts) > 1 else 0.3)
    panel.set_xlim(span([0, *pd.concat(parts, axis="columns").to_numpy().ravel()]))
    rows, leaky = np.arange(len(arms)), arms["leaky"].to_numpy(bool)
    for row, name in zip(rows, panel.get_yticklabels(), strict=True):
        if leaky[row]:
            name.set(color=ALARM, weight="bold")
            panel.axhspan(row - 0.5, row + 0.5, color=ALARM, alpha=0.12, linewidth=0)
        elif row % 2:
            panel.axhspan(row - 0.5, row + 0.5, color=SHADE, alpha=0.6, linewidth=0)
    for position, (part, values) in enumerate(parts.items()):
        at, marked = rows + 0.25 * (position - (len(parts) - 1) / 2), leaky & (part == "direct")
        draw_intervals(panel, at[~marked], values[~marked], *_MARKS[part])
        draw_intervals(panel, at[marked], values[marked], "direct, of a leaky arm", ALARM, "D")
    references = arms["against"].unique()
    against = short(references[0], 18) if len(references) == 1 else "each reference"
    figure = with_legend(panel)
    figure.supxlabel(
        f"change in {short(outcome, 18)} against {against}\nwith {100 * level:g}% intervals",
        size=9,
        y=0.02 / figure.get_figheight(),
    )
    return figure


def draw_every_arm(arms: pd.DataFrame, outcome: str) -> Figure:
    """Each arm's total against its part through the treatment, or without those, against rank."""
    panel, leaky = single(2.5), arms["leaky"].to_numpy(bool)
    round_ticks(panel)
    size = 4 if len(arms) < 300 else 2
    if arms["through"].notna().any():
        x = arms["through"]
        panel.axline((x.mean(),) * 2, slope=1, color=INK, linewidth=0.8, label="no direct effect")
        panel.set_xlabel("part through the treatment")
    else:
        x = arms["total"].rank(method="first")
        ends = arms["total_lower"], arms["total_upper"]
        panel.vlines(x, *ends, color=SHADE, label="95% interval")
        panel.axhline(0, color=INK, linewidth=0.8)
        panel.set_xlabel("rank")
    panel.plot(x[~leaky], arms["total"][~leaky], "o", c=MODEL, ms=size, alpha=0.5, label="arm")
    if leaky.any():
        panel.plot(x[leaky], arms["total"][leaky], "D", color=ALARM, ms=5, label="leaky arm")
    panel.set_ylabel(f"total change in {short(outcome, 18)}")
    return with_legend(panel, columns=3)
