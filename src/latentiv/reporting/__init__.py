"""Figures of a fitted model, and the self-contained HTML report."""

from latentiv.reporting.curves import action_curves
from latentiv.reporting.page import render_report, write_report
from latentiv.reporting.plots import (
    plot_actions,
    plot_contrasts,
    plot_dose_response,
    plot_latents,
    plot_sensitivity,
    plot_signature,
    plot_strength,
    report_figures,
)

__all__ = [
    "action_curves",
    "plot_actions",
    "plot_contrasts",
    "plot_dose_response",
    "plot_latents",
    "plot_sensitivity",
    "plot_signature",
    "plot_strength",
    "render_report",
    "report_figures",
    "write_report",
]
