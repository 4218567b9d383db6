"""Dates in any spelling, which the stages see as days since 1970."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from latentiv.errors import InputError
from latentiv.files.options import Origin

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?:\d{4}|\d\d)"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
# A day, a month and a year. Section numbers such as 1.2.10 are too short to pass.
_DATE = (
    rf"(?i){_WEEKDAY}(?:{_YEAR_FIRST}|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    rf"|\d\d?[-/. ]*{_MONTH}[-/., ]*{_YEAR}|{_MONTH}[-/. ]+\d\d?[-/., ]+{_YEAR})(?:$|[T, ]+\d)"
)


def holds_dates(column: pd.Series) -> bool:
    """Whether a column's type is one of dates."""
    kind = pd.api.types.infer_dtype(column) if column.dtype == object else column.dtype.kind
    return kind in ("M", "date", "datetime", "datetime64")


def spells_dates(labels: pd.Series) -> bool:
    """Whether most of a categorical's levels are written like dates."""
    levels = pd.Series(labels.cat.categories[:1_000], dtype=object)  # enough for a majority
    return bool(levels.str.match(_DATE).mean() > 0.5)


def parse_dates(labels: pd.Series, origin: Origin, role: str) -> pd.Series:
    """A categorical of text as dates, in the one format that fits all of it."""
    levels = labels.cat.categories
    formats = [origin.date_format] if origin.date_format else _formats(levels)
    try:
        readings = [pd.to_datetime(levels, format=f, errors="coerce", utc=True) for f in formats]
    except ValueError as error:
        raise InputError(f"date_format cannot be used: {error}.") from None
    best = min(readings, key=lambda dates: dates.isna().sum())
    rivals = [dates for dates in readings if not dates.hasnans and not dates.equals(best)]
    if best.hasnans or rivals:
        odd = best.isna() if best.hasnans else best != rivals[0]
        row, cell = next(iter(labels[labels.isin(levels[odd])].items()))
        problem = "which could be day first or month first" if rivals else "which is no clear date"
        advice = (
            "Correct it, set the `date_format` option, such as %d/%m/%Y, or name the column in "
            "`categorical`."
            if origin.from_file
            else 'Convert the column with pandas.to_datetime, or with .astype("category").'
        )
        raise InputError(
            f"Column {labels.name!r} of {role} has {cell!r} in row {row!r}, {problem}. {advice}"
        )
    dates = best.take(labels.cat.codes, fill_value=pd.NaT)
    return pd.Series(dates, labels.index, name=labels.name)


def as_days(column: pd.Series) -> np.ndarray:
    """Days since 1970 with their fractions. A time without a zone counts as UTC."""
    since = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.asarray((since - np.datetime64(0, "us")) / np.timedelta64(1, "D"))


def _formats(levels: pd.Index) -> list[str]:
    """The formats that the first date allows. pandas guesses none for a year of two digits."""
    example = levels[levels.str.match(_DATE).argmax()]
    if example[:4].isdigit():
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):  # about an order that the example rules out
        guesses = [guess_datetime_format(example, dayfirst) for dayfirst in (True, False)]
    # May is a month's name both in full and in short.
    found = [f.replace("%B", month) for f in guesses if f for month in ("%B", "%b")]
    return list(dict.fromkeys(found)) or ["ISO8601"]
