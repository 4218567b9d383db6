"""A study's figures, with 95% confidence bands over the repetitions."""

from itertools import cycle, product

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from latentiv.evaluation.measures import LABELS, SCATTERED_LATENTS
from latentiv.reporting.style import MODEL, PANEL_INCHES, SHADE, panels, styled
from latentiv.studies.declaration import Chart, Study
from latentiv.studies.results import mean_and_interval

_OTHER_COLOURS = ("C1", "C2", "C7", "C6", "C3", "C4", "C5", "C8", "C9")  # blue is the default's


def draw(study: Study, chart: Chart, table: pd.DataFrame) -> Figure | None:
    """The chart from `results.tidy`'s table; None if no finished cell has anything for it."""
    labels = [label for label in chart.methods or study.methods if label in set(table["method"])]
    table = table[table["method"].isin(labels)]
    if table.empty:
        return None
    others = cycle(_OTHER_COLOURS)
    palette = {
        label: MODEL if method.encoder == "auto" else next(others)
        for label, method in study.methods.items()
    }
    colours = {label: palette[label] for label in labels}
    with styled():
        if chart.kind == "latents":
            figure = _latents(table, colours)
        else:
            figure = _measures(study, chart, table, colours)
        figure.suptitle(chart.title, fontsize="medium")
    return figure


def _measures(study: Study, chart: Chart, table: pd.DataFrame, colours: dict[str, str]) -> Figure:
    # Only lines of a single number have room for the sweep on their axis.
    own_axis = table["measure"].isin(chart.measures) & table["x"].ne(table["swept"])
    split = study.sweep is not None and (chart.kind == "boxes" or own_axis.any())
    swept = study.sweep.values if study.sweep and split else (None,)
    places = list(product(chart.measures, study.panels, swept))
    figure, grid = panels(len(places))
    width, height = figure.get_size_inches()
    figure.set_size_inches(max(width, 1.5 * PANEL_INCHES[0]) + 2, height + 0.7)
    for axes, (measure, panel, value) in zip(grid, places, strict=True):
        here = table[table["panel"].eq(panel) & (value is None or table["swept"].eq(value))]
        rows = here[here["measure"] == measure]
        axes.set_title(panel if value is None else f"{panel} at {value:g}", fontsize="medium")
        if chart.kind == "boxes":
            _boxes(axes, rows, colours, chart.log)
            axes.set_xlabel(LABELS[measure])
        else:
            _lines(axes, rows, colours, chart.log)
            _truth(axes, here[here["measure"] == f"true_{measure}"])
            axes.set(xlabel=chart.x_label, ylabel=LABELS[measure])
        if measure == "do_curve":
            world = next(cell.simulation for cell in study.cells() if cell.panel == panel)
            if world.instrument_law == "uniform" and value is None:
                reach = world.instrument_scale
                axes.axvspan(-reach, reach, color=SHADE, zorder=0, label="Training range")
    entries = {
        label: handle
        for axes in grid
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside right center", fontsize="small")
    return figure


def _boxes(axes: Axes, rows: pd.DataFrame, colours: dict[str, str], log: bool) -> None:
    """Quartiles and repetitions, and beneath them the mean with its interval."""
    for position, (label, colour) in enumerate(colours.items()):
        own = rows[rows["method"] == label]
        if own.empty:
            continue
        axes.boxplot(
            own["value"],
            positions=[position],
            widths=0.35,
            orientation="horizontal",
            showfliers=False,
            medianprops={"color": colour},
        )
        axes.plot(own["value"], [position] * len(own), ".", color=colour)
        band = mean_and_interval(own, ["method"], log).iloc[0]
        axes.hlines(position + 0.35, band["lower"], band["upper"], colour, lw=4, alpha=0.35)
        axes.plot(band["mean"], position + 0.35, "|", color=colour)
    if log:
        axes.set_xscale("log")
        _plain_ticks(axes.xaxis)
    axes.set_ylim(len(colours) - 0.3, -0.5)
    first = axes.get_position().x0 == min(other.get_position().x0 for other in axes.figure.axes)
    axes.set_yticks(range(len(colours)), list(colours) if first else [""] * len(colours))


def _lines(axes: Axes, rows: pd.DataFrame, colours: dict[str, str], log: bool) -> None:
    for label, colour in colours.items():
        band = mean_and_interval(rows[rows["method"] == label], ["x"], log).sort_values("x")
        if not band.empty:
            marker = "." if len(band) < 10 else None
            axes.plot(band["x"], band["mean"], color=colour, marker=marker, label=label)
            axes.fill_between(
                band["x"], band["lower"], band["upper"], color=colour, alpha=0.15, lw=0
            )
    if log:
        axes.set_yscale("log")
        _plain_ticks(axes.yaxis)


def _plain_ticks(axis: Axis) -> None:
    """Matplotlib labels a log axis in mathtext, which the project's style turns off."""
    low, high = axis.get_data_interval()
    narrow = high < 100 * low
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if narrow else LogLocator(numticks=5))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _truth(axes: Axes, rows: pd.DataFrame) -> None:
    if not rows.empty:
        axes.plot(rows.groupby("x")["value"].mean(), "k--", lw=1.2, label="Truth")


def _latents(table: pd.DataFrame, colours: dict[str, str]) -> Figure:
    """The first panel's first repetition, at the end of the sweep."""
    rows = table[
        (table["panel"] == table["panel"].iloc[0]) & (table["seed"] == table["seed"].min())
    ]
    rows = rows[rows["swept"].isna() | (rows["swept"] == rows["swept"].max())]
    places = list(product(range(1, SCATTERED_LATENTS + 1), colours))
    figure, grid = panels(len(places), columns=len(colours))
    for axes, (latent, label) in zip(grid, places, strict=True):
        own = rows[(rows["method"] == label) & (rows["measure"] == f"latent_{latent}")]
        axes.axline((0, 0), slope=1, color="k", ls="--", lw=1)
        axes.plot(own["x"], own["value"], ".", color=colours[label], ms=4, alpha=0.7)
        axes.set(xlabel=f"True latent {latent}", ylabel="Estimate, affinely aligned")
        axes.set_title(label, fontsize="medium")
    return figure
