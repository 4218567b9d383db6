"""Text tables: chardet names the encoding, CleverCSV the separator, and Arrow cuts the cells."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import multimode
from typing import Any

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.csv

from latentiv.core import limits
from latentiv.errors import InputError
from latentiv.files.cells import MISSING, TEXT
from latentiv.files.layout import COMMENT, HEAD_ROWS, Grid
from latentiv.files.numbers import is_number
from latentiv.files.options import SEPARATORS, ReadOptions

# A table of numbers has too few letters to tell the other code pages apart.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_ENCODING_ADVICE = "Save it as UTF-8, or set the `encoding` option."
_BLOCK = 1 << 21  # bytes; the first block shows the encoding
_MOST_UNEVEN = 100_000  # rows of another length; each is a call from Arrow into Python
_SNIFFED = 3_000  # characters, for which CleverCSV needs some hundredths of a second


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
        if len(names) != 1:
            raise InputError(f"it holds {len(names)} files. Unpack it and name the table.")
        return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".raw", ""), io.FileIO),
    **{".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member},
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}


def read_delimited(path: Path, options: ReadOptions) -> Grid:
    content = _as_utf8(path, options.encoding)
    start = max((options.header_row or 1) - 1, 0)
    head = islice(re.finditer(rb".*\n", content), start, start + HEAD_ROWS)
    lines = [line for match in head if (line := match[0].decode()).strip()]
    lines = [line for line in lines if not line.startswith(COMMENT)] or lines
    if not lines:
        raise InputError(f"it is empty{f' from row {start + 1} on' * bool(start)}.")
    lines = lines[: max(20, _BLOCK // len(lines[-1]))]  # a few are enough if they are long
    named = SEPARATORS.get(options.separator or "", options.separator)
    separator = named or _separator(lines, bool(re.search(r"(?i)\.[ct]sv", path.name)))
    if separator == " ":
        content = bytearray().join(map(_single_spaced, io.BytesIO(content)))
        lines = [_single_spaced(line.encode()).decode() for line in lines]
    rows = list(csv.reader(lines, delimiter=separator))
    width = max(multimode(map(len, rows[len(rows) // 3 :])))
    if len(rows[0]) == width - 1 and '"' not in lines[0] and options.header_row is None:
        _refuse_doubtful_row_names(rows, separator)
    return _cut(content, separator, width)


def _as_utf8(path: Path, encoding: str | None) -> bytearray:
    """The whole text with one kind of line end, unless it passes the limit of rows on the way."""
    content, rows = bytearray(), -1  # the first line is the header
    with io.BufferedReader(OPENERS[path.suffix.lower()](path), _BLOCK) as stream:
        encoding = encoding or chardet.detect(
            stream.peek(), max_bytes=_BLOCK, include_encodings=_ENCODINGS, no_match_encoding="utf-8"
        ).get("encoding")
        if encoding is None:
            raise InputError(f"it is not a text table. {_ENCODING_ADVICE}")
        text = io.TextIOWrapper(stream, encoding)
        try:
            while block := text.read(_BLOCK).replace("\0", "").removeprefix("\ufeff"):
                limits.ROWS.check(rows := rows + block.count("\n"), "the start of it alone")
                content += block.encode()
        except UnicodeError:
            raise InputError(f"it is not {encoding} text. {_ENCODING_ADVICE}") from None
    content += b"\n" * (not content.endswith(b"\n"))
    return content


def _are_single_numbers(lines: list[str]) -> bool:
    """1,5 and 1 234 are single numbers unless a line of names has that mark too."""
    cells = [re.sub('".*?"', "name", line.strip(" \n")) for line in lines]
    words = "".join(cell for cell in cells if re.search(r"[^\W\d]", cell) and not is_number(cell))
    numbers = [cell for cell in cells if is_number(cell)]
    is_shared = any(mark in words and mark in "".join(numbers) for mark in ", ")
    are_most = len(numbers) >= sum(cell not in MISSING for cell in cells) / 2
    return bool(words) and are_most and not is_shared


def _separator(lines: list[str], is_csv: bool) -> str:
    """CleverCSV's choice among the marks that most rows have, unless there is one column."""
    lines = [re.sub(r" *([,;\t| ]) *", r"\1", line[:_SNIFFED].strip(" \n")) for line in lines]
    body = lines[len(lines) // 3 :]
    marks = [mark for mark in "\t;|, " if sum(mark in line for line in body) > len(body) / 2]
    if len(marks) > 1 and not any(re.search(r"\D,|,\D", line) for line in lines):
        marks = [mark for mark in marks if mark != ","]  # it stands only inside numbers
    if not marks or _are_single_numbers(lines):
        return SEPARATORS["none"]
    # The header must be in the sample, since it alone has no decimal commas; a title must not.
    lines_of_table = [line for line in lines if marks[0] in line]
    sample = "\n".join(lines_of_table[: min(20, _SNIFFED // max(map(len, body)))])
    dialect = clevercsv.Detector().detect(sample, marks)
    separator = (dialect and dialect.delimiter) or marks[0]
    # Words such as "low dose" are one cell, unless there are several names or numbers.
    is_named = " " in lines[0] and (not is_csv or lines[0].startswith('"'))
    is_prose = not is_named and sum(bool(is_number(cell)) for cell in body[0].split()) < 2
    return SEPARATORS["none"] if separator == " " and is_prose else separator


def _single_spaced(line: bytes) -> bytes:
    """Arrow has no aligned columns. The sign of a comment joins the first name, as in #FID."""
    cells = re.findall(rb'(?:"[^"]*"|\S)+', line) if b'"' in line else line.split()
    return re.sub(rb"^# ", b"#", b" ".join(cells), count=1) + b"\n"


def _refuse_doubtful_row_names(rows: list[list[str]], separator: str) -> None:
    """The cell that has no name may be a row name, but also a remark or half of "low dose"."""
    first, *others = rows[middle := len(rows) // 2] or [""]
    are_words = [not is_number(cell) and cell not in MISSING for cell in map(str.strip, others)]
    is_row_number = first in (str(middle), str(middle - 1))
    may_be_split = any(map(all, pairwise(are_words)) if is_row_number else are_words)
    is_title = any(map(is_number, chain(*rows[2:]))) and not any(map(is_number, rows[1]))
    if not is_title and (any(are_words[-1:]) or (separator == " " and may_be_split)):
        raise InputError(
            "its rows have one cell more than its names. Name that column, or quote labels that "
            "hold spaces. If the rows start with row names, confirm it with `header_row`."
        )


def _cut(content: bytearray, separator: str, width: int) -> Grid:
    uneven: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        uneven[row.number] = row.text
        return "skip" if len(uneven) < _MOST_UNEVEN else "error"

    names = list(map(str, range(width)))
    cut = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(content)),
        # Only a single thread numbers the rows. A block must hold the longest row.
        pyarrow.csv.ReadOptions(use_threads=False, block_size=1 << 26, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    numbers = np.delete(np.arange(len(cut) + len(uneven)), np.fromiter(uneven, int) - 1) + 1
    cells = cut.to_pandas(types_mapper=lambda _: TEXT).set_axis(numbers)
    if len(cut) + len(uneven) < content.count(b"\n"):
        # A stray quotation mark swallows the following rows into one cell, with no parse error.
        mark = re.escape(separator)
        whole_row = rf"\n(?:[^\n{mark}]*{mark}){{{min(width, 50) - 1}}}"
        found = [row for row, text in uneven.items() if re.search(whole_row, text)]
        for _, column in cells.items():
            found += list(column.index[column.str.contains(whole_row)])
        if found:
            raise InputError(f"a quotation mark in row {min(found)} is not closed.")
    rows = {n: next(csv.reader([text], delimiter=separator), []) for n, text in uneven.items()}
    return Grid(cells, rows, "," if separator == ";" else ".")
