"""CSV and TSV: chardet names the encoding, CleverCSV the separator, and Arrow reads the cells."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import multimode
from typing import Any

import chardet
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from latentiv.errors import InputError
from latentiv.files import cells, layout
from latentiv.files.options import ReadOptions

# A table of numbers has too few letters to tell the other code pages apart.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_SEPARATORS = [",", ";", "\t", "|", " "]
_ENCODING_BYTES = 1 << 21
_HEAD_BYTES = 1 << 24
_SNIFFED_CHARACTERS = 30_000
_SNIFFED_CELLS = 20_000
_ENCODING_ADVICE = "Save it as UTF-8, or set the `encoding` option."


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
        if len(names) != 1:
            raise InputError(f"it holds {len(names)} files. Unpack it and name the table.")
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _only_member,
}


def _open(path: Path) -> Any:
    return DECOMPRESSORS.get(path.suffix.lower(), pa.input_stream)(path)


@dataclass(frozen=True)
class _Shape:
    """What the start of a file says about how to read all of it."""

    encoding: str
    separator: str
    decimal: str | None
    names: list[str]
    header_row: int
    header_lines: int
    code_columns: list[str]


def read_delimited(path: Path, options: ReadOptions) -> pd.DataFrame:
    shape = _sniff(path, options)
    blank_rows: list[int] = []
    try:
        parsed = _parse(path, shape)
    except pa.ArrowInvalid:
        parsed = _parse(path, shape, blank_rows)
    for field in parsed.schema:
        if pa.types.is_binary(field.type):
            raise InputError(f"column {field.name!r} is not {shape.encoding}. {_ENCODING_ADVICE}")
    rows = shape.header_row + 1 + np.arange(len(parsed) + len(blank_rows))
    if (plain := pa.schema(map(_plain_field, parsed.schema))) != parsed.schema:
        parsed = parsed.cast(plain)
    table = parsed.to_pandas(
        split_blocks=True, self_destruct=True, types_mapper={pa.bool_(): pd.BooleanDtype()}.get
    )
    table.index = pd.Index(rows[~np.isin(rows, blank_rows)], name="row")
    _refuse_open_quote(table, shape)
    return cells.settle_text_columns(table, shape.decimal)


def _sniff(path: Path, options: ReadOptions) -> _Shape:
    with _open(path) as stream:
        head = stream.read(_HEAD_BYTES)
    encoding = (
        options.encoding
        or chardet.detect(
            head, max_bytes=_ENCODING_BYTES, include_encodings=_ENCODINGS, no_match_encoding="utf-8"
        )["encoding"]
    )
    if encoding is None:
        raise InputError(f"it is not a text table. {_ENCODING_ADVICE}")
    text = head.decode(encoding, errors="replace").removeprefix("\ufeff").replace("\0", "")
    lines = list(islice(io.StringIO(text, newline=""), layout.HEAD_ROWS))
    if len(head) == _HEAD_BYTES:
        lines = lines[:-1] or lines  # The last line may be cut short.
    separator = _separator(lines)
    reader = csv.reader(lines, delimiter=separator)
    rows: list[list[str]] = []
    line_ends = []
    for row in reader:
        rows.append(row)
        line_ends.append(reader.line_num)
        if len(rows) > 40 and len(rows) * len(row) > _SNIFFED_CELLS:
            break

    header = layout.find_header(rows)
    layout.report_rows_above(rows, header)
    body = [row for row in rows[header + 1 :] if "".join(row).strip()]
    if not body:
        raise InputError("it has column names but no rows.")
    names = rows[header]
    if min(multimode(map(len, body))) == len(names) + 1:
        # R's write.table has no header cell for its row names; other programs end each row,
        # but not the header, with a separator.
        names = ["", *names] if any(row[-1].strip() for row in body) else [*names, ""]
    names = layout.column_names(names)
    decimal = options.decimal or cells.decimal_mark(islice(chain(*body), _SNIFFED_CELLS))
    is_code = re.compile(cells.CODE).fullmatch
    codes = {name for row in body for name, cell in zip(names, row, strict=False) if is_code(cell)}
    return _Shape(encoding, separator, decimal, names, header + 1, line_ends[header], list(codes))


def _separator(lines: list[str]) -> str:
    width = _SNIFFED_CHARACTERS // 20
    sample = "\n".join(line.rstrip("\r\n")[:width] for line in lines[:60] if line.strip())
    if any(len(line) > width for line in lines[:60]):
        # Cut lines have uneven numbers of cells, so the one long line of names stands for all.
        sample = next(line for line in lines if len(line) > width)[:width]
    for candidates in (_SEPARATORS[:-1], _SEPARATORS):
        dialect = clevercsv.Detector().detect(sample, delimiters=candidates) if sample else None
        if dialect and dialect.delimiter:
            return str(dialect.delimiter)
    return ","


def _parse(path: Path, shape: _Shape, blank_rows: list[int] | None = None) -> pa.Table:
    """Read in parallel; or, given `blank_rows` to fill, in order, so that rows have numbers."""
    faults: list[str] = []

    def on_ragged_row(row: Any) -> str:
        number = row.number - shape.header_lines + shape.header_row
        if blank_rows is not None and not row.text.replace(shape.separator, "").strip():
            blank_rows.append(number)
            return "skip"
        faults.append(
            f"row {number} ({row.text[:40]!r}) has {row.actual_columns} cells, and the header has "
            f"{row.expected_columns}. Mend or delete that row."
        )
        return "error"

    # With semicolons and no telling cell, 1.234 must stay text until its meaning is known.
    decimal = shape.decimal or ("," if shape.separator == ";" else ".")
    try:
        with _open(path) as stream:
            return pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=blank_rows is None,
                    block_size=max(1 << 22, 4096 * len(shape.names)),
                    skip_rows=shape.header_lines,
                    column_names=shape.names,
                    encoding=shape.encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=shape.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=None if blank_rows is None else on_ragged_row,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(shape.code_columns, pa.string()),
                    null_values=cells.MISSING,
                    strings_can_be_null=True,
                    decimal_point=decimal,
                ),
            )
    except UnicodeError:
        raise InputError(f"it is not {shape.encoding} text. {_ENCODING_ADVICE}") from None
    except pa.ArrowInvalid:
        if faults:
            raise InputError(faults[0]) from None
        raise


def _plain_field(field: pa.Field) -> pa.Field:
    if pa.types.is_null(field.type):
        return field.with_type(pa.float64())
    return field.with_type(pa.string()) if pa.types.is_temporal(field.type) else field


def _refuse_open_quote(table: pd.DataFrame, shape: _Shape) -> None:
    """A stray quotation mark swallows the following rows into one cell, with no parse error."""
    separator = re.escape(shape.separator)
    whole_row = rf"[\r\n](?:[^\r\n{separator}]*{separator}){{{min(len(shape.names), 50) - 1}}}"
    for name, text in table.select_dtypes("str").items():
        if (swallowed := text.str.contains(whole_row)).any():
            raise InputError(
                f"a quotation mark in column {name!r}, row {swallowed.idxmax()}, is not closed."
            )
