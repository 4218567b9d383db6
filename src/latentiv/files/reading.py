"""Read a table from any supported file, here or at a URL."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa

from latentiv.core.locations import Location, Place, local_copy, locate, reaching, without_secrets
from latentiv.errors import InputError, nearest
from latentiv.files.cells import natural_type
from latentiv.files.columns import column_names
from latentiv.files.layout import find_table
from latentiv.files.options import AUTOMATIC, Origin, ReadOptions
from latentiv.files.totals import refuse_summary_rows

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DAMAGE = (OSError, EOFError, csv.Error, pa.ArrowException, zlib.error, lzma.LZMAError)


def read_table(path: Location, options: ReadOptions = AUTOMATIC) -> pd.DataFrame:
    """Read a table, indexed by each row's number in the file so that messages can point to it.

    A column of a text table or a workbook becomes numbers if that loses nothing.

    Raises:
        InputError: The file is absent, damaged or ambiguous. The message names the cause.
    """
    cells = read_cells(path, options)
    if not Origin.of(cells).untyped:
        return cells
    columns = {name: natural_type(column) for name, column in cells.items()}
    return Origin.of(cells).attach(pd.DataFrame(columns, cells.index, copy=False), options)


def read_cells(
    path: Location,
    options: ReadOptions = AUTOMATIC,
    is_named: bool = False,
    without: Collection[str] = (),
) -> pd.DataFrame:
    """Like `read_table`, but text stays as it was typed until a column's role is known.

    A Parquet table is read `without` some columns.
    """
    place = locate(path)
    with explaining(place), local_copy(place) as local:
        table = _read(local, options, is_named, without)
        if table.empty:
            raise InputError("it has column names but no rows.")
        if options.rows.stop is None:
            refuse_summary_rows(table)
    return table


def is_parquet(place: Place) -> bool:
    return place.suffix.lower() in (".parquet", ".pq") or place.is_dir()


@contextmanager
def explaining(place: Place) -> Iterator[None]:
    """Turn whatever goes wrong while reading into one message that names the file."""
    if isinstance(place, Path) and not place.exists():
        beside = [entry.name for entry in place.parent.glob("*")]
        raise InputError(f"There is no file {str(place)!r}.{nearest(place.name, beside)}")
    try:
        with reaching(place):
            yield
    except (InputError, zipfile.BadZipFile, *_DAMAGE) as error:
        name = Path(without_secrets(place)).name
        kind = type(error) if isinstance(error, InputError) else InputError
        raise kind(f"Cannot read {name}: {error}") from None


def _read(
    path: Path, options: ReadOptions, is_named: bool, without: Collection[str]
) -> pd.DataFrame:
    # Each format's libraries are imported only for its files.
    suffix = path.suffix.lower()
    if is_parquet(path):
        from latentiv.files.parquet import read_parquet

        return Origin().attach(read_parquet(path, without).loc[options.rows], options)
    if suffix == ".h5ad":
        from latentiv.files.h5ad import read_obs

        return Origin().attach(read_obs(path).loc[options.rows], options)
    if suffix in (".dta", ".sav"):
        from latentiv.files.survey import read_survey

        table, origin = read_survey(path, options)
        table.columns = pd.Index(column_names(table.columns))
        table.index = pd.RangeIndex(1, len(table) + 1, name="row")
        return origin.attach(table.loc[options.rows], options)
    if suffix in _WORKBOOKS:
        from latentiv.files.workbook import read_workbook

        return find_table(read_workbook(path, options), options, is_named)
    from latentiv.files.delimited import OPENERS, read_delimited

    if suffix not in OPENERS:
        raise InputError(
            f"{path.suffix} is not a supported format. Use CSV or TSV (also compressed), "
            "Parquet, Excel, Stata, SPSS or AnnData."
        )
    return find_table(read_delimited(path, options), options, is_named)
