"""The report's first lines: one effect, and a verdict that claims no more than was checked."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from latentiv.estimator.contrasts import ASSUMED
from latentiv.estimator.options import require_choice
from latentiv.estimator.summary import Summary
from latentiv.reporting.arms import clarity, contrast_table, has_contrasts

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV

_MISSED = 0.05
_TOTALS = "The total effects below do not rest on the model of the treatment."


@dataclass(frozen=True)
class Headline:
    """A row of the contrasts, or of the observed treatments.

    If the data picked it from `among` several, `joint` is its interval at Bonferroni's level.
    """

    kind: Literal["treatment", "contrast"]
    row: pd.Series
    among: int = 1
    joint: tuple[float, float] | None = None


@dataclass(frozen=True)
class Verdict:
    colour: Literal["pass", "warn", "fail", "na"]
    first: str
    rest: tuple[str, ...]


def choose_headline(
    fitted: LatentIV, summary: Summary, table: pd.DataFrame, reference: Any, wanted: str | None
) -> Headline:
    """The one that is `wanted`; else an observed treatment's effect; else the clearest contrast."""
    treatments = list(summary.treatments.index) if fitted._parts.keeps_features else []
    if wanted is not None:
        wanted = str(wanted)
        in_full = [f"{row.instrument}: {row.level}" for row in table.itertuples()]
        for names in (table.index, in_full, table["level"]):
            if len(rows := table[np.asarray(names, object) == wanted]) == 1:
                return Headline("contrast", rows.iloc[0])
        if wanted not in treatments:
            require_choice(wanted, [*table.index, *treatments], "headline")
    if treatments:
        return Headline("treatment", summary.treatments.loc[wanted or treatments[0]])
    clearest, count = clarity(table).argmax(), int(table["total"].notna().sum())
    if count < 2:
        return Headline("contrast", table.iloc[clearest])
    joint = contrast_table(fitted, reference, 1 - _MISSED / count).iloc[clearest]
    ends = joint["total_lower"], joint["total_upper"]
    return Headline("contrast", table.iloc[clearest], count, ends)


def assumes_mediation(fitted: LatentIV, summary: Summary) -> bool:
    if has_contrasts(fitted):
        return summary.assumes_mediation
    instruments = fitted.schema_.instruments
    coded = sum(len(column.levels or ()) - 1 for column in instruments.columns if column.coded)
    return len(instruments.center) + coded <= fitted.latent_dim_


def judge(fitted: LatentIV, summary: Summary, table: pd.DataFrame) -> Verdict:
    """Green only if the checks passed and spare instruments agree with full mediation."""
    checks = fitted.checks_
    checked = (
        checks.headline if checks else "The assumptions behind these estimates were not checked."
    )
    mediation, doubt = summary.mediation, None
    if assumes_mediation(fitted, summary):
        mediation, doubt = (
            ASSUMED,
            "The effect through the treatment rests on an untested assumption.",
        )
    elif leaks := int(table["leaky"].sum()):
        doubt = f"A direct effect was found for {leaks:,} of {len(table):,} actions."
    elif has_contrasts(fitted) and table["through"].isna().all():
        doubt = "Only the total effects hold."
    if fitted._parts.is_naive:
        first = "These are associations: a naive second stage does not allow for hidden causes."
        advice = "For causal effects, fit again with the default second stage."
        rest = advice, checked if checks and checks.verdict != "pass" else "", mediation
        return Verdict("fail" if checks and checks.verdict == "fail" else "warn", first, rest)
    if checks and checks.verdict in ("fail", "warn"):
        # Only rows that depend on each other would touch the totals, through their intervals.
        stand = has_contrasts(fitted) and "dependence" not in checks.named("fail") + checks.named(
            "warn"
        )
        totals = (
            _TOTALS if stand and mediation != ASSUMED and table["through"].notna().any() else ""
        )
        return Verdict(checks.verdict, checked, (mediation, totals))
    if doubt:
        passed = len(checks.named("pass")) if checks else 0
        others = f"Otherwise, {passed} checks passed." if passed else checked
        return Verdict("warn", doubt, (mediation, others))
    return Verdict("pass" if checks and checks.verdict == "pass" else "na", checked, (mediation,))
