"""Excel and OpenDocument workbooks, read by Calamine."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from latentiv.errors import InputError, nearest
from latentiv.files.cells import level_name
from latentiv.files.layout import HEAD_ROWS, Grid
from latentiv.files.numbers import is_number
from latentiv.files.options import ReadOptions

_CELLS_PER_BYTE = 10  # a stored cell takes some bytes, so a larger area is nearly empty


def read_workbook(path: Path, options: ReadOptions) -> Grid:
    """The named sheet, or the one visible sheet with rows of numbers."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            if options.sheet and options.sheet not in book.sheet_names:
                hint = nearest(options.sheet, book.sheet_names)
                raise InputError(f"it has no sheet {options.sheet!r}.{hint}")
            names = [options.sheet] if options.sheet else names
            found = _sparse(path, names) if _is_sparse(path) else _dense(book, names, path.suffix)
            sheets = {name: _cells(*sheet) for name, sheet in zip(names, found, strict=True)}
    except CalamineError as error:
        raise InputError(f"it is not a readable workbook ({error}).") from None
    tables = [name for name in names if len(names) == 1 or _has_numbers(sheets[name])]
    if len(tables) != 1:
        listed = ", ".join(map(repr, tables or names))
        raise InputError(f"choose one of its sheets ({listed}) with the `sheet` option.")
    return Grid(sheets[tables[0]], {})


def _is_sparse(path: Path) -> bool:
    """Calamine takes memory for a sheet's whole area, which one stray cell can make gigabytes."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return False
    with zipfile.ZipFile(path) as archive:
        starts = [archive.open(name).read(4096) for name in archive.namelist() if "sheets/" in name]
    corners = re.findall(rb'dimension ref="\w+:([A-Z]+)(\d+)"', b"".join(starts))
    areas = [int(row) * sum(26**i * (c - 64) for i, c in enumerate(x[::-1])) for x, row in corners]
    return max(areas, default=0) > _CELLS_PER_BYTE * path.stat().st_size


def _dense(book: CalamineWorkbook, names: list[str], suffix: str) -> Iterator[Any]:
    has_merges = suffix.lower() != ".ods"  # Calamine does not read them there
    for name in names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
        cells = pd.DataFrame(sheet.to_python(skip_empty_area=False), dtype=object)
        yield cells, sheet.merged_cell_ranges if has_merges else []


def _sparse(path: Path, names: list[str]) -> Iterator[Any]:
    from openpyxl import load_workbook

    book = load_workbook(path, data_only=True)
    for sheet in map(book.__getitem__, names):
        # Every public way to the cells would create the empty ones.
        values = {(r - 1, c - 1): cell.value for (r, c), cell in sheet._cells.items()}
        cells = pd.Series(values or {(0, 0): None}, dtype=object).unstack()
        spans = sheet.merged_cells.ranges
        yield (
            cells,
            [((s.min_row - 1, s.min_col - 1), (s.max_row - 1, s.max_col - 1)) for s in spans],
        )


def _cells(cells: pd.DataFrame, merged: list[Any]) -> pd.DataFrame:
    """Numbers as they are and all else as text, with a merged cell's value in each of its cells."""
    values = np.frompyfunc(_value, 1, 1)(cells.to_numpy())
    for (top, left), (bottom, right) in merged:
        span = values[
            cells.index.slice_indexer(top, bottom), cells.columns.slice_indexer(left, right)
        ]
        span[:] = span[:1, :1]
    margin = pd.notna(values).any(axis=0).argmax() if values.size else 0
    return pd.DataFrame(values[:, margin:], cells.index + 1, dtype=object)


def _value(cell: object) -> object:
    if cell is None or type(cell) in (int, float, str):
        return None if cell == "" else cell
    return str(cell).removesuffix(" 00:00:00")


def _has_numbers(cells: pd.DataFrame) -> bool:
    rows = cells[:HEAD_ROWS].to_numpy()
    return sum(any(is_number(level_name(cell)) for cell in row) for row in rows) > 2
