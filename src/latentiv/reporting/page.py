"""The report: one HTML file with no scripts and no outside resources, which opens anywhere."""

import base64
import json
import math
import platform
from collections.abc import Mapping
from importlib import metadata
from typing import TYPE_CHECKING, Any

import jinja2
import joblib
from sklearn.utils.validation import check_is_fitted

from latentiv.core.atomic import replacing
from latentiv.core.locations import Location, Place, locate
from latentiv.core.sample import Sample
from latentiv.diagnostics import QUESTIONS
from latentiv.encoders.identity import IdentityEncoder
from latentiv.reporting import curves, style
from latentiv.reporting.plots import report_figures

if TYPE_CHECKING:
    from latentiv.estimator.best_action import BestAction
    from latentiv.estimator.latent_iv import LatentIV

# A simulated world's scores by estimator and name, and PNG figures that compare with its truth.
Evaluation = tuple[Mapping[str, Mapping[str, float]], Mapping[str, bytes]]

_PACKAGES = ("latentiv", "numpy", "scipy", "pandas", "torch")
_MOST_TABLE_ROWS = 40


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
    """Write the report of a model, given the arguments of its `fit` again."""
    check_is_fitted(fitted)
    sample = curves.training_sample(fitted, X, y, **fit_inputs)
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
) -> str:
    """The report as text.

    Args:
        fitted: The model.
        sample: Its training rows, for the naive regression.
        provenance: What else it takes to repeat the fit, such as the file and its columns.
        figures: The result of `report_figures`, if it has been drawn already.
        evaluation: For a simulated world, the comparison with its truth.
    """
    schema, summary = fitted.schema_, fitted.summary()
    model = fitted.model_
    keeps_features = isinstance(model.encoder, IdentityEncoder) and not model.compression
    learned_from_table = schema.features.names and not keeps_features
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("latentiv.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(number=_number, p_value=_p_value, png=_data_address)
    return pages.get_template("report.html").render(
        schema=schema,
        checks=fitted.checks_,
        questions=QUESTIONS,
        summary=summary,
        is_linear=fitted.model_.outcome.is_straight and fitted.model_.outcome.link.is_linear,
        is_chance=sample.binary,
        latents=list(fitted.get_feature_names_out()),
        keeps_features=keeps_features,
        profiles=curves.latent_profiles(fitted) if learned_from_table else {},
        actions=curves.shown_actions(fitted),
        figures=report_figures(fitted, sample) if figures is None else figures,
        evaluation=evaluation,
        settings={name: _setting(value) for name, value in fitted.options_},
        provenance={**provenance, "Data fingerprint": joblib.hash(vars(sample))},
        versions=_versions(),
        colours={"model": style.MODEL, "naive": style.NAIVE, "shade": style.SHADE},
        most={
            "levels": curves.MOST_LEVELS,
            "latents": curves.MOST_LATENTS,
            "rows": _MOST_TABLE_ROWS,
        },
    )


def _number(value: float) -> str:
    """Three significant digits, or the whole number; an exponent only at the extremes."""
    if math.isnan(value):
        return "n/a"
    whole = abs(value) < 1e9 and (abs(value) >= 100 or value == round(value))
    text = f"{value:,.0f}" if whole else f"{value:#.3g}".rstrip(".")
    return text.replace("inf", "∞").replace("-", "\u2212")


def _p_value(value: float) -> str:
    return "p\u00a0<\u00a00.001" if value < 0.001 else f"p\u00a0=\u00a0{value:.3f}"


def _data_address(image: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(image).decode()


def _setting(value: object) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict) else str(value)


def _versions() -> str:
    found = (next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES)
    packages = [f"{package.name} {package.version}" for package in found if package]
    return ", ".join([*packages, f"Python {platform.python_version()}"])
