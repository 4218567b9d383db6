"""What a fit found: a table of effects, a summary for programs, figures, and the report."""

import logging
from typing import Any

import pandas as pd
from kedro.pipeline import Node, Pipeline

from latentiv.core.sample import Sample
from latentiv.errors import InputError
from latentiv.estimator.contrasts import reference_levels
from latentiv.estimator.latent_iv import LatentIV
from latentiv.estimator.summary import Summary
from latentiv.pipelines import questions
from latentiv.project.parameters import Best, Report
from latentiv.reporting import action_curves, render_report, report_figures
from latentiv.reporting.arms import contrast_table
from latentiv.reporting.headline import Headline, assumes_mediation, choose_headline, judge
from latentiv.reporting.training import first_outcome

logger = logging.getLogger(__name__)

_INTERVAL = ["estimate", "lower", "upper"]
_REPORTED_SCORES = ("latent_r2", "effect_error", "shifted_error", "do_error", "tried_error")


def summarize(
    model: LatentIV, report: Report
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """Of several outcomes, the tables cover all, and the summary leads with the first."""
    table = model.summary()
    contrasts = questions.answered("contrasts", lambda: model.contrasts(report.reference))
    if _usable_headline(model, report) != report.headline:
        logger.warning("%r names no one effect of this fit, so another leads.", report.headline)
    first, *others = (_describe(model.for_outcome(name), report) for name in model.outcomes_)
    effects = pd.concat(_effects(table), names=["of", *(["outcome"] if others else []), "term"])
    summary = first | {"other_outcomes": others}
    return effects.reset_index(), contrasts, table.comparison.reset_index(), summary


def _effects(table: Summary) -> dict[str, pd.DataFrame]:
    return {"treatment": table.treatments, "action": table.actions, "modifier": table.modifiers}


def _describe(model: LatentIV, report: Report) -> dict[str, Any]:
    schema, table, checks = model.schema_, model.summary(), model.checks_
    assert checks is not None
    wanted = _usable_headline(model, report)
    shown = contrast_table(model, report.reference)
    judged = judge(model, table, shown)
    sentences = judged.first, *(judged.rest if judged.colour != "pass" else ())
    return {
        "outcome": schema.outcome.name,
        "rows": schema.rows,
        "dropped_rows": schema.dropped_rows,
        "latent_dim": model.latent_dim_,
        "verdict": checks.verdict,
        "headline": " ".join(filter(None, sentences)),
        "mediation": table.mediation,
        "assumes_mediation": assumes_mediation(model, table),
        "reference": reference_levels(schema.instruments, report.reference),
        "answer": _as_answer(choose_headline(model, table, shown, report.reference, wanted)),
        "estimand": table.estimand,
        "terms": table.terms,
        "checks": checks.frame().to_dict("index"),
        "effects": {
            kind: frame[["estimate", "stderr", "lower", "upper"]].to_dict("index")
            for kind, frame in _effects(table).items()
        },
        "notes": table.notes,
    }


def _as_answer(lead: Headline) -> dict[str, Any]:
    is_contrast = lead.kind == "contrast"
    names = ["total", "total_lower", "total_upper"] if is_contrast else _INTERVAL
    numbers = dict(zip(_INTERVAL, map(float, lead.row[names]), strict=True))
    picked = {"among": lead.among, "joint": lead.joint}
    return {"of": lead.kind, "term": str(lead.row.name), **numbers, **picked}


def _usable_headline(model: LatentIV, report: Report) -> str | None:
    """Only the fit tells whether a feature is a treatment, and a wrong guess must not cost it."""
    if report.headline is not None:
        model = first_outcome(model)
        table = contrast_table(model, report.reference)
        try:
            choose_headline(model, model.summary(), table, report.reference, report.headline)
        except InputError:
            return None
    return report.headline


def draw_figures(
    model: LatentIV, sample: Sample, reference: Any
) -> tuple[pd.DataFrame, dict[str, bytes]]:
    curves = action_curves(first_outcome(model), sample)
    return curves, report_figures(model, sample, curves, reference=reference)


def write_report(
    model: LatentIV,
    sample: Sample,
    source: dict[str, str],
    figures: dict[str, bytes],
    best: pd.DataFrame,
    report: Report,
    goal: Best,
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
        headline=_usable_headline(model, report),
        best=questions.chosen_action(best),
        goal=goal if goal.is_wanted else None,
    )


def create_pipeline(evaluated: bool = False) -> Pipeline:
    """With `evaluated`, the report also compares the fit with a simulation's truth."""
    inputs = ["model", "sample", "source", "figures", "best_action", "params:report", "params:best"]
    inputs += ["metrics", "evaluation_figures"] if evaluated else []
    return questions.create_pipeline() + Pipeline(
        [
            Node(
                summarize,
                ["model", "params:report"],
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
