"""A fitted model as a regression table, in text and in HTML."""

from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from latentiv.estimator import export
from latentiv.estimator.comparison import comparison
from latentiv.estimator.contrasts import ASSUMED, mediation_note
from latentiv.estimator.fitted import Fitted
from latentiv.inference.estimate import Estimate
from latentiv.inputs import frames
from latentiv.inputs.covariates import level_name

ROWS_SHOWN = 30
TEXT_WIDTH = 88
_GROUP_QUANTILES = (0.1, 0.5, 0.9)  # at which a numeric modifier is shown

_ESTIMANDS = {
    None: "",
    "everyone": "The treatment's effect is estimated for everyone, taking it to be the same for "
    "those whom the instruments move and those whom they don't.",
    "compliers": "The treatment's effect is that on compliers: those whose treatment the "
    "instruments change. For others it may differ.",
    "responders": "The treatment's effect is that on those whose treatment the instruments move, "
    "weighted by how far they move it. For others it may differ.",
}

_PLAIN_ERRORS = (
    "The treatments' stderr and t are the conventional ones. Their p-values and intervals also "
    "allow for weak or many instruments, few clusters and many controls."
)
_NAIVE = (
    "The naive second stage makes no allowance for hidden causes. Its slopes are associations, "
    "and no effects of the treatment."
)
_COMPARISON = "Beside the plain regressions, with lines in the controls and the usual errors"
_UNBOUNDED = (
    "An unbounded interval means that the instruments may not move the treatment at all, so an "
    "effect of any size fits. A small p-value then still speaks against an effect of zero."
)


class Summary(str):
    """The text of the table. Its numbers are in the DataFrames.

    `modifiers` has the effect in each modifier's groups, `terms` each stage's chosen terms, and
    `estimand` the sentence that says whose effect it is. `notes` say how the inputs were taken.
    `comparison` has the plain regressions of an observed treatment, and `mediation` says whether
    the instruments act through the treatment alone.
    """

    treatments: pd.DataFrame
    actions: pd.DataFrame
    modifiers: pd.DataFrame
    comparison: pd.DataFrame
    mediation: str
    terms: dict[str, list[str]]
    estimand: str
    notes: list[str]
    html: str
    tables: dict[str, pd.DataFrame]

    @classmethod
    def joined(cls, each: dict[str, Summary]) -> Summary:
        """Of several outcomes, whose names lead the tables' indexes and the sentences."""
        summary, first = cls("\n\n".join(each.values())), next(iter(each.values()))
        for name in ("treatments", "actions", "modifiers", "comparison"):
            tables = {outcome: getattr(own, name) for outcome, own in each.items()}
            setattr(summary, name, pd.concat(tables, names=["outcome"]))
        for name in ("estimand", "mediation"):
            said = {outcome: getattr(own, name) for outcome, own in each.items()}
            by_outcome = " ".join(f"{outcome}: {text}" for outcome, text in said.items())
            setattr(
                summary, name, getattr(first, name) if len({*said.values()}) == 1 else by_outcome
            )
        for name in ("terms", "tables"):
            items = (
                (o, key, v) for o, own in each.items() for key, v in getattr(own, name).items()
            )
            setattr(summary, name, {f"{outcome}: {key}": value for outcome, key, value in items})
        summary.notes, summary.html = first.notes, "".join(own.html for own in each.values())
        return summary

    @property
    def assumes_mediation(self) -> bool:
        return self.mediation == ASSUMED

    def to_latex(self) -> str:
        """Every table with all its rows, for the package booktabs."""
        return export.as_latex(self._as_text())

    def to_markdown(self) -> str:
        return export.as_markdown(self._as_text())

    def to_csv(self) -> str:
        """Every table in one, with all digits."""
        return export.as_csv({title: _with_terms(table) for title, table in self.tables.items()})

    def _as_text(self) -> dict[str, pd.DataFrame]:
        return {title: _with_terms(table).apply(_cells) for title, table in self.tables.items()}

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def summarize(fitted: Fitted, level: float) -> Summary:
    outcome = fitted.schema.outcome.name
    treatments, actions = _treatments(fitted, level), _actions(fitted, level)
    changed = (
        f"the probability of {outcome}" if fitted.model.outcome.link.limits == (0, 1) else outcome
    )
    curved = (
        ""
        if fitted.model.outcome.is_straight and fitted.model.outcome.link.is_linear
        else ", near its mean"
    )
    sections = {
        f"Change in {changed} per unit of each treatment{curved}": treatments,
        f"Change in {changed} from setting each instrument, the others at typical values": actions,
    }
    modifiers, estimand = _modifiers(fitted, level), _ESTIMANDS[fitted.model.outcome.estimand]
    if len(modifiers):
        heading = f"Change in {changed} per unit of treatment, by modifier, other controls typical"
        sections[heading] = modifiers
        estimand += " It may vary with the controls, and its average is over all rows' controls."
    terms = {stage: list(names) for stage, names in fitted.model.chosen_terms.items()}
    compared, mediation = comparison(fitted, treatments, level), mediation_note(fitted)
    if len(compared):
        sections[_COMPARISON] = compared.set_axis([", ".join(row) for row in compared.index])
    is_naive = fitted.is_naive
    notes = [note for note in (_NAIVE if is_naive else estimand, mediation) if note]
    if fitted.model.outcome.plain_stderr is not None:
        notes.append(_PLAIN_ERRORS)
    if np.isinf(treatments[["lower", "upper"]]).any(axis=None):
        notes.append(_UNBOUNDED)
    notes += [
        f"Terms of the {stage.replace('_', ' ')}, beyond lines: {_listed(terms[stage])}."
        for stage in ("first_stage", "second_stage")
        if terms[stage]
    ]
    notes += [*_meanings(fitted), *fitted.notes]
    if fitted.checks is not None:
        checks = fitted.checks.frame()
        sections["Checks of the assumptions"] = checks.drop(columns="meaning")
        doubtful = checks[checks["verdict"].isin(["warn", "fail"])]
        notes += [f"{name}: {meaning}" for name, meaning in doubtful["meaning"].items()]
    title, facts = (
        f"LatentIV: {'associations with' if is_naive else 'causal effects on'} {outcome}",
        _facts(fitted, level),
    )

    summary = Summary(_text(title, facts, sections, notes))
    summary.treatments, summary.actions = treatments, actions
    summary.modifiers, summary.terms, summary.estimand = modifiers, terms, estimand
    summary.comparison, summary.mediation, summary.tables = compared, mediation, sections
    summary.notes, summary.html = fitted.notes, _html(title, facts, sections, notes)
    return summary


def _facts(fitted: Fitted, level: float) -> list[str]:
    schema, settings = fitted.schema, fitted.settings
    ways = " by ".join(
        f"{count:,}" for count in (schema.clusters, schema.crossed_clusters) if count
    )
    errors = f"clustered ({ways} clusters)" if ways else "robust"
    if schema.clusters_assumed:
        errors = "clustered (by the absorbed levels)"
    return [
        f"Rows: {schema.rows:,}{' (weighted)' if schema.weighted else ''}; "
        f"features: {' x '.join(f'{size:,}' for size in schema.features.shape)}; "
        f"latents: {fitted.model.latent_dim}; instruments: {len(schema.instruments.names)}; "
        f"controls: {len(schema.controls.names)}",
        f"Encoder: {settings['encoder']}; second stage: {settings['second_stage']}; "
        f"errors: {errors}; intervals: {100 * level:g}%",
    ]


def _listed(names: list[str]) -> str:
    more = len(names) - ROWS_SHOWN
    return ", ".join(names[:ROWS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _treatments(fitted: Fitted, level: float, c: np.ndarray | None = None) -> pd.DataFrame:
    """Each latent's slope across its middle standard deviation; `stderr_` for a linear stage."""
    model, latents = fitted.model, fitted.model.decoder.latents
    half = np.diag(latents.scale) / 2
    change = model.latent_effect(latents.mean - half, latents.mean + half, c)
    table = _table(change, level, latents.scale)
    if (slopes := model.linear_coefficients()) is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            table = table.assign(stderr=slopes.stderr, t=slopes.value / slopes.stderr)
    return table.assign(sd=latents.scale).set_axis(fitted.latent_names)


def _modifiers(fitted: Fitted, level: float) -> pd.DataFrame:
    """The treatments' slopes at each level of a modifier, or at a few of its quantiles."""
    controls, reference, tables = fitted.schema.controls, fitted.model.reference, {}
    for column, variable in zip(controls.columns, controls.variables("c"), strict=True):
        if column.name not in fitted.model.outcome.modifiers:
            continue
        own = list(variable.columns)
        values: Any = column.levels or (column.low, column.high)
        if column.levels is None and not column.binary:
            seen = reference.c[:, own] * controls.scale[own] + controls.center[own]
            quantiles = np.quantile(
                seen, _GROUP_QUANTILES, weights=reference.weights[:, None], method="inverted_cdf"
            )
            # Rounded, since the reference rows were moved a little to match all rows' moments.
            digits = 1 - int(np.floor(np.log10(controls.scale[own][0])))
            values = np.unique(quantiles.round(digits).clip(column.low, column.high))
        rows = controls.typical(len(values))
        rows[column.name] = values
        for value, encoded in zip(values, controls.encode(rows), strict=True):
            c = np.zeros((fitted.model.latent_dim, len(encoded)))  # the others at their means
            c[:, own] = encoded[own]
            tables[f"{column.name} = {level_name(value)}"] = _treatments(fitted, level, c)
    if not tables:
        return _treatments(fitted, level).drop(columns="sd")[:0]
    table = pd.concat(tables).drop(columns="sd")
    return table.set_axis([f"{latent} at {group}" for group, latent in table.index])


def _actions(fitted: Fitted, level: float) -> pd.DataFrame:
    """A number's slope across its middle standard deviation; a category against its first level."""
    instruments = fitted.schema.instruments
    spreads = dict(zip(instruments.encoded_names, instruments.scale, strict=True))
    moves: list[tuple[str, str, Any, Any, float]] = []  # label, column, from, to, per how much
    for column in instruments.columns:
        name, low, high = column.name, column.low, column.high
        if column.levels is not None:
            first, *others = column.levels
            moves += [(f"{name}: {first} to {other}", name, first, other, 1.0) for other in others]
        elif column.binary:
            moves.append((f"{name}: {low:g} to {high:g}", name, low, high, 1.0))
        else:
            ends = column.typical + spreads[name] * np.array([-0.5, 0.5])
            moves.append((f"{name}: per unit", name, ends[0], ends[1], spreads[name]))
    before, after = instruments.typical(len(moves)), instruments.typical(len(moves))
    for name, own in pd.DataFrame(moves, dtype=object).groupby(1):
        for actions, values in ((before, own[2]), (after, own[3])):
            actions.loc[own.index, name] = values.astype(actions[name].dtype)
    change = fitted.model.action_effect(instruments.encode(before), instruments.encode(after))
    table = _table(change, level, np.array([move[-1] for move in moves]))
    return table.set_axis([move[0] for move in moves])


def _table(estimate: Estimate, level: float, step: np.ndarray | float) -> pd.DataFrame:
    lower, upper = estimate.interval(level)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = estimate.value / estimate.stderr
    return pd.DataFrame(
        {
            "estimate": estimate.value / step,
            "stderr": estimate.stderr / step,
            "t": ratio,
            "p_value": estimate.p_value(),
            "lower": lower / step,
            "upper": upper / step,
        }
    )


def _meanings(fitted: Fitted) -> list[str]:
    """For each learned latent, the features that follow it most, in their standard deviations."""
    names, decoder = fitted.schema.features.names, fitted.model.decoder
    if fitted.keeps_features or not names:
        return []
    half = np.diag(decoder.latents.scale) / 2
    change = decoder.decode(decoder.latents.mean + half) - decoder.decode(
        decoder.latents.mean - half
    )
    sentences = []
    for latent, moved in zip(fitted.latent_names, change / decoder.feature_scale, strict=True):
        top = np.argsort(-np.abs(moved), kind="stable")[:3]
        each = ", ".join(f"{frames.quoted([names[j]])} {moved[j]:+.2f}" for j in top)
        sentences.append(f"One sd more of {latent} goes with {each} (in sd).")
    return sentences


def _number(value: float) -> str:
    return f"{value:.4g}"


def _p_value(value: float) -> str:
    return "<1e-16" if value < 1e-16 else "" if np.isnan(value) else f"{value:.2g}"


def _with_terms(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename_axis("term").reset_index()


def _cells(column: pd.Series) -> pd.Series:
    if column.dtype.kind != "f":
        return column
    return column.map(_p_value if column.name == "p_value" else _number).mask(column.isna(), "")


_SHOWN: dict[str, Any] = {
    "float_format": _number,
    "formatters": {"p_value": _p_value},
    "na_rep": "",
    "max_rows": ROWS_SHOWN,
}


def _text(title: str, facts: list[str], tables: dict[str, pd.DataFrame], notes: list[str]) -> str:
    lines = [title, "=" * TEXT_WIDTH, *facts]
    for heading, table in tables.items():
        body = table.rename_axis(None).to_string(**_SHOWN, col_space=9)
        lines += ["", heading, "-" * TEXT_WIDTH, body]
    if notes:
        lines += ["", *(fill(note, TEXT_WIDTH, subsequent_indent="  ") for note in notes)]
    return "\n".join(lines)


def _html(title: str, facts: list[str], tables: dict[str, pd.DataFrame], notes: list[str]) -> str:
    parts = [f"<h4>{escape(title)}</h4>", f"<p>{'<br>'.join(map(escape, facts))}</p>"]
    for heading, table in tables.items():
        body = table.rename_axis(None).to_html(**_SHOWN, border=0)
        parts += [f"<p><strong>{escape(heading)}</strong></p>", body]
    parts += [f"<p>{escape(note)}</p>" for note in notes]
    # The classes keep MathJax from reading a dollar sign in a column's name as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
