"""A column's cells as numbers or as labels, whichever its role asks for."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from latentiv.errors import InputError
from latentiv.files.columns import is_among, name_key
from latentiv.files.numbers import is_number, parse_numbers, plain_numbers, spells_codes
from latentiv.files.options import Origin

TEXT = pd.StringDtype("pyarrow", np.nan)
# Missing among numbers. Among words they may be North America, or a null genotype.
MISSING_OR_LABEL = ("NA", "N/A", "n/a", "NULL", "null")
_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!")
_NEVER_A_LABEL = ("", ".", "NaN", "nan", "<NA>", *_ERRORS)
MISSING = (*_NEVER_A_LABEL, *MISSING_OR_LABEL)
_TRUTH = {"false": 0.0, "true": 1.0, "no": 0.0, "yes": 1.0}


def as_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The columns as numbers, with yes and no as 1 and 0. A word is refused with its row."""
    origin = Origin.of(table)
    are_numbers = all(isinstance(t, np.dtype) and t.kind in "biuf" for t in set(table.dtypes))
    if are_numbers and not (origin.labels or origin.missing_values):
        return table
    values = np.empty(table.shape, order="F")
    for position, (_, column) in enumerate(table.items()):
        values[:, position] = numbers_of(column)
    return pd.DataFrame(values, table.index, table.columns, copy=False)


def numbers_of(column: pd.Series, role: str = "", advice: str = "") -> np.ndarray:
    """One column as float64, with NaN for its missing values."""
    subject = f"Column {column.name!r}" + f" of {role}" * (role not in ("", "y"))
    if column.dtype.kind in "cmM":
        what = "complex numbers" if column.dtype.kind == "c" else "dates or durations"
        raise InputError(f"{subject} holds {what}; convert it to real numbers.")
    values, unread = read_numbers(column)
    if unread.any():
        cells = column[unread].astype(str).str.strip()
        words = cells[[not is_number(cell) for cell in cells]]
        row, cell = next(iter((words if len(words) else cells).items()))
        if Origin.of(column).untyped and row in (column.index[0], column.index[-1]):
            advice += " If that row is not data, leave it out with the `data_rows` option."
        problem = (
            f"where a number is needed (such cells: {len(words):,}). Correct it, or leave the cell "
            f"empty if the value is missing.{advice}"
            if len(words)
            else "and it is unclear whether its mark is for decimals or thousands. "
            "Set the `decimal` option to '.' or ','."
        )
        raise InputError(f"{subject} has {cell[:40]!r} in row {row!r}, {problem}")
    if (labels := value_labels(column)) and not is_among(column.name, Origin.of(column).numeric):
        _refuse_labelled_code(column, values, labels, subject)
    return values


def read_numbers(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number or NaN, and which cells are neither a number nor missing."""
    origin, unread = Origin.of(column), np.zeros(len(column), dtype=bool)
    if isinstance(column.dtype, pd.CategoricalDtype) and (labels := value_labels(column)):
        column = column.map({label: code for code, label in labels.items()}).astype(float)
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=float, na_value=np.nan)
    elif isinstance(column.dtype, pd.StringDtype):
        values, unread = _read_text(_text(column), origin)
    else:  # only the text among Python's objects needs a decimal mark
        cells = column.astype(object)
        is_text = np.fromiter((isinstance(cell, str) for cell in cells), bool, len(cells))
        values = pd.to_numeric(cells.mask(is_text), errors="coerce").to_numpy(float, copy=True)
        unread = np.isnan(values) & cells.notna().to_numpy()
        values[is_text], unread[is_text] = _read_text(_text(cells[is_text]), origin)
    if origin.missing_values:
        codes = pd.to_numeric([c.replace(",", ".") for c in origin.missing_values], errors="coerce")
        values = np.where(np.isin(values, codes), np.nan, values)
    return values, unread


def holds_codes(column: pd.Series) -> bool:
    """Whether a column of numbers has text that looks like ids, and was not declared `numeric`."""
    origin = Origin.of(column)
    if column.dtype == object:
        column = column[[isinstance(cell, str) for cell in column]]
    is_text = column.dtype.kind == "O" and not is_among(column.name, origin.numeric)
    return is_text and spells_codes(_trimmed(_text(column), origin))


def as_labels(column: pd.Series) -> pd.Series:
    """A categorical of the cells as they were typed, less stray spaces. 7.0 as a number is "7"."""
    origin, named = Origin.of(column), value_labels(column)
    is_ordered = column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype)
    codes, found = pd.factorize(column, sort=is_ordered)
    names = [unicodedata.normalize("NFC", level_name(named.get(x, x))).strip() for x in found]
    are_numbers = all(is_number(x) or x in MISSING for x in names) and any(map(is_number, names))
    markers = (MISSING if are_numbers else _NEVER_A_LABEL) if origin.untyped else ()
    missing = {*markers, *origin.missing_values}
    levels = [name for name in dict.fromkeys(names) if name not in missing]
    if not is_ordered:  # 2 before 10, as if they had been numbers
        levels.sort(key=lambda name: (len(name) if are_numbers else 0, name))
    positions = np.append(pd.Index(levels, object).get_indexer(names), -1)  # code -1 is missing
    labels = pd.Categorical.from_codes(positions[codes], levels)
    return pd.Series(labels, column.index, name=column.name)


def level_name(value: Any) -> str:
    """A value as text, the same whether it came as 2, 2.0 or "2"."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value)


def value_labels(column: pd.Series) -> dict[float, str]:
    labels = Origin.of(column).labels
    return dict(labels.get(name_key(column.name), ())) if labels else {}


def natural_type(column: pd.Series) -> Any:
    """A column of no known role: numbers or truth values if that loses nothing, otherwise text."""
    values, unread = read_numbers(column)
    first = str(column.iloc[np.isnan(values).argmin()]).strip().lower()
    if unread.any() or first in ("yes", "no") or holds_codes(column):
        return as_labels(column).array.astype(TEXT)
    if first in _TRUTH:
        return pd.array(values, "Float64").astype("boolean")
    is_whole = (values == values.round()).all() and np.abs(values).max() < 2**53
    return values.astype(np.int64) if is_whole else values


def _text(column: pd.Series) -> pa.Array:
    return pa.array(column.array if column.dtype == TEXT else column.astype(TEXT).array)


def _trimmed(text: pa.Array, origin: Origin) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    markers = pa.array([*(MISSING if origin.untyped else ()), *origin.missing_values], text.type)
    return pc.if_else(pc.is_in(text, markers), None, text)


def _read_text(text: pa.Array, origin: Origin) -> tuple[np.ndarray, np.ndarray]:
    numbers: Any = plain_numbers(text, origin)
    if not numbers:
        numbers = plain_numbers(text := _trimmed(text, origin), origin)
    if not numbers and (numbers := parse_numbers(text, origin)).null_count == len(text):
        words = pc.index_in(pc.utf8_lower(text), pa.array(list(_TRUTH), text.type))
        numbers = pa.array(_TRUTH.values()).take(words)
    return np.asarray(numbers), np.asarray(pc.and_(numbers.is_null(), text.is_valid()))


def _refuse_labelled_code(
    column: pd.Series, values: np.ndarray, labels: dict[float, str], subject: str
) -> None:
    """99 "Refused" is no amount. Codes are a scale only if all are labelled and evenly spaced."""
    codes = np.array(sorted(labels), dtype=float)
    if isinstance(column.dtype, pd.CategoricalDtype):
        steps = np.diff(codes)
        runs = np.split(codes, np.flatnonzero(steps > steps.min(initial=np.inf)) + 1)
        codes = np.setdiff1d(codes, max(runs, key=len))
    if (odd := np.isin(values, codes)).any():
        code = values[odd][0]
        raise InputError(
            f"{subject} has {level_name(code)} in row {column.index[odd][0]}, a code labelled "
            f"{labels[code]!r}. If it means no answer, list its label in the `missing_values` "
            "option. Otherwise name the column in `numeric` or in `categorical`."
        )
