"""Read a table from any supported file, whole or in batches."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from latentiv.core import limits
from latentiv.errors import InputError, nearest
from latentiv.files import layout
from latentiv.files.columns import match_names, take_columns
from latentiv.files.options import AUTOMATIC, ReadOptions

_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SURVEYS = (".dta", ".sav")
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", "")
_DAMAGE = (
    *(OSError, EOFError, csv.Error, pa.ArrowException),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile),
)
# A batch holds at most this many cells, so that wide files stream in bounded memory too.
_BATCH_CELLS = 1 << 23


@dataclass(frozen=True)
class Part:
    """A piece of a table that can be read alone: one Parquet row group, or a whole other file."""

    path: Path
    row_group: int | None = None
    first_row: int = 1
    # The columns that a partitioned folder spells in its paths, as in site=Bern/.
    constants: tuple[tuple[str, object], ...] = ()


def read_table(path: str | Path, options: ReadOptions = AUTOMATIC) -> pd.DataFrame:
    """Read a table, indexed by each row's number in the file so that messages can point to it.

    Raises:
        InputError: The file is absent, damaged or ambiguous. The message names the cause.
    """
    path = Path(path)
    with explaining(path):
        if _is_parquet(path):
            table = _read_parquet(path)
        elif path.suffix.lower() in _SURVEYS:
            from latentiv.files.survey import read_survey

            table = _numbered(read_survey(path), first_row=1)
        else:
            table = layout.trim_margins(_read_sheet(path, options))
            layout.refuse_summary_row(table)
        if table.empty:
            raise InputError("it has column names but no rows.")
    return table


def table_parts(path: str | Path) -> list[Part]:
    """The table's pieces, in order."""
    path = Path(path)
    with explaining(path):
        if not _is_parquet(path):
            return [Part(path)]
        parts, row = [], 1
        for file in _parquet_files(path).get_fragments():
            constants = pyarrow.dataset.get_partition_keys(file.partition_expression)
            for group in file.row_groups:
                parts.append(Part(Path(file.path), group.id, row, tuple(constants.items())))
                row += group.num_rows
        if row == 1:
            raise InputError("it has no rows.")
    return parts


def read_batches(
    source: str | Path | Part,
    columns: Sequence[str] | None = None,
    options: ReadOptions = AUTOMATIC,
    batch_rows: int = 65_536,
) -> Iterator[pd.DataFrame]:
    """Yield a table's rows in order. Parquet streams; other formats are read whole first.

    `columns` are matched as by `take_columns`, and only those are read from Parquet.
    """
    for part in [source] if isinstance(source, Part) else table_parts(source):
        if part.row_group is None:
            table = read_table(part.path, options)
            starts = range(0, len(table), batch_rows)
            batches = (table.iloc[start : start + batch_rows] for start in starts)
            yield from (take_columns(batch, columns) if columns else batch for batch in batches)
        else:
            yield from _stream_row_group(part, columns, batch_rows)


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while reading `path` into one message that names the file."""
    if not path.exists():
        beside = [entry.name for entry in path.parent.glob("*")]
        raise InputError(f"There is no file {str(path)!r}.{nearest(path.name, beside)}")
    try:
        yield
    except (InputError, *_DAMAGE) as error:
        raise InputError(f"Cannot read {path.name}: {error}") from None


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in _PARQUET or path.is_dir()


def _parquet_files(path: Path) -> pyarrow.dataset.Dataset:
    partitioning = "hive" if path.is_dir() else None
    return pyarrow.dataset.dataset(path.resolve(), format="parquet", partitioning=partitioning)


def _read_parquet(path: Path) -> pd.DataFrame:
    stored = _parquet_files(path)
    rows = stored.count_rows()
    limits.ROWS.check(rows, "it")
    limits.CELLS.check(rows * len(stored.schema), "it")
    # Arrow would read the whole file ahead of decoding it, and keep what it has freed.
    lean = pyarrow.dataset.ParquetFragmentScanOptions(pre_buffer=False)
    table = stored.to_table(fragment_scan_options=lean, batch_readahead=2)
    pa.default_memory_pool().release_unused()
    table = _from_arrow(table, first_row=1)
    pa.default_memory_pool().release_unused()
    return table


def _read_sheet(path: Path, options: ReadOptions) -> pd.DataFrame:
    if path.suffix.lower() in _WORKBOOKS:
        from latentiv.files.workbook import read_workbook

        return read_workbook(path, options)
    from latentiv.files.delimited import DECOMPRESSORS, read_delimited

    if path.suffix.lower() not in (*_TEXT, *DECOMPRESSORS):
        raise InputError(
            f"{path.suffix} is not a supported format. Use CSV or TSV (also compressed), "
            "Parquet, Excel, Stata or SPSS."
        )
    return read_delimited(path, options)


def _stream_row_group(
    part: Part, columns: Sequence[str] | None, batch_rows: int
) -> Iterator[pd.DataFrame]:
    # With a buffer, Arrow reads a large row group page by page instead of all at once.
    with (
        explaining(part.path),
        pyarrow.parquet.ParquetFile(part.path, buffer_size=1 << 16, pre_buffer=False) as file,
    ):
        stored, constants = file.schema_arrow.names, dict(part.constants)
        chosen = match_names([*stored, *constants], columns) if columns else stored
        chosen = [name for name in chosen if name not in constants] or stored[:1]
        size = max(1, min(batch_rows, _BATCH_CELLS // len(chosen)))
        row = part.first_row
        for batch in file.iter_batches(size, [part.row_group], chosen):
            table = _from_arrow(batch, row).assign(**constants)
            yield take_columns(table, columns) if columns else table
            row += len(table)


def _from_arrow(stored: pa.Table | pa.RecordBatch, first_row: int) -> pd.DataFrame:
    # Without pandas' metadata a stored index is an ordinary column, so it can serve as an id.
    names = ["" if name == "__index_level_0__" else name for name in stored.schema.names]
    table = stored.replace_schema_metadata().to_pandas(split_blocks=True)
    return _numbered(table.set_axis(names, axis="columns"), first_row)


def _numbered(table: pd.DataFrame, first_row: int) -> pd.DataFrame:
    table.columns = pd.Index(layout.column_names(list(table.columns)))
    table.index = pd.RangeIndex(first_row, first_row + len(table), name="row")
    return table
