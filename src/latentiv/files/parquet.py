"""Parquet files and folders of them, read by Arrow."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from latentiv.core import limits
from latentiv.core.locations import Place, files_under, fingerprint
from latentiv.errors import InputError
from latentiv.files.cells import TEXT, natural_type
from latentiv.files.columns import column_names, match_names
from latentiv.files.numbers import is_number

_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
BATCH_ROWS = 65_536
_BATCH_CELLS = 1 << 23  # so that wide files stream in bounded memory too


class Part(NamedTuple):
    """A row group, which can be read alone."""

    file: Place
    group: int
    rows: range  # their numbers in the whole table
    schema: pa.Schema  # of the whole table
    constants: pd.DataFrame  # one row of the columns that its path spells, as in site=Bern/


def parts_of(place: Place) -> list[Part]:
    """The row groups in order, with part.2 before part.10, and one type for each column."""
    if not (found := files_under(place)):
        place.stat()  # raises the reason, if it is absent
    if logs := [_LOGS[top] for name in found if (top := name.split("/")[0]) in _LOGS]:
        raise InputError(f"it is a {logs[0]} table, which keeps superseded rows. Export it first.")
    names = [name for name in found if not re.search("(^|/)[._]", name)]
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    layouts = [_layout(found[name]) for name in names]
    if not any(sum(sizes) for _, sizes in layouts):
        raise InputError("it has no rows.")
    try:
        schema = pa.unify_schemas([own for own, _ in layouts], promote_options="permissive")
    except pa.ArrowTypeError as error:
        raise InputError(f"its parts disagree on a column's type. {error}") from None
    partitions = _partitions(names).drop(columns=schema.names, errors="ignore")
    parts, end = [], 1
    for position, (name, (_, sizes)) in enumerate(zip(names, layouts, strict=True)):
        for group, size in enumerate(sizes):
            rows = range(end, end := end + size)
            parts.append(Part(found[name], group, rows, schema, partitions.iloc[[position]]))
    return [part for part in parts if part.rows]


def read_parquet(place: Place, without: Collection[str] = ()) -> pd.DataFrame:
    parts, left_out = parts_of(place), set(without)
    schema = pa.schema([f for name, f in _fields(parts[0]).items() if name not in left_out])
    limits.ROWS.check(rows := parts[-1].rows[-1], "it")
    limits.CELLS.check(rows * len(schema), "it")
    stored = dict.fromkeys(part.file for part in parts)
    wanted = schema.names if without else None
    pieces = (_conformed(_open(file).read(wanted), schema) for file in stored)
    table = pa.concat_tables(pieces).to_pandas(split_blocks=True, integer_object_nulls=True)
    pa.default_memory_pool().release_unused()  # Arrow would keep what it has freed
    owners = np.repeat(range(len(parts)), [len(part.rows) for part in parts])
    return _joined(table, pd.concat(part.constants for part in parts).iloc[owners], first_row=1)


def read_batches(part: Part, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
    """The rows in order, with at least these columns. All but floats keep their Arrow types."""
    fields = _fields(part)
    wanted = match_names([*fields, *part.constants], columns)
    schema = pa.schema([fields[name] for name in dict.fromkeys(wanted) if name in fields])
    size, row = min(BATCH_ROWS, _BATCH_CELLS // len(wanted) + 1), part.rows[0]
    for batch in _open(part.file).iter_batches(size, [part.group], schema.names):
        table = _conformed(batch, schema).to_pandas(types_mapper=_exact, split_blocks=True)
        yield _joined(table, part.constants.iloc[np.zeros(len(batch), int)], row)
        row += len(batch)


def number_columns(part: Part) -> list[str]:
    kinds = pa.types.is_floating, pa.types.is_integer
    return [name for name, f in _fields(part).items() if any(kind(f.type) for kind in kinds)]


def all_columns(part: Part) -> list[str]:
    return [*_fields(part), *part.constants]


def fields_of(part: Part, names: Sequence[str]) -> list[pa.Field]:
    fields = _fields(part)
    return [fields[name] for name in names]


def read_strips(part: Part, fields: Sequence[pa.Field], width: int) -> Iterator[np.ndarray]:
    """A row group's columns of numbers, `width` at a time, with NaN for a null."""
    file = _open(part.file)
    for start in range(0, len(fields), width):
        schema = pa.schema(fields[start : start + width])
        table = _conformed(file.read_row_group(part.group, schema.names, use_threads=False), schema)
        yield np.stack([column.to_numpy() for column in table.columns]).T


def _layout(file: Place) -> tuple[pa.Schema, list[int]]:
    """The schema and the row groups' sizes, without the rest of the footer, which is large."""
    footer = _open(file).metadata
    sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
    return footer.schema.to_arrow_schema().remove_metadata(), sizes


@lru_cache(1)
def _footer(file: Path, version: str | None) -> pyarrow.parquet.FileMetaData:
    """It lists every row group, so parsing it for each would take quadratic time."""
    return pyarrow.parquet.read_metadata(file)


def _fields(part: Part) -> dict[str, pa.Field]:
    return dict(zip(_names(part.schema.names), part.schema, strict=True))


def _open(file: Place) -> pyarrow.parquet.ParquetFile:
    # With a buffer, Arrow reads a large row group page by page instead of all at once.
    settings: dict[str, Any] = {"buffer_size": 1 << 16, "pre_buffer": False}
    if not isinstance(file, Path):
        return pyarrow.parquet.ParquetFile(file.open("rb"), **settings)
    return pyarrow.parquet.ParquetFile(file, metadata=_footer(file, fingerprint(file)), **settings)


def _partitions(names: list[str]) -> pd.DataFrame:
    """A row for each file. Numbers that are spelled as codes, as in site=01, are categories."""
    pairs = [re.findall("([^/=]+)=(?!__HIVE_DEFAULT_PARTITION__)([^/]*)/", name) for name in names]
    table = pd.DataFrame([{unquote(k): unquote(v) for k, v in row} for row in pairs], dtype=TEXT)
    for name, column in table.items():
        table[name] = natural_type(column)
        if table[name].dtype == TEXT and all(map(is_number, column.dropna())):
            table[name] = column.astype("category")
    return table


def _conformed(piece: Any, schema: pa.Schema) -> pa.Table:
    if piece.schema.equals(schema):
        return pa.table(piece).replace_schema_metadata()  # so that a stored index is a column
    stored = dict(zip(piece.schema.names, piece.columns, strict=True))
    columns = [stored.get(field.name, pa.nulls(len(piece))).cast(field.type) for field in schema]
    return pa.table(columns, schema=schema)


def _exact(kind: pa.DataType) -> Any:
    return None if pa.types.is_floating(kind) else pd.ArrowDtype(kind)


def _names(stored: Sequence[str]) -> list[str]:
    return column_names("" if name == "__index_level_0__" else name for name in stored)


def _joined(table: pd.DataFrame, constants: pd.DataFrame, first_row: int) -> pd.DataFrame:
    table.columns = pd.Index(_names(list(table.columns)))
    if constants.shape[1]:
        table = pd.concat([table, constants.reset_index(drop=True)], axis="columns")
    table.index = pd.RangeIndex(first_row, first_row + len(constants), name="row")
    return table
