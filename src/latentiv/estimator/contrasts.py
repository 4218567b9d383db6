"""What each action did, and how much of that ran through the treatment."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from latentiv.errors import InputError
from latentiv.estimator.actions import Named, named_actions
from latentiv.estimator.findings import Findings
from latentiv.estimator.fitted import Fitted
from latentiv.estimator.options import require_choice
from latentiv.files.cells import level_name
from latentiv.inference.actions import quantile
from latentiv.inference.estimate import check_level
from latentiv.inference.mediation import Mediation
from latentiv.inputs import frames
from latentiv.inputs.covariates import CovariateSchema

ASSUMED = (
    "Full mediation is assumed, not shown: without spare instruments, a direct effect cannot be "
    "told from one through the treatment, which may be a mere bystander. Only the instruments' "
    "total effects rest on randomisation alone."
)
_DISAGREE = (
    "The instruments disagree about the treatment's effect, and too few agree to tell which of "
    "them act directly. Only their total effects hold."
)
_MEDIATIONS: WeakKeyDictionary[Findings, Mediation] = WeakKeyDictionary()


def contrasts(fitted: Fitted, reference: Any, level: float) -> pd.DataFrame:
    check_level(level)
    named = named_actions(fitted)
    references = np.full(len(named.levels), -1)
    for name, chosen in reference_levels(fitted.schema.instruments, reference).items():
        own = named.instruments == name
        references[own] = np.flatnonzero(own & (named.levels == chosen))[0]
    rows = np.flatnonzero(references != np.arange(len(references)))
    mediation, freedom = _mediation(fitted, named), named.actions.form.freedom
    split = mediation.split(rows, references[rows])
    reach = quantile(level, np.minimum(freedom, np.append(freedom, np.inf)[references])[rows])
    is_known = ~_dropped(fitted.schema.instruments, named)[rows]
    columns: dict[str, np.ndarray] = {}
    for name in ("total", "through", "direct"):
        value, variance = (np.where(is_known, each, np.nan) for each in getattr(split, name))
        value, margin = (value, reach * np.sqrt(np.maximum(variance, 0))) / named.spans[rows]
        columns |= {name: value, f"{name}_lower": value - margin, f"{name}_upper": value + margin}
    table = pd.DataFrame(
        columns | {"leaky": split.leaky}, pd.Index(named.labels[rows], name="action")
    )
    table.attrs["note"] = _note(mediation, named)
    if named.actions.spare < 1:  # so that a printed table says it too
        table.columns.name = "full mediation is assumed"
    return table


def reference_levels(instruments: CovariateSchema, reference: Any) -> dict[str, str]:
    """Each category's reference: the level that is named, alone or by category, or its first."""
    levels = {column.name: column.levels for column in instruments.columns if column.levels}
    if reference is not None and not levels:
        raise InputError(f"reference={reference!r} names a level, and no instrument is a category.")
    if reference is None:
        reference = {}
    elif not isinstance(reference, Mapping):
        wanted = level_name(reference)
        require_choice(wanted, [level for own in levels.values() for level in own], "reference")
        reference = {name: wanted for name, own in levels.items() if wanted in own}
    for name, chosen in reference.items():
        require_choice(name, list(levels), "category")
        require_choice(level_name(chosen), levels[name], f"level of {name!r}:")
    return {name: level_name(reference.get(name, own[0])) for name, own in levels.items()}


def mediation_note(fitted: Fitted) -> str:
    """Whether the instruments act through the treatment alone, if the model can tell."""
    if fitted.findings is None or fitted.findings.reduced_form is None:
        return ""
    named = named_actions(fitted)
    return _note(_mediation(fitted, named), named)


def _mediation(fitted: Fitted, named: Named) -> Mediation:
    """One for each fit, since the summary, the figures and the report all ask for its leaks."""
    fresh = Mediation(named.actions, fitted.model.components.effect_share)
    return _MEDIATIONS.setdefault(fitted.found, fresh)


def _note(mediation: Mediation, named: Named) -> str:
    if named.actions.spare < 1:
        return ASSUMED
    if not mediation.lines:
        return _DISAGREE
    if not (leaks := named.labels[mediation.leaky]).size:
        return "No instrument shows a direct effect, though one that all have in proportion cannot."
    return (
        f"These seem to act on the outcome directly: {frames.quoted(leaks)}. contrasts() leaves "
        "them out of the treatment's effect; predict and effect do not."
    )


def _dropped(instruments: CovariateSchema, named: Named) -> np.ndarray:
    """The levels that other columns determine, whose effects cannot be told from theirs."""
    kept = set(instruments.encoded_names)
    lost = {name for c in instruments.columns for name in c.encoded_names if name not in kept}
    names = zip(named.instruments, named.levels, strict=True)
    return np.array([f"{instrument}={level}" in lost for instrument, level in names])
