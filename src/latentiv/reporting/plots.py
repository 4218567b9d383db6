"""Matplotlib figures of a fitted model, and the report's images of them."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from latentiv.core.sample import Sample
from latentiv.errors import InputError
from latentiv.estimator.options import require_choice
from latentiv.reporting.arms import MOST_CONTRASTS, contrast_table, few_of, has_contrasts
from latentiv.reporting.curves import MOST_LEVELS, action_curves, dose_response, shown_actions
from latentiv.reporting.forest import draw_every_arm, draw_forest
from latentiv.reporting.latents import draw_latents
from latentiv.reporting.panels import CurvePanels
from latentiv.reporting.sensitivity import draw_sensitivity, most_fragile_first
from latentiv.reporting.signature import draw_signature
from latentiv.reporting.style import MODEL, panels, png, styled
from latentiv.reporting.training import first_outcome, training_sample

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV


@styled()
def plot_actions(
    fitted: LatentIV, X: Any = None, y: Any = None, *, level: float = 0.95, **fit_inputs: Any
) -> Figure:
    """The outcome against each action, with its band and the training range shaded.

    Pass the arguments of `fit` again to draw the naive regression and the observed means too.
    """
    fitted = first_outcome(fitted)
    sample = None if X is None else training_sample(fitted, X, y, **fit_inputs)
    return _action_panels(fitted, action_curves(fitted, sample, level)).together(level)


@styled()
def plot_dose_response(
    fitted: LatentIV, X: Any, y: Any, *, level: float = 0.95, **fit_inputs: Any
) -> Figure:
    """The outcome against an observed treatment, given the arguments of `fit` again."""
    fitted = first_outcome(fitted)
    sample = training_sample(fitted, X, y, **fit_inputs)
    return _dose_panels(fitted, dose_response(fitted, sample, level)).together(level)


@styled()
def plot_contrasts(fitted: LatentIV, reference: Any = None, level: float = 0.95) -> Figure:
    """The arms' total, mediated and direct effects; of many arms, the leaky and the clearest."""
    fitted = first_outcome(fitted)
    arms = contrast_table(fitted, reference, level).query("is_arm")
    if arms.empty:
        raise InputError("No instrument is a category or a switch of 0 and 1. Use plot_actions.")
    return draw_forest(few_of(arms), fitted.schema_.outcome.name, level)


@styled()
def plot_sensitivity(
    fitted: LatentIV, instrument: str | None = None, level: float = 0.95
) -> Figure:
    """The treatment's effect if an instrument also acted directly; by default the most fragile."""
    fitted = first_outcome(fitted)
    table = most_fragile_first(fitted, level)
    if instrument is not None:
        require_choice(instrument, list(table["instrument"].unique()), "instrument")
        table = table[table["instrument"] == instrument]
    return draw_sensitivity(fitted, table.iloc[0], level)


@styled()
def plot_signature(fitted: LatentIV, level: float = 0.95) -> Figure:
    """The leading features of the causal factor with their intervals, or for images a picture."""
    return draw_signature(first_outcome(fitted), level)


@styled()
def plot_latents(fitted: LatentIV) -> Figure:
    """What each latent stands for: the features that follow it, or the images along it."""
    return draw_latents(first_outcome(fitted))


@styled()
def plot_strength(fitted: LatentIV) -> Figure:
    """The share of variance that the instruments explain along each direction of the treatment."""
    checks = first_outcome(fitted).checks_
    if checks is None or not checks.strength:
        raise InputError("Strength is measured on held-out rows, and this model has none.")
    figure, (panel,) = panels(1)
    bars = panel.bar(range(1, len(checks.strength) + 1), checks.strength, color=MODEL, width=0.6)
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
    """The report's PNG images by name, as docs/report.md lists them.

    Each is as wide as a phone and has its own legend, so that a page can wrap them to any width.
    """
    fitted = first_outcome(fitted)
    parts, outcome, figures = fitted._parts, fitted.schema_.outcome.name, {}
    actions = _action_panels(fitted, action_curves(fitted, sample) if curves is None else curves)
    for number, column in enumerate(shown_actions(fitted), start=1):
        if len(column.levels or ()) <= MOST_LEVELS:
            figures[f"action_{number}"] = actions.alone(column.name)
    if parts.keeps_features and sample is not None:
        doses = dose_response(fitted, sample)
        for number, name in enumerate(doses["treatment"].unique(), start=1):
            figures[f"dose_response_{number}"] = _dose_panels(fitted, doses).alone(name)
    arms = contrast_table(fitted, reference).query("is_arm")
    if len(arms) > 1:
        figures["contrasts"] = draw_forest(few_of(arms), outcome)
    if len(arms) > MOST_CONTRASTS:
        figures["every_arm"] = draw_every_arm(arms, outcome)
    if has_contrasts(fitted):
        figures["sensitivity"] = plot_sensitivity(fitted)
    if not parts.keeps_features:
        if parts.findings is None:
            figures["latents"] = draw_latents(fitted, columns=1)
        else:
            figures["signature"] = draw_signature(fitted)
    return {name: png(figure) for name, figure in figures.items()}


def _action_panels(fitted: LatentIV, curves: pd.DataFrame) -> CurvePanels:
    seen = {column.name: (column.low, column.high) for column in shown_actions(fitted)}
    return CurvePanels(curves, fitted.schema_.outcome.name, fitted._parts.is_naive, seen)


def _dose_panels(fitted: LatentIV, curves: pd.DataFrame) -> CurvePanels:
    return CurvePanels(curves, fitted.schema_.outcome.name, fitted._parts.is_naive)
