"""Where the table lies in a sheet of cells: its header, its names and its rows."""

import logging
import re
from collections.abc import Mapping
from statistics import multimode
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from latentiv.errors import InputError
from latentiv.files.cells import MISSING, TEXT, level_name
from latentiv.files.columns import ROW_NAMES, column_names, is_nameless
from latentiv.files.numbers import decimal_mark, is_number
from latentiv.files.options import Origin, ReadOptions

HEAD_ROWS = 250  # a GEO series matrix has a hundred lines above its header
_HEAD_COLUMNS = 100  # enough to tell names from data, however wide the table
COMMENT = ("#", "!")

logger = logging.getLogger("latentiv.files")

Rows = Mapping[int, list[str]]


class Grid(NamedTuple):
    """A sheet's cells by row number, and the rows that have another number of cells."""

    cells: pd.DataFrame
    uneven: Rows
    usual_decimal: str | None = None


def find_table(grid: Grid, options: ReadOptions, is_named: bool) -> pd.DataFrame:
    """The rows of data under their names. With `is_named`, a first row of numbers is names too."""
    cells, uneven = grid.cells, {n: row for n, row in grid.uneven.items() if "".join(row).strip()}
    head = _rows(cells.iloc[:HEAD_ROWS, :_HEAD_COLUMNS])
    header = options.header_row
    if header is None:
        # A name for each column but the first leaves the same blank corner as an empty cell.
        short = {n: ["", *row][:_HEAD_COLUMNS] for n, row in uneven.items() if n < HEAD_ROWS}
        full = {n: row for n, row in short.items() if len(uneven[n]) >= cells.shape[1] - 1 > 1}
        header = _find_header(dict(sorted((head | full).items())), short, is_named)
        if above := [n for n, row in (head | short).items() if n < header and any(row)]:
            logger.warning("Taking the column names from row %d, not row %d.", header, min(above))
    is_qualtrics = any(cell.startswith('{"ImportId"') for cell in head.get(header + 2, ()))
    first, last = max(options.rows.start or 0, header + 1 + 2 * is_qualtrics), options.rows.stop
    table = _without_blank_rows(cells.loc[first:last])
    names = uneven.get(header) or _rows(cells.loc[header:header]).get(header, [])
    table.columns = pd.Index(column_names(_names(names, table, header)))
    spare = [name for name in filter(is_nameless, table) if table[name].isna().all()]
    table = _without_blank_rows(table.drop(columns=spare) if spare else table, named_only=True)
    uneven = {n: row for n, row in uneven.items() if first <= n <= (last or n)}
    table = _without_closing_lines(table, uneven, may_drop=last is None)
    table.index.name = "row"
    sample = table.iloc[:HEAD_ROWS, :_HEAD_COLUMNS].to_numpy(object).ravel()
    mark = decimal_mark(pa.array([c.strip() for c in sample if isinstance(c, str)], pa.string()))
    origin = Origin(untyped=True, decimal=mark, usual_decimal=grid.usual_decimal)
    return origin.attach(table, options)


def _rows(cells: pd.DataFrame) -> dict[int, list[str]]:
    rows = zip(cells.index, cells.to_numpy(object, na_value=""), strict=True)
    return {n: [level_name(cell).strip() for cell in row] for n, row in rows}


def _find_header(head: Rows, short: Rows, is_named: bool) -> int:
    """Of the rows above the first full row of data, the one with the most distinct names."""
    # The first cell always counts, because it is blank in a header above row names.
    filled = {n: 1 + sum(map(bool, row[1:])) for n, row in head.items() if any(row)}
    if not filled:
        raise InputError("it is empty.")
    usual = max(multimode(list(filled.values())[len(filled) // 3 :]))
    wide = [n for n, count in filled.items() if count > usual / 2]
    below = [*zip(*(head[n] for n in wide[max(1, len(wide) // 2) :][-20:]), strict=False)]
    scores: dict[int, float] = {}
    for n in wide:
        names = 0 if scores and n == wide[-1] else _names_in(head[n], below)
        if not names and filled[n] >= usual:
            break
        if scores and head[max(scores)][0].startswith(COMMENT):
            del scores[max(scores)]  # only the last of the comments can name the columns
        # Ties go against a row with numbers, and then against one that is set apart like a title.
        is_apart = n in short or not any(head.get(n + 1, ""))
        scores[n] = names - 0.2 * any(map(is_number, head[n])) - 0.1 * is_apart
    best = max(scores, key=scores.__getitem__, default=None)
    if best is not None and scores[best] > usual / 2:
        return best
    if is_named:
        return next((m for m in wide if m > max(scores, default=0)), wide[0])
    raise InputError(
        f"row {n} looks like data, and no row above it names the columns. Set the `header_row` "
        "option to the row of names, or to 0 for the names column1, column2 and so on. If the "
        "cells were cut wrongly, set `separator`."
    )


@np.errstate(invalid="ignore")  # a cell may be infinite
def _names_in(row: list[str], below: list[tuple[str, ...]]) -> int:
    """How many distinct names the row has, or 0 if it is like the rows below."""
    columns = [(cell, _values(column)) for cell, column in zip(row, below, strict=False)]
    columns = [(cell, values) for cell, values in columns if len(values) > 0]
    words = sum(cell not in MISSING and not is_number(cell) for cell, _ in columns)
    numbers = _values(tuple(cell for cell, _ in columns if is_number(cell)))
    ranges = [values for cell, values in columns if is_number(cell)]
    # Wavelengths and years are evenly spaced, or far from what was measured at them.
    steps = np.diff(numbers).round(6)
    are_even = len(steps) > 1 and steps[0] > 0 and (steps == steps[0]).all()
    are_far = [abs(x - v.mean()) > 3 * np.ptp(v) for x, v in zip(numbers, ranges, strict=False)]
    has_corner = not row[0] and below and all(below[0])
    if not columns or words > 1 or has_corner or are_even or np.mean(are_far or [words]) > 0.9:
        return len({row[0], *filter(None, row)})
    return words and len({cell for cell in row if not is_number(cell)})


def _values(cells: tuple[str, ...]) -> np.ndarray:
    """The sizes of a column's numbers, roughly; nothing for a column that is mostly words."""
    numbers = pd.to_numeric([c.replace(",", ".") for c in cells if is_number(c)], errors="coerce")
    is_numeric = len(numbers) > sum(cell not in MISSING for cell in cells) / 2
    return np.asarray(numbers if is_numeric else [], dtype=float)


def _names(names: list[str], table: pd.DataFrame, header: int) -> list[str]:
    width = table.shape[1]
    if table.empty:
        raise InputError("it has column names but no rows.")
    if header == 0:
        return [f"column{position + 1}" for position in range(width)]
    if len(names) == width - 1:
        # R writes no name above its row names; other programs end each row with a separator.
        first, last = table.iloc[:, 0].str.strip(), table.iloc[:, -1].fillna("").str.strip() != ""
        is_measured = first.str.fullmatch(r"(-?\d*[.,]\d+)?", na=True).any()
        are_row_names = first.is_unique and not is_measured
        if are_row_names and last.all():
            return ["", *names]
        if not last.any() or not (are_row_names or last.mean() > 0.5):
            return [*names, ""]
    if len(names) < width or not any(names) or "".join(names[width:]).strip():
        raise InputError(
            f"row {header} has {sum(map(bool, names))} names for rows of {width} cells, such as "
            f"row {table.index[0]}. Give each column a name, or set `header_row` or `separator`."
        )
    if re.fullmatch(r"# ?\S+", names[0]) and all(is_number(str(cell)) for cell in table.iloc[0]):
        return [names[0][1:], *names[1:width]]  # numpy.savetxt
    return names[:width]


def _without_blank_rows(table: pd.DataFrame, named_only: bool = False) -> pd.DataFrame:
    blank = table.index
    for name, column in table.items():
        if not (named_only and is_nameless(str(name)) and name != ROW_NAMES):
            cells = column.loc[blank] if len(blank) < len(table) else column
            blank = blank[cells.isna() | cells.astype(TEXT).str.isspace()]
        if blank.empty:
            return table
    return table.drop(index=blank)


def _without_closing_lines(table: pd.DataFrame, uneven: Rows, may_drop: bool) -> pd.DataFrame:
    """Below the data there may be remarks: short rows without a number, or one cell of prose."""
    remarks = {}
    for n, cell in table.iloc[:, 0][:0:-1].items() if table.shape[1] > 2 else ():
        if " " not in str(cell).strip() or is_number(cell) or table.loc[n].nunique() > 1:
            break
        remarks[n] = cell
    table = table.drop(index=list(remarks)) if may_drop and remarks else table
    for n, row in uneven.items():
        if not may_drop or n < table.index.max() or any(is_number(cell.strip()) for cell in row):
            raise InputError(
                f"row {n} ({', '.join(row)[:40]!r}) has {len(row)} cells, and the others have "
                f"{table.shape[1]}. Mend that row, or set the `separator` or `data_rows` option."
            )
        remarks[n] = row[0]
    if may_drop and remarks:
        logger.warning("The table ends above row %d (%.40r).", *min(remarks.items()))
    return table
