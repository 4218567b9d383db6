"""Write result tables whole or not at all, with users' text staying text in a spreadsheet."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from latentiv.core.atomic import replacing
from latentiv.errors import InputError

_FORMULA_START = r"^([\t\r]|\s*[=+\-@])"
_SHEET_ROWS = 1_048_575


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: str | Path) -> int:
    """Write a table, or its batches as they arrive, without the index. Returns the row count.

    The suffix picks the format: .csv, .tsv, .parquet or .xlsx. A file already at `path` is
    replaced only once the new one is complete.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet", ".xlsx") or path.is_dir():
        raise InputError(f"Cannot write {path.name}: name a .csv, .tsv, .parquet or .xlsx file.")
    batches = iter([table] if isinstance(table, pd.DataFrame) else table)
    with replacing(path) as draft:
        return (_write_workbook if suffix == ".xlsx" else _write_stream)(batches, draft, suffix)


def _write_stream(batches: Iterator[pd.DataFrame], path: Path, suffix: str) -> int:
    if suffix != ".parquet":
        batches = map(_defused, batches)
    pieces = (pa.Table.from_pandas(batch, preserve_index=False) for batch in batches)
    first = next(pieces, pa.table({}))
    if suffix == ".parquet":
        writer = pyarrow.parquet.ParquetWriter(path, first.schema)
    else:
        style = pyarrow.csv.WriteOptions(
            delimiter="\t" if suffix == ".tsv" else ",",
            quoting_header="none" if all(map(str.isidentifier, first.schema.names)) else "needed",
        )
        writer = pyarrow.csv.CSVWriter(path, first.schema, write_options=style)
    rows = 0
    with writer:
        for piece in chain([first], pieces):
            writer.write_table(piece.cast(first.schema))
            rows += len(piece)
    return rows


def _defused(batch: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    batch = batch.rename(columns=lambda name: re.sub(_FORMULA_START, r"'\1", str(name)))
    for name in batch.select_dtypes(["str", "object", "category"]):
        batch[name] = batch[name].astype("str").str.replace(_FORMULA_START, r"'\1", regex=True)
    return batch


def _write_workbook(batches: Iterator[pd.DataFrame], path: Path, suffix: str) -> int:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        rows += len(batch)
        if rows > _SHEET_ROWS:
            raise InputError(f"An {suffix} sheet holds {_SHEET_ROWS:,} rows. Use .csv or .parquet.")
    table = pd.concat(held) if held else pd.DataFrame()
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if value in (float("inf"), float("-inf")):
            value = str(value)  # A workbook has no infinity, and an empty cell would mean missing.
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"
        return text

    values = table.astype(object).where(table.notna(), None).itertuples(index=False)
    for row in chain([table.columns], values):
        sheet.append([cell(value) for value in row])
    book.save(path)
    return rows
