"""Find the columns that a user names, and make sure that they hold what their role needs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NoReturn

import pandas as pd
from pandas.api.types import is_numeric_dtype

from latentiv.errors import InputError, MissingColumnError, nearest
from latentiv.files.cells import decimal_mark, parse_numbers
from latentiv.files.layout import clean_name, is_nameless

# The key in DataFrame.attrs of {column: {label: number}}, for Stata's and SPSS's labelled columns.
LABEL_CODES = "label_codes"
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# Also 12%, $5, (3.2) and 1,234: numbers to a reader, whether or not they can be parsed.
_LOOKS_NUMERIC = r"[^\pL\pN]*\pN[\pN.,\s]*(?:[eE][+-]?[0-9]+)?[^\pL\pN]*"


def select_columns(table: pd.DataFrame, wanted: Sequence[str], role: str) -> list[str]:
    """The columns named or matched by `wanted`, ignoring letter case and stray spaces.

    Patterns use `*`, `?` and `[...]`. A column really called `dose [mg]` is found by that name.
    """
    index = _index(table.columns)
    chosen: list[str] = []
    for name in wanted:
        key = _key(name)
        if key not in index and set(key) & set("*?["):
            matched = [c for c in table if fnmatchcase(_key(c), key) and not is_nameless(c)]
            chosen += matched or _refuse_absent(name, table.columns, role)
        else:
            chosen.append(_find(name, index, role))
    return list(dict.fromkeys(chosen))


def match_names(available: Iterable[str], names: Sequence[str]) -> list[str]:
    """How each of a fitted model's column names is spelled among `available`."""
    index = _index(available)
    return [_find(name, index, "model") for name in names]


def take_columns(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The columns called `names` in any letter case, in that order and spelled that way."""
    return table[match_names(table.columns, names)].set_axis(list(names), axis="columns")


def as_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The columns as numbers, for features, outcomes and weights. Yes and no count as 1 and 0.

    Raises:
        InputError: A cell holds text. The message names its column and row.
    """
    table = table.copy(deep=False)
    codes = table.attrs.get(LABEL_CODES, {})
    for name in _text_columns(table):
        text = table[name].astype("str")
        table[name] = text.map(codes[name]) if name in codes else _numbers(text, advice="")
    return table


def as_numbers_or_labels(table: pd.DataFrame, categorical: Collection[str] = ()) -> pd.DataFrame:
    """The columns as numbers or as categories, for instruments and controls.

    A dose with one stray word must not become hundreds of categories, nor "north" a level beside
    "North", so both are refused. Columns named in `categorical` are labels whatever they hold.
    """
    table = table.copy(deep=False)
    declared = [name for name in table if _key(name) in set(map(_key, categorical))]
    advice = " If the column holds categories, name it in the `categorical` option."
    for name in _text_columns(table):
        if name in declared or name in table.attrs.get(LABEL_CODES, {}):
            continue
        text = table[name].astype("str")
        filled = text.dropna()
        if isinstance(table[name].dtype, pd.CategoricalDtype):
            continue
        if filled.str.fullmatch("[0-9]+").all():
            declared.append(name)
        elif filled.astype("string[pyarrow]").str.fullmatch(_LOOKS_NUMERIC).mean() > 0.5:
            table[name] = _numbers(text, advice)
        else:
            _refuse_respelled_label(filled, advice)
    for name in declared:
        table[name] = as_labels(table[name]).astype("category")
    return table


def as_labels(column: pd.Series) -> pd.Series:
    """Values as text, so that 7, 7.0 and "7" are one label."""
    text = column.astype("str")
    return text.str.removesuffix(".0") if is_numeric_dtype(column) else text


def _key(name: str) -> str:
    return clean_name(name).casefold()


def _index(names: Iterable[str]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for name in names:
        index[_key(name)].append(name)
    return dict(index)


def _find(name: str, index: dict[str, list[str]], role: str) -> str:
    found = index.get(_key(name))
    if found is None:
        _refuse_absent(name, [column for group in index.values() for column in group], role)
    if clean_name(name) in found:
        return clean_name(name)
    if len(found) > 1:
        raise InputError(
            f"{name!r} could be column {found[0]!r} or {found[1]!r}. Spell it exactly."
        )
    return found[0]


def _refuse_absent(name: str, columns: Collection[str], role: str) -> NoReturn:
    listed = ", ".join(map(repr, list(columns)[:12])) + (", ..." if len(columns) > 12 else ".")
    hint = nearest(name, list(columns)) or f" The columns are {listed}"
    raise MissingColumnError(f"No column matches {name!r}, which is needed for the {role}.{hint}")


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [str(name) for name, dtype in table.dtypes.items() if not is_numeric_dtype(dtype)]


def _numbers(text: pd.Series, advice: str) -> pd.Series:
    truth = text.str.lower().map(_TRUTH).astype("float64")
    if truth.count() == text.count():
        return truth
    decimal = decimal_mark(text.dropna().unique()[:1000])
    numbers = parse_numbers(text, decimal)
    unread = text[numbers.isna() & text.notna()]
    if unread.empty:
        return numbers
    words = unread[parse_numbers(unread, ".").isna() & parse_numbers(unread, ",").isna()]
    culprit = unread if words.empty else words
    place = f"Column {text.name!r} has {culprit.iloc[0][:40]!r} in row {culprit.index[0]}"
    if words.empty:
        raise InputError(
            f"{place}, and it is unclear whether its mark is for decimals or thousands. "
            "Set the `decimal` option to '.' or ','."
        )
    others = f" ({len(words)} such cells in all)" if len(words) > 1 else ""
    raise InputError(
        f"{place}, where a number is needed{others}. Correct it, or leave the cell empty if the "
        f"value is missing.{advice}"
    )


def _refuse_respelled_label(text: pd.Series, advice: str) -> None:
    labels = text.value_counts().index.to_series()
    keys = labels.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if keys.duplicated().any():
        usual, rare = labels[keys == keys[keys.duplicated()].iloc[0]].iloc[:2]
        raise InputError(
            f"Column {text.name!r} has {rare!r} in row {(text == rare).idxmax()} and {usual!r} "
            f"elsewhere. Spell them alike if they are one category.{advice}"
        )
