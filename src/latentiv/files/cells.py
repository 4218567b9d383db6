"""From cells written as text to numbers, truth values and labels."""

import re
from collections.abc import Iterable

import pandas as pd

MISSING = [
    *("", ".", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
]
# Ids are labels: as numbers, 007 would lose its zeros and long ones their last digits.
CODE = r"0[0-9]+|[0-9]{16,}"
# 1,234 and 1.234 are each a small number in some countries and a large one in others.
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_THOUSANDS = {".": ", '", ",": ". '"}


def _number_pattern(decimal: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_THOUSANDS[decimal]}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"[+-]?(?:{digits}(?:[eE][+-]?[0-9]+)?|[iI]nf(?:inity)?)"


_NUMBER = {decimal: re.compile(_number_pattern(decimal)) for decimal in ".,"}


def is_number(cell: object) -> bool:
    """Whether a cell holds a number, with either decimal mark."""
    return any(pattern.fullmatch(str(cell).strip()) for pattern in _NUMBER.values())


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the telling cells use, or None if no cell tells."""
    balance = 0
    for cell in map(str.strip, cells):
        if not _AMBIGUOUS.fullmatch(cell):
            balance += bool(_NUMBER["."].fullmatch(cell)) - bool(_NUMBER[","].fullmatch(cell))
    return None if balance == 0 else "." if balance > 0 else ","


def parse_numbers(text: pd.Series, decimal: str | None) -> pd.Series:
    """Each cell's number, or NaN. With no known mark, only cells that need none are read."""
    text = text.str.replace("\u2212", "-").str.replace("[\u00a0\u202f]", " ", regex=True)
    readable = pd.Series(True, index=text.index)
    for mark in decimal or ".,":
        readable &= text.str.fullmatch(_NUMBER[mark].pattern)
    if decimal is None:
        readable &= ~text.str.contains("[.,]")
    plain = text.where(readable).str.replace(f"[{_THOUSANDS[decimal or '.']}]", "", regex=True)
    return plain.str.replace(",", ".").astype("float64")


def settle_text_columns(table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Trim text, and give a column the type that all of its cells agree on.

    A column that mixes numbers and words stays text: it is an error only if it is used.
    """
    texts = {name: _trimmed(table[name]) for name in table.select_dtypes("str")}
    decimal = decimal or decimal_mark(
        cell for text in texts.values() for cell in text.dropna().unique()[:1000]
    )
    for name, text in texts.items():
        table[name] = _typed(text, decimal)
    return table


def _trimmed(text: pd.Series) -> pd.Series:
    text = text.str.strip().str.normalize("NFC")
    return text.mask(text.isin(MISSING))


def _typed(text: pd.Series, decimal: str | None) -> pd.Series:
    filled = text.dropna()
    if len(filled) and filled.str.lower().isin(["true", "false"]).all():
        return (text.str.lower() == "true").astype("boolean").mask(text.isna())
    numbers = parse_numbers(text, decimal)
    if numbers.count() < len(filled):
        return text
    return text if filled.str.fullmatch(CODE).any() else numbers
