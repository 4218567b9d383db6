"""What a fit found: a table of effects, a summary for programs, figures, and the report."""

from typing import Any

import pandas as pd
from kedro.pipeline import Node, Pipeline

from latentiv.core.sample import Sample
from latentiv.diagnostics import Diagnostics
from latentiv.estimator.latent_iv import LatentIV
from latentiv.reporting import action_curves, render_report, report_figures

_REPORTED_SCORES = ("latent_r2", "effect_error", "shifted_error", "do_error", "tried_error")


def summarize(model: LatentIV, checks: Diagnostics) -> tuple[pd.DataFrame, dict[str, Any]]:
    schema, table = model.schema_, model.summary()
    effects = {"treatment": table.treatments, "action": table.actions, "modifier": table.modifiers}
    summary = {
        "outcome": schema.outcome.name,
        "rows": schema.rows,
        "dropped_rows": schema.dropped_rows,
        "latent_dim": model.latent_dim_,
        "verdict": checks.verdict,
        "headline": checks.headline,
        "estimand": table.estimand,
        "terms": table.terms,
        "checks": checks.frame().to_dict("index"),
        "effects": {
            kind: frame[["estimate", "stderr", "lower", "upper"]].to_dict("index")
            for kind, frame in effects.items()
        },
        "notes": table.notes,
    }
    return pd.concat(effects, names=["of", "term"]).reset_index(), summary


def draw_figures(model: LatentIV, sample: Sample) -> tuple[pd.DataFrame, dict[str, bytes]]:
    curves = action_curves(model, sample)
    return curves, report_figures(model, sample, curves)


def write_report(
    model: LatentIV,
    sample: Sample,
    source: dict[str, str],
    figures: dict[str, bytes],
    metrics: dict[str, Any] | None = None,
    evaluation_figures: dict[str, bytes] | None = None,
) -> str:
    evaluation = None
    if metrics and evaluation_figures:
        ours = {name: value for name, value in metrics.items() if name in _REPORTED_SCORES}
        evaluation = {"model": ours, "naive": metrics["naive"]}, evaluation_figures
    return render_report(model, sample, provenance=source, figures=figures, evaluation=evaluation)


def create_pipeline(evaluated: bool = False) -> Pipeline:
    """With `evaluated`, the report also compares the fit with a simulation's truth."""
    inputs = ["model", "sample", "source", "figures"]
    inputs += ["metrics", "evaluation_figures"] if evaluated else []
    return Pipeline(
        [
            Node(summarize, ["model", "diagnostics"], ["effects", "summary"], name="summarize"),
            Node(
                draw_figures, ["model", "sample"], ["action_curves", "figures"], name="draw_figures"
            ),
            Node(write_report, inputs, "report", name="write_report"),
        ]
    )
