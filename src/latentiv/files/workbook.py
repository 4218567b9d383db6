"""Excel and OpenDocument workbooks, read by Calamine."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from latentiv.errors import InputError, nearest
from latentiv.files import cells, layout
from latentiv.files.options import ReadOptions


def read_workbook(path: Path, options: ReadOptions) -> pd.DataFrame:
    try:
        with CalamineWorkbook.from_path(path) as book:
            rows = _rows(book, options.sheet or _only_table(book))
    except CalamineError as error:
        raise InputError(f"it is not a readable workbook ({error}).") from None
    margin = next((i for i, cut in enumerate(zip(*rows, strict=True)) if any(cut)), 0)
    rows = [row[margin:] for row in rows]
    header = layout.find_header(rows[: layout.HEAD_ROWS])
    layout.report_rows_above(rows, header)
    names = layout.column_names([_text(cell, ".") for cell in rows[header]])
    body = rows[header + 1 :]
    decimal = options.decimal or cells.decimal_mark(
        cell for row in body[: layout.HEAD_ROWS] for cell in row if isinstance(cell, str)
    )
    columns = [_column(column, decimal) for column in zip(*body, strict=True)]
    table = pd.DataFrame(dict(zip(names, columns, strict=False)))
    table.index = pd.RangeIndex(header + 2, len(rows) + 1, name="row")
    return cells.settle_text_columns(table, decimal)


def _rows(book: CalamineWorkbook, sheet: str, limit: int | None = None) -> list[layout.Row]:
    if sheet not in book.sheet_names:
        raise InputError(f"it has no sheet {sheet!r}.{nearest(sheet, book.sheet_names)}")
    return list(
        book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(
            skip_empty_area=False, nrows=limit
        )
    )


def _only_table(book: CalamineWorkbook) -> str:
    """The one visible sheet with rows of numbers; sheets of notes are passed over."""
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if len(visible) == 1:
        return visible[0]
    tables = [
        name
        for name in visible
        if sum(any(map(cells.is_number, row)) for row in _rows(book, name, layout.HEAD_ROWS)) > 2
    ]
    if len(tables) != 1:
        listed = ", ".join(map(repr, tables or visible))
        raise InputError(f"choose one of its sheets ({listed}) with the `sheet` option.")
    return tables[0]


def _column(column: Sequence[object], decimal: str | None) -> pd.Series:
    if all(cell == "" or type(cell) in (int, float) for cell in column):
        return pd.Series([None if cell == "" else cell for cell in column], dtype="float64")
    return pd.Series([_text(cell, decimal) for cell in column], dtype="str")


def _text(cell: object, decimal: str | None) -> str:
    """A cell as text, with true numbers spelled like the sheet's numbers typed as text."""
    if not isinstance(cell, float):
        return str(cell)
    return str(int(cell)) if cell.is_integer() else repr(cell).replace(".", decimal or ".")
