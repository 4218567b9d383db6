"""The report: one HTML file with no scripts and no outside resources, which opens anywhere."""

import base64
import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import TYPE_CHECKING, Any

import jinja2
import joblib

from latentiv.core.atomic import replacing
from latentiv.core.locations import Location, Place, locate
from latentiv.core.sample import Sample
from latentiv.diagnostics import QUESTIONS
from latentiv.reporting import against_truth, arms, curves, decision, signature, style, text
from latentiv.reporting.headline import assumes_mediation, choose_headline, judge
from latentiv.reporting.plots import report_figures
from latentiv.reporting.sensitivity import most_fragile_first
from latentiv.reporting.training import first_outcome, training_sample

if TYPE_CHECKING:
    from latentiv.estimator.best_action import BestAction, Goal
    from latentiv.estimator.latent_iv import LatentIV

# A simulated world's scores by estimator and name, and PNG figures that compare with its truth.
Evaluation = tuple[Mapping[str, Mapping[str, float]], Mapping[str, bytes]]

_PACKAGES = ("latentiv", "numpy", "scipy", "pandas", "torch")


def write_report(
    fitted: LatentIV,
    path: Location,
    X: Any,
    y: Any,
    *,
    reference: Any = None,
    headline: str | None = None,
    best: BestAction | None = None,
    **fit_inputs: Any,
) -> Place:
    """Write the report of a model, given the arguments of its `fit` again.

    `reference`, `headline` and `best` are as in `render_report`.
    """
    sample = training_sample(first_outcome(fitted), X, y, **fit_inputs)
    page = render_report(
        fitted, sample, provenance={}, reference=reference, headline=headline, best=best
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return locate(path)


def render_report(
    fitted: LatentIV,
    sample: Sample,
    *,
    provenance: Mapping[str, object],
    figures: Mapping[str, bytes] | None = None,
    evaluation: Evaluation | None = None,
    reference: Any = None,
    headline: str | None = None,
    best: BestAction | None = None,
    goal: Goal | None = None,
) -> str:
    """The report as text.

    Args:
        fitted: The model. Of several outcomes, the first is reported.
        sample: Its training rows, for the observed means and the naive regression.
        provenance: What else it takes to repeat the fit, such as the file and its columns.
        figures: The result of `report_figures`, if it has been drawn already.
        evaluation: For a simulated world, the comparison with its truth.
        reference: The level against which the others are set, as in `contrasts`.
        headline: The row of `contrasts`, or the observed treatment, that leads the page.
        best: A result of `best_action`.
        goal: What that call was asked for, which the page then states.
    """
    other_outcomes, fitted = fitted.outcomes_[1:], first_outcome(fitted)
    parts, summary, outcome = fitted._parts, fitted.summary(), fitted.model_.outcome
    contrasts = arms.contrast_table(fitted, reference)
    lead = choose_headline(fitted, summary, contrasts, reference, headline)
    if figures is None:
        figures = report_figures(fitted, sample, reference=reference)
    has_signature = parts.findings is not None and not parts.keeps_features
    features = signature.called_signature(fitted) if has_signature else None
    return _template().render(
        schema=fitted.schema_,
        other_outcomes=other_outcomes,
        summary=summary,
        latents=parts.latent_names,
        is_observed=parts.keeps_features,
        is_naive=parts.is_naive,
        is_linear=outcome.is_straight and outcome.link.is_linear,
        is_chance=sample.binary,
        is_assumed=assumes_mediation(fitted, summary),
        has_contrasts=arms.has_contrasts(fitted),
        figures=figures,
        headline=lead,
        verdict=judge(fitted, summary, contrasts),
        contrasts=contrasts,
        shown_contrasts=arms.few_of(contrasts, keep=str(lead.row.name)),
        action_panels=_numbered(figures, "action", curves.shown_actions(fitted)),
        dose_panels=_numbered(figures, "dose_response", parts.latent_names),
        held=curves.held_setting(fitted.schema_.instruments).iloc[0].to_dict(),
        held_treatments=curves.held_treatments(fitted, sample) if parts.keeps_features else {},
        checks=fitted.checks_,
        questions=QUESTIONS,
        sensitivity=most_fragile_first(fitted) if arms.has_contrasts(fitted) else None,
        scores=evaluation[0] if evaluation else {},
        score_meanings=against_truth.SCORES,
        truth_figures=_apart(evaluation[1]) if evaluation else [],
        signature=features,
        leading_features=None if features is None else signature.leading(features),
        decisions={
            direction: (decision.setting_of(fitted, found), found)
            for direction, found in decision.recommendations(fitted, best).items()
        },
        goal=goal,
        settings=dict(fitted.options_),
        provenance={**provenance, "Data fingerprint": joblib.hash(vars(sample))},
        versions=_versions(),
        colours={"model": style.MODEL, "shade": style.SHADE, "alarm": style.ALARM},
    )


def _template() -> jinja2.Template:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("latentiv.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(
        number=text.number,
        beside=text.beside,
        probability=text.probability,
        share=text.share,
        in_words=text.in_words,
        grouped="{:,}".format,
        png=lambda image: "data:image/png;base64," + base64.b64encode(image).decode(),
    )
    return pages.get_template("report.html")


def _numbered[T](
    figures: Mapping[str, bytes], kind: str, subjects: Sequence[T]
) -> list[tuple[T, bytes]]:
    """Those of the subjects that have a panel, with it."""
    named = ((subject, f"{kind}_{number}") for number, subject in enumerate(subjects, start=1))
    return [(subject, figures[name]) for subject, name in named if name in figures]


def _apart(figures: Mapping[str, bytes]) -> list[bytes]:
    return [
        part
        for name, image in figures.items()
        for part in (against_truth.quarters(image) if name == against_truth.SHEET else [image])
    ]


def _versions() -> str:
    found = (next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES)
    packages = [f"{package.name} {package.version}" for package in found if package]
    return ", ".join([*packages, f"Python {platform.python_version()}"])
