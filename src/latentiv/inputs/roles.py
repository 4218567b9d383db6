"""A column's role decides its type. Files and DataFrames both pass through here.

What could be taken in two ways is refused. A DataFrame gets more trust than a text file, since
whoever built it could have given it numbers, or NaN for a missing label.
"""

from collections.abc import Callable
from typing import NoReturn

import numpy as np
import pandas as pd

from latentiv.errors import InputError
from latentiv.files import cells
from latentiv.files.columns import is_among
from latentiv.files.numbers import is_number
from latentiv.files.options import Origin
from latentiv.inputs import dates

# Text with this many distinct values that look like numbers was hardly meant as categories.
NUMBER_LIKE_LEVELS = 10
# Also 12%, $5 and (3.2): numbers to a reader, though they cannot be parsed. <30 is a group.
_LOOKS_NUMERIC = r"[^\w<>≤≥]*\d[\d.,'\s]*(?:[eE][+-]?\d+)?\W*"


def convert(table: pd.DataFrame, role: str) -> pd.DataFrame:
    """Each column as numbers, dates or a categorical. Converting again changes nothing."""
    conversion = _CONVERSIONS.get(role)
    is_plain = all(dtype.kind in "biuf" for dtype in table.dtypes)
    if conversion is None or (is_plain and not Origin.of(table).from_file):
        return table
    converted = {name: conversion(column, role).array for name, column in table.items()}
    return pd.DataFrame(converted, table.index)


def as_amounts(column: pd.Series, role: str, advice: str = "") -> pd.Series:
    return pd.Series(cells.numbers_of(column, role, advice), column.index, name=column.name)


def as_dates(column: pd.Series, role: str) -> pd.Series:
    """New rows of a column that held dates. Numbers in memory are days, as in a model's answers."""
    are_days = column.dtype.kind in "iuf" and not Origin.of(column).from_file
    if are_days or dates.holds_dates(column):
        return column
    return dates.parse_dates(_without_markers(column), Origin.of(column), role)


def _as_covariate(column: pd.Series, role: str) -> pd.Series:
    origin = Origin.of(column)
    if isinstance(column.dtype, pd.CategoricalDtype) and not is_among(column.name, origin.numeric):
        return cells.as_labels(column) if origin.from_file else column
    if dates.holds_dates(column):
        return pd.to_datetime(column, utc=True)
    if not is_category(column) or is_among(column.name, origin.numeric):
        return as_amounts(column, role)
    advice = (
        " If the column holds categories, name it in the `categorical` option."
        if origin.from_file
        else ' If the column holds categories, pass it with .astype("category").'
    )
    are_numbers = origin.untyped and not cells.read_numbers(column)[1].any()
    if are_numbers and not cells.holds_codes(column) and not _is_yes_or_no(column):
        return as_amounts(column, role)
    labels = _without_markers(column)
    if dates.spells_dates(labels):
        return dates.parse_dates(labels, origin, role)
    _refuse_numbers_as_text(column, labels, role, advice)
    labels = cells.as_labels(column)
    if origin.from_file:
        _refuse_doubtful_label(labels, origin, role, advice)
    return labels


def _as_outcome(column: pd.Series, role: str) -> pd.Series:
    """Numbers, or a categorical of two labels, of which the later counts as 1."""
    if not is_category(column) or cells.value_labels(column):
        return as_amounts(column, role)
    if _is_yes_or_no(column):
        return as_amounts(column, role).map({0: "no", 1: "yes"}).astype("category")
    if cells.read_numbers(column)[1].any():
        labels = _without_markers(column)
        if len(labels.cat.categories) == 2 and not any(map(is_number, labels.cat.categories)):
            _refuse_doubtful_label(labels, Origin(), role, "")
            return labels
    return as_amounts(column, role)


def _as_clusters(column: pd.Series, _role: str) -> pd.Series:
    return cells.as_labels(column) if Origin.of(column).from_file else column


_CONVERSIONS: dict[str, Callable[[pd.Series, str], pd.Series]] = {
    "instruments": _as_covariate,
    "controls": _as_covariate,
    "y": _as_outcome,
    "clusters": _as_clusters,
    "sample_weight": as_amounts,
}


def is_category(column: pd.Series) -> bool:
    """Whether a column holds anything that could be a label."""
    kind = pd.api.types.infer_dtype(column)
    if kind in ("mixed", "mixed-integer", "unknown-array"):
        return all(map(pd.api.types.is_hashable, column))
    return kind in ("categorical", "string")


def _is_yes_or_no(column: pd.Series) -> bool:
    values, unread = cells.read_numbers(column)
    first = str(column.iloc[np.isnan(values).argmin()]).strip().lower()
    return first in ("yes", "no") and not unread.any()


def _without_markers(column: pd.Series) -> pd.Series:
    """Labels for a role in which NA can only mean missing."""
    labels = cells.as_labels(column)
    markers = cells.MISSING if Origin.of(column).untyped else ()
    return labels.cat.remove_categories(labels.cat.categories.intersection(markers))


def _refuse_numbers_as_text(column: pd.Series, labels: pd.Series, role: str, advice: str) -> None:
    """Neither a stray word nor a leading zero may turn a dose into hundreds of categories."""
    origin, counts = Origin.of(column), labels.value_counts(sort=False)
    looks_numeric = counts.index.astype(object).str.fullmatch(_LOOKS_NUMERIC)
    are_codes = not origin.untyped and all(map(str.isdigit, counts.index))
    is_doubtful = (origin.from_file and not are_codes) or len(counts) >= NUMBER_LIKE_LEVELS
    if not is_doubtful or counts[looks_numeric].sum() <= counts.sum() / 2:
        return
    as_amounts(column, role, advice)  # names the first cell that is no number
    remedy = "name it in `numeric`" if origin.from_file else "convert it with pandas.to_numeric"
    example = max(counts.index, key=lambda x: (x.startswith("0") and x.isdigit(), x.endswith("0")))
    problem = f"a number written as a label. If it is an amount, {remedy}.{advice}"
    _refuse(labels, example, role, problem)


def _refuse_doubtful_label(labels: pd.Series, origin: Origin, role: str, advice: str) -> None:
    usual: dict[str, str] = {}
    for level in labels.value_counts().index:
        if origin.untyped and level in cells.MISSING_OR_LABEL:
            problem = "which could be a category or a missing value. If it is missing, list it in "
            advice = "the `missing_values` option; if not, name the column in `categorical`."
            _refuse(labels, level, role, problem + advice)
        if (other := usual.setdefault(level.casefold().rstrip("."), level)) != level:
            problem = f"and {other!r} elsewhere. Spell them alike if they are one category."
            _refuse(labels, level, role, problem + advice)


def _refuse(labels: pd.Series, level: str, role: str, problem: str) -> NoReturn:
    row = labels.index[labels == level].tolist()[0]
    raise InputError(f"Column {labels.name!r} of {role} has {level!r} in row {row!r}, {problem}")
