"""The contrasts that the report shows, each with the two settings that it compares."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from latentiv.estimator.actions import named_actions
from latentiv.estimator.contrasts import reference_levels
from latentiv.inputs.covariates import Covariate, level_name
from latentiv.reporting.curves import held_setting

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV

MOST_CONTRASTS = 16  # rows that fit on a phone's screen
PARTS = ("total", "through", "direct")


def has_contrasts(fitted: LatentIV) -> bool:
    """Release 0.1.0 kept nothing for them, and neither does a fit with thousands of columns."""
    findings = fitted._parts.findings
    return findings is not None and findings.reduced_form is not None


def contrast_table(fitted: LatentIV, reference: Any = None, level: float = 0.95) -> pd.DataFrame:
    """`contrasts`, with each row's `title` and `instrument`, and an arm's `level` and `against`.

    An arm is a category's level, or a switch from 0 to 1. A model without contrasts gives its own
    totals, and leaves their parts NaN.
    """
    instruments = fitted.schema_.instruments
    references = reference_levels(instruments, reference)
    if has_contrasts(fitted):
        named, table = named_actions(fitted._parts), fitted.contrasts(reference, level)
        actions = pd.DataFrame({"instrument": named.instruments, "level": named.levels})
        actions = actions.set_axis(named.labels)
        actions = actions[~actions["level"].eq(actions["instrument"].map(references))]
        table = table.assign(**{name: own.to_numpy() for name, own in actions.items()})
    else:
        table = _totals_of_the_model(fitted, references, level)
    table["against"] = table["instrument"].map(references).astype(object)
    table["level"] = table["level"].astype(object)
    for column in instruments.columns:
        if column.binary and column.high - column.low == 1:
            ends = level_name(column.high), level_name(column.low)
            table.loc[table["instrument"] == column.name, ["level", "against"]] = ends
    titles = table.index.to_series()
    if len(instruments.columns) > 1:  # a bare level would not say whose it is
        is_bare = table["instrument"].isin(references) & (titles == table["level"])
        titles = titles.mask(is_bare, table["instrument"] + ": " + titles)
    return table.assign(title=titles, is_arm=table["level"].notna())


def clarity(table: pd.DataFrame, part: str = "total") -> np.ndarray:
    """Each effect's size in widths of its interval."""
    width = table[f"{part}_upper"] - table[f"{part}_lower"]
    return (table[part].abs() / width).fillna(-1).to_numpy()


def few_of(table: pd.DataFrame, keep: str | None = None) -> pd.DataFrame:
    """All rows if they are few. Otherwise `keep`, the clearest leaks and the clearest totals."""
    if len(table) <= MOST_CONTRASTS:
        return table
    by_direct = np.argsort(-clarity(table, "direct"))
    leaks = by_direct[table["leaky"].to_numpy(bool)[by_direct]]
    kept = np.flatnonzero(table.index == keep)
    order = dict.fromkeys([*kept, *leaks[: MOST_CONTRASTS // 2], *np.argsort(-clarity(table))])
    return table.iloc[list(order)[:MOST_CONTRASTS]].sort_values("total", ascending=False)


def _totals_of_the_model(
    fitted: LatentIV, references: dict[str, str], level: float
) -> pd.DataFrame:
    instruments, tables = fitted.schema_.instruments, []
    spreads = dict(zip(instruments.encoded_names, instruments.scale, strict=True))
    for column in instruments.columns:
        start, ends, step = _moves(column, references, spreads)
        before, after = held_setting(instruments, len(ends)), held_setting(instruments, len(ends))
        before[column.name], after[column.name] = start, ends
        change = fitted.model_.action_effect(instruments.encode(before), instruments.encode(after))
        numbers = np.column_stack([change.value, *change.interval(level)]) / step
        labels = [f"{column.name}: {end}" for end in ends] if column.levels else [column.name]
        table = pd.DataFrame(numbers, labels, ["total", "total_lower", "total_upper"])
        tables.append(table.assign(instrument=column.name, level=ends if column.levels else None))
    unknown = {f"{part}{end}": np.nan for part in PARTS[1:] for end in ("", "_lower", "_upper")}
    return pd.concat(tables).assign(**unknown, leaky=False)


def _moves(
    column: Covariate, references: dict[str, str], spreads: dict[str, float]
) -> tuple[Any, list[Any], float]:
    """From where, to where, and per how much: a number moves across its middle sd."""
    if column.levels:
        start = references[column.name]
        return start, [level for level in column.levels if level != start], 1.0
    if column.binary:
        return column.low, [column.high], column.high - column.low
    step = spreads[column.name]
    return column.typical - step / 2, [column.typical + step / 2], step
