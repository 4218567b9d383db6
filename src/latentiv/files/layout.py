"""Where the table lies in a sheet of cells: its header, its names and its rows."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from statistics import multimode

import numpy as np
import pandas as pd

from latentiv.errors import InputError
from latentiv.files.cells import is_number

HEAD_ROWS = 200
ROW_NAMES = "(row names)"
_NAMELESS = re.compile(r"\((row names|column \d+)\)")
_SUMMARY_LABEL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)

logger = logging.getLogger("latentiv.files")

Row = Sequence[object]


def clean_name(name: object) -> str:
    """A name without stray spaces or line breaks, and with one spelling of each accent."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def is_nameless(name: str) -> bool:
    """Whether the name is one that `column_names` made up for a column that had none."""
    return bool(_NAMELESS.fullmatch(name))


def _text(cell: object) -> str:
    return str(cell).strip()


def _filled(row: Row) -> list[str]:
    return list(filter(None, map(_text, row)))


def find_header(rows: Sequence[Row]) -> int:
    """The position of the column names among the first rows, below any title or export details.

    The header is the fullest row of words above the first full row with a number in it. Names
    that are themselves numbers, such as wavelengths, are taken from the first wide row.
    """
    # The first cell always counts, because it is blank in a header above row names.
    widths = {i: 1 + len(_filled(row[1:])) for i, row in enumerate(rows) if any(map(_text, row))}
    if not widths:
        raise InputError("it is empty.")
    usual = max(multimode(widths.values()))
    wide = [i for i, width in widths.items() if width > usual / 2]
    worded = []
    for i in wide:
        if not any(map(is_number, rows[i])):
            worded.append(i)
        elif widths[i] >= usual:
            break
    return max(worded, key=widths.__getitem__, default=wide[0])


def report_rows_above(rows: Sequence[Row], header: int) -> None:
    if titles := [filled for row in rows[:header] if (filled := _filled(row))]:
        logger.warning(
            "Taking the column names from row %d; the text above it (%r) is not data.",
            header + 1,
            titles[0][0][:40],
        )


def column_names(header: Row) -> list[str]:
    names = [
        clean_name(cell) or (f"(column {position + 1})" if position else ROW_NAMES)
        for position, cell in enumerate(header)
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"more than one column is named {repeated[0]!r}. Rename all but one.")
    return names


def trim_margins(table: pd.DataFrame) -> pd.DataFrame:
    """Remove what holds nothing: empty rows, and empty columns that have no name."""
    spare = [name for name in table if is_nameless(name) and table[name].isna().all()]
    table = table.drop(columns=spare)
    empty = np.ones(len(table), dtype=bool)
    for _, column in table.items():
        empty &= column.isna().to_numpy()
        if not empty.any():
            return table
    return table[~empty]


def refuse_summary_row(table: pd.DataFrame) -> None:
    """A row of totals would be fitted as one enormous observation."""
    if len(table) < 4:
        return
    labelled = any(
        _SUMMARY_LABEL.fullmatch(str(text.iloc[-1])) and (text == text.iloc[-1]).sum() == 1
        for _, text in table.select_dtypes("str").items()
    )
    numbers = table.select_dtypes("number").iloc[:, :8].astype("float64")
    above, last = numbers.iloc[:-1], numbers.iloc[-1]
    adds_up = np.isclose(above.sum(), last, rtol=1e-4, atol=0) & (last.abs() > above.abs().max())
    if labelled or adds_up.sum() > max(1, len(adds_up) / 2):
        raise InputError(
            f"row {table.index[-1]} looks like a row of totals, not an observation. Delete it."
        )
