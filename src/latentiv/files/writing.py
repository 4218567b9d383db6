"""Write result tables whole or not at all, with users' text staying text in a spreadsheet."""

import re
from collections.abc import Iterable, Iterator
from datetime import date, time
from decimal import Decimal
from itertools import chain
from math import isfinite
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from latentiv.core.atomic import replacing
from latentiv.core.locations import Location, locate
from latentiv.errors import InputError
from latentiv.files.cells import TEXT
from latentiv.files.numbers import is_number

_FORMULA_START = r"^([\t\r]|\s*[=+\-@])"
_SHEET_ROWS = 1_048_575
_SHEET_DIGITS = 15  # a spreadsheet rounds a longer number


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: Location) -> int:
    """Write a table, or its batches as they arrive, without the index. Returns the row count.

    The suffix picks the format: .csv, .tsv, .parquet or .xlsx. A file already at `path` is
    replaced only once the new one is complete.
    """
    place = locate(path)
    suffix = place.suffix.lower()
    is_folder = isinstance(place, Path) and place.is_dir()
    if is_folder or suffix not in (".csv", ".tsv", ".parquet", ".xlsx"):
        raise InputError(f"Cannot write {place.name}: name a .csv, .tsv, .parquet or .xlsx file.")
    batches = iter([table] if isinstance(table, pd.DataFrame) else table)
    try:
        with replacing(place) as draft:
            return (_write_workbook if suffix == ".xlsx" else _write_stream)(batches, draft, suffix)
    except pa.ArrowException as error:  # such as a column of lists in a CSV file
        raise InputError(f"Cannot write {place.name}: {error}") from None


def _write_stream(batches: Iterator[pd.DataFrame], path: Path, suffix: str) -> int:
    if suffix != ".parquet":
        batches = map(defused, batches)
    pieces = map(_as_arrow, batches)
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


def _as_arrow(batch: pd.DataFrame) -> pa.Table:
    """pandas needs its notes to read long ids beside a null, and fails on those of nested types."""
    whole = batch.loc[:, [dtype.kind in "iu" for dtype in batch.dtypes]]
    notes = pa.Schema.from_pandas(whole, preserve_index=False).metadata
    return pa.Table.from_pandas(batch, preserve_index=False).replace_schema_metadata(notes)


def defused(batch: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    batch = batch.rename(columns=lambda name: re.sub(_FORMULA_START, r"'\1", str(name)))
    for name in [name for name, dtype in batch.dtypes.items() if dtype.kind in "OU"]:
        text = batch[name].astype(TEXT)
        signed = text[text.str.match(_FORMULA_START)].unique()
        risky = [cell for cell in signed if not is_number(cell.strip(" "))]
        batch[name] = text.mask(text.isin(risky), "'" + text)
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
        # A workbook has no infinity, time zone or long id, so those are kept as text.
        is_short = isinstance(value, int | Decimal) and len(str(value)) <= _SHEET_DIGITS
        is_time = isinstance(value, date | time) and not getattr(value, "tzinfo", None)
        if value is None or is_short or is_time or (isinstance(value, float) and isfinite(value)):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        text.data_type = "s"
        return text

    values = table.astype(object).where(table.notna(), None).itertuples(index=False)
    for row in chain([table.columns], values):
        sheet.append([cell(value) for value in row])
    book.save(path)
    return rows
