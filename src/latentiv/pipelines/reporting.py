"""What a fit found: a table of effects, a summary for programs, figures, and the report."""

import logging
from typing import Any

import pandas as pd
from kedro.pipeline import Node, Pipeline

from latentiv.core.sample import Sample
from latentiv.diagnostics import Diagnostics
from latentiv.estimator.contrasts import reference_levels
from latentiv.estimator.latent_iv import LatentIV
from latentiv.pipelines import questions
from latentiv.project.parameters import Report
from latentiv.reporting import action_curves, render_report, report_figures

logger = logging.getLogger(__name__)

_REPORTED_SCORES = ("latent_r2", "effect_error", "shifted_error", "do_error", "tried_error")


def summarize(
    model: LatentIV, checks: Diagnostics, report: Report
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    schema, table = model.schema_, model.summary()
    contrasts = questions.answered("contrasts", lambda: model.contrasts(report.reference))
    assumed = [table.mediation] if table.assumes_mediation else []
    effects = {"treatment": table.treatments, "action": table.actions, "modifier": table.modifiers}
    summary = {
        "outcome": schema.outcome.name,
        "rows": schema.rows,
        "dropped_rows": schema.dropped_rows,
        "latent_dim": model.latent_dim_,
        "verdict": checks.verdict,
        "headline": " ".join([checks.headline, *assumed]),
        "mediation": table.mediation,
        "reference": reference_levels(schema.instruments, report.reference),
        "answer": _leading(contrasts, report.headline),
        "estimand": table.estimand,
        "terms": table.terms,
        "checks": checks.frame().to_dict("index"),
        "effects": {
            kind: frame[["estimate", "stderr", "lower", "upper"]].to_dict("index")
            for kind, frame in effects.items()
        },
        "notes": table.notes,
    }
    stacked = pd.concat(effects, names=["of", "term"]).reset_index()
    return stacked, contrasts, table.comparison.reset_index(), summary


def _leading(contrasts: pd.DataFrame, headline: str | None) -> dict[str, Any]:
    """The contrast that leads the report."""
    if contrasts.empty:
        return {}
    chosen = contrasts[contrasts["action"] == headline]
    return dict((chosen if len(chosen) else contrasts).to_dict("records")[0])


def draw_figures(
    model: LatentIV, sample: Sample, reference: Any
) -> tuple[pd.DataFrame, dict[str, bytes]]:
    curves = action_curves(model, sample)
    return curves, report_figures(model, sample, curves, reference=reference)


def write_report(
    model: LatentIV,
    sample: Sample,
    source: dict[str, str],
    figures: dict[str, bytes],
    best: pd.DataFrame,
    report: Report,
    metrics: dict[str, Any] | None = None,
    evaluation_figures: dict[str, bytes] | None = None,
) -> str:
    evaluation = None
    if metrics and evaluation_figures:
        ours = {name: value for name, value in metrics.items() if name in _REPORTED_SCORES}
        evaluation = {"model": ours, "naive": metrics["naive"]}, evaluation_figures
    return render_report(
        model,
        sample,
        provenance=source,
        figures=figures,
        evaluation=evaluation,
        reference=report.reference,
        headline=report.headline,
        best=questions.chosen_action(best),
    )


def create_pipeline(evaluated: bool = False) -> Pipeline:
    """With `evaluated`, the report also compares the fit with a simulation's truth."""
    inputs = ["model", "sample", "source", "figures", "best_action", "params:report"]
    inputs += ["metrics", "evaluation_figures"] if evaluated else []
    return questions.create_pipeline() + Pipeline(
        [
            Node(
                summarize,
                ["model", "diagnostics", "params:report"],
                ["effects", "contrasts", "comparison", "summary"],
                name="summarize",
            ),
            Node(
                draw_figures,
                ["model", "sample", "params:report.reference"],
                ["action_curves", "figures"],
                name="draw_figures",
            ),
            Node(write_report, inputs, "report", name="write_report"),
        ]
    )
