"""The treatment's effect against an instrument's direct effect (Conley, Hansen and Rossi 2012)."""

from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.figure import Figure

from latentiv.reporting.style import (
    ALARM,
    GREY,
    INK,
    MODEL,
    drawable,
    round_ticks,
    short,
    single,
    span,
    with_legend,
)

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV


def most_fragile_first(fitted: LatentIV, level: float = 0.95) -> pd.DataFrame:
    """`sensitivity` by the share that overturns; effects that are in doubt already come last."""
    table = fitted.sensitivity(level).reset_index()
    shares = table["overturning_share"].abs()
    return table.loc[
        shares.where(table["overturning_effect"] != 0).sort_values(kind="stable").index
    ]


def draw_sensitivity(fitted: LatentIV, row: pd.Series, level: float = 0.95) -> Figure:
    """For one row of `most_fragile_first`."""
    curves = fitted.sensitivity_curves(level)
    names = ["instrument", "treatment"]
    curve = curves[(curves[names] == row[names]).all(axis="columns")]
    panel, limits = single(), span([0, *curve[["estimate", "lower", "upper"]].to_numpy().ravel()])
    round_ticks(panel)
    panel.axhline(0, color=INK, linewidth=0.7)
    panel.plot(curve["direct"], curve["estimate"], color=MODEL, linewidth=2, label="estimate")
    lower, upper = drawable(curve[["lower", "upper"]], limits).T
    band = f"{100 * level:g}% interval"
    panel.fill_between(
        curve["direct"], lower, upper, color=MODEL, alpha=0.22, linewidth=0, label=band
    )
    panel.axvline(0, color=GREY, linestyle=":", label="no direct effect")
    if row["overturning_effect"]:
        panel.axvline(row["overturning_effect"], color=ALARM, ls="--", label="interval reaches 0")
    panel.margins(x=0)
    panel.set(
        xlabel=f"supposed direct effect of {short(row['instrument'], 14)}",
        ylabel=f"effect of {short(row['treatment'], 16)}",
        ylim=limits,
    )
    return with_legend(panel)
