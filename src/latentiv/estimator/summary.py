"""A fitted model as a regression table, in text and in HTML."""

from __future__ import annotations

from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student

from latentiv.estimator.fitted import Fitted
from latentiv.inference.estimate import Estimate
from latentiv.inputs import frames

ROWS_SHOWN = 30
TEXT_WIDTH = 88


class Summary(str):
    """The text of the table. Its numbers are in the DataFrames `treatments` and `actions`."""

    treatments: pd.DataFrame
    actions: pd.DataFrame
    html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def summarize(fitted: Fitted, level: float) -> Summary:
    outcome = fitted.schema.outcome.name
    treatments, actions = _treatments(fitted, level), _actions(fitted, level)
    changed = f"the probability of {outcome}" if fitted.model.outcome.link.limits else outcome
    curved = "" if fitted.model.linear_coefficients() else ", near its mean"
    sections = {
        f"Change in {changed} per unit of each treatment{curved}": treatments,
        f"Change in {changed} from setting each instrument, the others at typical values": actions,
    }
    notes = [*_meanings(fitted), *fitted.schema.notes]
    if fitted.checks is not None:
        checks = fitted.checks.frame()
        sections["Checks of the assumptions"] = checks.drop(columns="meaning")
        doubtful = checks[checks["verdict"].isin(["warn", "fail"])]
        notes += [f"{name}: {meaning}" for name, meaning in doubtful["meaning"].items()]
    title, facts = f"LatentIV: causal effects on {outcome}", _facts(fitted, level)

    summary = Summary(_text(title, facts, sections, notes))
    summary.treatments, summary.actions = treatments, actions
    summary.html = _html(title, facts, sections, notes)
    return summary


def _facts(fitted: Fitted, level: float) -> list[str]:
    schema, settings = fitted.schema, fitted.settings
    errors = "robust" if schema.clusters is None else f"clustered ({schema.clusters:,} clusters)"
    return [
        f"Rows: {schema.rows:,}{' (weighted)' if schema.weighted else ''}; "
        f"features: {' x '.join(f'{size:,}' for size in schema.features.shape)}; "
        f"latents: {fitted.model.latent_dim}; instruments: {len(schema.instruments.names)}; "
        f"controls: {len(schema.controls.names)}",
        f"Encoder: {settings['encoder']}; second stage: {settings['second_stage']}; "
        f"errors: {errors}; intervals: {100 * level:g}%",
    ]


def _treatments(fitted: Fitted, level: float) -> pd.DataFrame:
    """Each latent's slope: a linear stage's own, or else across its middle standard deviation."""
    model, latents = fitted.model, fitted.model.decoder.latents
    if (slopes := model.linear_coefficients()) is not None:
        table = _table(slopes, level, 1.0)
    else:
        half = np.diag(latents.scale) / 2
        change = model.latent_effect(latents.mean - half, latents.mean + half)
        table = _table(change, level, latents.scale)
    return table.assign(sd=latents.scale).set_axis(fitted.latent_names)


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
    for row, (_, name, start, end, _) in enumerate(moves):
        before.at[row, name], after.at[row, name] = start, end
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
            "p_value": 2 * student.sf(np.abs(ratio), estimate.degrees_of_freedom),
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
